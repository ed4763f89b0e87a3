package dblock

import (
	"context"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/storage"
)

// A namespace is one family of a store's lock names. It implements host.Locks.
// Users have one namespace, and each opt-in package can have its own.
type namespace struct {
	store *Store
	space storage.Space
}

// users returns the namespace of the store's own methods.
func (s *Store) users() namespace { return namespace{store: s, space: storage.Locks} }

// lockName returns a name in the users' namespace. A job's name is that of its lock.
func lockName(name string) storage.Name { return storage.Name{Space: storage.Locks, Text: name} }

// label returns what logs, errors and events call a name. It hides idempotency keys, which are clients' secrets.
func label(name storage.Name) string {
	if name.Space == storage.Idempotency {
		return ""
	}
	return name.Text
}

func (n namespace) name(text string) storage.Name { return storage.Name{Space: n.space, Text: text} }

func (n namespace) Acquire(ctx context.Context, name string, opts ...LockOption) (*Lock, error) {
	set, err := n.store.lockSettings(opts)
	if err != nil {
		return nil, err
	}
	return n.store.acquire(ctx, n.name(name), set, untilReleased)
}

func (n namespace) Do(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...LockOption) error {
	set, err := n.store.lockSettings(opts)
	if err != nil {
		return err
	}
	if fn == nil {
		return errs.ErrNilFunc
	}
	fnErr, lockErr := n.store.withLock(ctx, n.name(name), set, fn)
	return errs.Join(fnErr, lockErr)
}

func (n namespace) DoAsWorker(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...LockOption) error {
	asLeader := alwaysValid(func(s *settings) { s.purpose = forLeader })
	return n.Do(ctx, name, fn, append(opts, asLeader)...)
}

func (n namespace) List(ctx context.Context, prefix string) ([]Claim, error) {
	if err := errs.Join(check.Text("prefix", prefix, check.MaxName), n.store.checkOpen()); err != nil {
		return nil, err
	}
	return n.list(ctx, prefix, prefix+afterAllText)
}
