package saga

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/migrations"
)

// The books are one store's access to the rows of every saga. Reads and writes that arrive together share statements.
type books struct {
	engine *work.Engine
	db     *sqldb.DB
	pacer  loop.Pacer
	clock  *optin.Clock

	glances batch.Reader[ref, glance]
	records batch.Reader[ref, record]
	gone    batch.Reader[int64, bool]
	crew    batch.Group
	saves   batch.Sender[save, saved]

	mu sync.Mutex
	// followers has a bell for each saga that somebody in this process is waiting for.
	followers map[ref]*following
}

type following struct {
	async.Broadcaster
	callers int
}

func openBooks(ctx context.Context, store *dblock.Store) (*books, error) {
	host, err := optin.Lend(ctx, store, migrations.Saga)
	if err != nil {
		return nil, err
	}
	engine := work.New(host, tables)
	return host.Attach("saga books", func() any {
		b := &books{engine: engine, db: host.DB(), pacer: host.Pacer(), clock: optin.NewClock(host.DB()), followers: map[ref]*following{}}
		b.glances.Read, b.records.Read, b.gone.Read = b.readGlances, b.readRecords, b.readGone
		b.crew.Context = context.Background()
		b.saves.Init(&b.crew, 256, 1, b.saveAll, func(s saved) (again, doubtful bool) { return s.skipped, false })
		host.AddSweep(b.sweep())
		return b
	}).(*books), nil
}

func (b *books) check(name, id string) error {
	return cmp.Or(check.Name("saga's name", name), check.Name("saga's id", id), b.engine.Host.Err())
}

func fetch[K comparable, V any](ctx context.Context, r *batch.Reader[K, V], key K) (V, error) {
	return sqldb.Fetch(ctx, func(ctx context.Context) (V, error) { return r.Get(ctx, key) })
}

func (b *books) readGone(ctx context.Context, holders []int64) (map[int64]bool, error) {
	gone, err := b.engine.Gone(ctx, holders)
	found := map[int64]bool{}
	for _, holder := range gone {
		found[holder] = true
	}
	return found, err
}

// groupBytes is the largest state that shares a commit.
const groupBytes = 64 << 10

// save makes one attempt at a write, and reports whether it applied.
func (b *books) save(s save, alone bool) (bool, error) {
	done := make(chan struct{})
	key := s.to.ref()
	call := &batch.Call[save, saved]{
		Request: s, Key: storage.Key{Name: storage.Name{Text: string(key[:])}}, Timeout: saveTimeout,
		Alone: alone || len(s.to.state) > groupBytes, Done: func() { close(done) },
	}
	b.saves.Submit(call)
	<-done
	return call.Result.applied, call.Err
}

const saveTimeout = 5 * time.Second

// attend returns a bell that rings when this process changes a saga, until leave is called.
func (b *books) attend(key ref) (bell *async.Broadcaster, leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.followers[key]
	if f == nil {
		f = &following{}
		b.followers[key] = f
	}
	f.callers++
	return &f.Broadcaster, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if f.callers--; f.callers == 0 {
			delete(b.followers, key)
		}
	}
}

func (b *books) ring(key ref) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f := b.followers[key]; f != nil {
		f.Broadcast()
	}
}

func errNoSaga(name, id string) error {
	return fmt.Errorf("%w: there is no saga %q of the name %q", errs.ErrNotFound, id, name)
}

// amend changes a saga from outside, with its row locked, and has it looked at. change reports whether there is anything to write.
func (b *books) amend(ctx context.Context, name, id string, change func(s *sqldb.Session, r *record, now sqldb.Time) (bool, error)) error {
	key := refOf(name, id)
	clock, err := b.clock.Start(ctx)
	if err != nil {
		return err
	}
	err = b.db.ReadCommitted(ctx, func(s *sqldb.Session) error {
		r, err := b.lock(s, key)
		switch {
		case err != nil:
			return err
		case !r.exists:
			return errNoSaga(name, id)
		case r.damage != nil:
			return r.damage
		}
		from, now := r.stamp, clock()
		if changed, err := change(s, &r, now); !changed || err != nil {
			return err
		}
		if r.mail++; r.slot == work.Parked || r.slot == work.Ready && r.due > now {
			r.slot, r.due = work.Ready, now
		}
		query, args := b.statement(save{&from, r})
		_, err = s.Exec(query, args...)
		return err
	})
	if err == nil {
		b.engine.Wake(work.QueueID(name, ""))
		b.ring(key)
	}
	return err
}

// post is amend for a change that is safe to repeat.
func (b *books) post(ctx context.Context, name, id string, change func(*sqldb.Session, *record, sqldb.Time) (bool, error)) error {
	if err := b.check(name, id); err != nil {
		return err
	}
	_, err := sqldb.Fetch(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, b.amend(ctx, name, id, change) })
	if sqldb.KindOf(err).InDoubt() {
		return fmt.Errorf("%w: %s", errs.ErrUnknownOutcome, err.Error())
	}
	return errs.Wrap(err, "changing the saga")
}

func (b *books) signal(ctx context.Context, name, id, step string, payload []byte) error {
	if err := cmp.Or(check.Name("step's name", step), check.Value("signal's payload", payload)); err != nil {
		return err
	}
	return b.post(ctx, name, id, func(s *sqldb.Session, r *record, _ sqldb.Time) (bool, error) {
		if !slices.ContainsFunc(r.progress.Steps, func(s spec) bool { return s.Name == step && s.Await }) {
			return false, errs.Invalid("the saga %q has no step %q that awaits a signal", id, step)
		}
		first, err := b.addSignal(s, r.nonce, step, payload)
		if err != nil {
			return false, err
		}
		if !first {
			same, err := b.hasSignal(s, r.nonce, step, payload)
			if err == nil && !same {
				err = fmt.Errorf("%w (step %q of the saga %q)", ErrSignalDiffers, step, id)
			}
			return false, err
		}
		if r.aborted || r.progress.Phase == undoing || r.progress.Phase == undone {
			return false, fmt.Errorf("%w: the saga %q has gone on without that signal", errs.ErrConflict, id)
		}
		return !r.progress.over(), nil // an operator may have marked the step as done, which is no rollback
	})
}

func (b *books) abort(ctx context.Context, name, id string) error {
	return b.post(ctx, name, id, func(_ *sqldb.Session, r *record, now sqldb.Time) (bool, error) {
		switch p := r.progress; {
		case p.Phase == undoing && r.hangs(now):
			return false, r.errHangs()
		case r.aborted || p.Phase == undoing || p.Phase == undone:
			return false, nil
		case p.Bound:
			return false, fmt.Errorf("%w: the saga %q can only go forward, or is done", errs.ErrConflict, id)
		}
		r.aborted = true
		return true, nil
	})
}
