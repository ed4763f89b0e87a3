package dblock

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

type (
	lentHost = host.Host[*Lock, LockOption, Claim, Event]
	// seam lets host.Of take a *Store.
	seam = host.Handle[lentHost]
)

// A storeRuntime is the side of a store that opt-in packages see.
type storeRuntime struct{ s *Store }

func (l storeRuntime) DB() *sqldb.DB { return l.s.db }

func (l storeRuntime) Migrate(ctx context.Context, line migrate.Line) error {
	if err := l.s.open(""); err != nil {
		return err
	}
	return l.s.migrate(ctx, line)
}

func (l storeRuntime) Namespace(name string) host.Locks[*Lock, LockOption, Claim] {
	return namespace{l.s, storage.SpaceOf(name)}
}

func (l storeRuntime) AddSweep(sweep sqldb.Sweep) { l.s.reaper.Add(sweep) }

func (l storeRuntime) Attach(name string, build func() any) any {
	attached, _ := l.s.attached.LoadOrStore(name, sync.OnceValue(build))
	return attached.(func() any)()
}

func (l storeRuntime) Owner() string { return l.s.owner }

func (l storeRuntime) TTL() time.Duration { return l.s.ttl }

func (l storeRuntime) Pacer() loop.Pacer { return l.s.pacer() }

func (l storeRuntime) Err() error { return l.s.open("") }

func (l storeRuntime) Stopping() context.Context { return l.s.stopping }

func (l storeRuntime) Enter() (leave func(), err error) {
	l.s.mu.Lock()
	defer l.s.mu.Unlock()
	if err := context.Cause(l.s.stopping); err != nil {
		return nil, err
	}
	l.s.holds.Add()
	return l.s.holds.Done, nil
}

func (l storeRuntime) Finish() (done func()) {
	l.s.calls.Add()
	return sync.OnceFunc(l.s.calls.Done)
}

func (l storeRuntime) Warn(message string, args ...any) { l.s.events.warn(message, args...) }

func (l storeRuntime) Emit(event Event) { l.s.events.emit(event) }

func (l storeRuntime) Upgrade(ctx context.Context) error { return l.Migrate(ctx, ownLine()) }

func (l storeRuntime) Scheduler(job string, fn func(context.Context, *Lock, storage.Run) error, opts ...LockOption) (*jobs.Scheduler, error) {
	each := make([]JobOption, len(opts))
	for i, o := range opts {
		each[i] = option(o.lock)
	}
	t, _, err := l.s.newTask(lockName(job), withNoResult(func(ctx context.Context, a *Attempt) error { return fn(ctx, a.Lock, a.inner.Row) }), each)
	if err != nil {
		return nil, err
	}
	return &jobs.Scheduler{Task: *t, ScheduleStore: l.s.schedules}, nil
}

func (storeRuntime) Lose(lock *Lock) { lock.lease.End(fmt.Errorf("%w: the test has taken it away", ErrLost)) }

func (l storeRuntime) Settled() <-chan struct{} { return l.s.underway.Idle() }

func (l storeRuntime) Advance(d time.Duration) {
	l.s.db.Advance(d)
	l.s.claims.Age(d)
	l.s.wakeups.Broadcast()
}

func (l storeRuntime) AgeLocks(ctx context.Context, d time.Duration) error {
	return l.s.tables.Claims.Age(ctx, d)
}

// A namespace is one family of a store's lock names.
type namespace struct {
	store *Store
	space storage.Space
}

// users is the namespace of the store's own methods.
func (s *Store) users() namespace { return namespace{s, storage.Locks} }

func (n namespace) Keep(ctx context.Context, name string, fn func(context.Context, *Lock) error, opts ...LockOption) error {
	return n.Do(ctx, name, fn, append(opts, toggle(func(s *settings) { s.leading = true }))...)
}
