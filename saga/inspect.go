package saga

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Standing is how a saga stands. More may be added.
type Standing string

// The standings.
const (
	// Stuck needs a person: a call that must finish has run out of pauses, or a process cannot drive the saga. It is still tried. A saga
	// is also stuck once it has been due for 15 minutes with no process taking it, or one call has lasted that long and is past any Timeout.
	Stuck Standing = "stuck"
	// Running is going forward, or is in a pause between attempts. Waiting is for a signal.
	Running Standing = "running"
	Waiting Standing = "waiting"
	Undoing Standing = "undoing"
	// Done and Aborted are the two ends.
	Done    Standing = "done"
	Aborted Standing = "aborted"
)

// standings is in the order of listings. A standing is stored as its index.
var standings = []Standing{Stuck, Running, Waiting, Undoing, Done, Aborted}

// An Inspector shows and steers the sagas of every name. It needs none of their code.
type Inspector struct{ books *books }

// An InspectOption shapes [Inspect]. There is none yet.
type InspectOption interface{ inspect() }

// Inspect returns an inspector. It treats the tables as [Open] does.
func Inspect(ctx context.Context, store *dblock.Store, opts ...InspectOption) (*Inspector, error) {
	if len(opts) > 0 {
		return nil, errs.ErrNilOption
	}
	b, err := openBooks(ctx, store)
	if err != nil {
		return nil, err
	}
	return &Inspector{b}, nil
}

// Info is one saga, without its state.
type Info struct {
	Name, ID string
	Standing Standing
	// Step and Action are the call that is next, or under way. Attempts counts those that have ended.
	Step     string
	Action   Action
	Attempts int
	// Error is why it is stuck, or else why it is rolled back, or is about to be.
	Error   string
	Started time.Time
	// Next is when it falls due, if no process has it and it waits for nothing but time.
	Next time.Time
	// Holder is the owner of the store whose process has the saga, and is empty if that process has died.
	// Since is when its call began, to within a minute. Neither is set while no process has the saga.
	Holder string
	Since  time.Time
}

func (r record) trouble() string {
	if r.damage != nil {
		return r.damage.Error()
	}
	return cmp.Or(r.obstacle, r.progress.Stuck, r.progress.Cause)
}

// info describes the saga at the time now. owners has the owner of each holder that is alive.
func (r record) info(now sqldb.Time, owners map[int64]string) Info {
	info := Info{Name: r.name, ID: r.id, Standing: r.standing(), Error: r.trouble(), Started: r.started.UTC()}
	if p := r.progress; p.inStep() {
		info.Step, info.Action, info.Attempts = p.Steps[p.At].Name, p.action(), p.Calls
		if p.awaiting() {
			info.Action = Await
		}
	}
	switch r.slot {
	case work.Ready:
		info.Next = r.due.UTC()
	case work.Running:
		info.Holder, info.Since = owners[r.holder], r.due.UTC()
	default:
	}
	if r.overdue(now) && info.Standing != Stuck {
		_, alive := owners[r.holder]
		info.Standing, info.Error = Stuck, r.whyOverdue(now, alive)
	}
	if r.progress.unaccounted() {
		info.Error += ": mark the call as done if its writes stand, and retry only if they do not"
	}
	if r.aborted && r.progress.Phase == doing {
		info.Error = strings.TrimPrefix(info.Error+"; it has been aborted, and has yet to start its rollback", "; ")
	}
	return info
}

// describe returns the infos of records, at the time now.
func (b *books) describe(ctx context.Context, now sqldb.Time, records ...record) (infos []Info, err error) {
	var owners map[int64]string
	if slices.ContainsFunc(records, func(r record) bool { return r.slot == work.Running }) {
		if owners, err = b.engine.Owners(ctx); err != nil {
			return nil, err
		}
	}
	for _, r := range records {
		infos = append(infos, r.info(now, owners))
	}
	return infos, nil
}

// List returns up to limit sagas, with the stuck ones first. An empty name or standing stands for all. Those of
// one name and standing come oldest first, or newest first if they have ended.
func (i *Inspector) List(ctx context.Context, name string, standing Standing, limit int) ([]Info, error) {
	if err := cmp.Or(check.Text("saga's name", name, check.MaxName), i.books.engine.Host.Err()); err != nil {
		return nil, err
	}
	if standing != "" && !slices.Contains(standings, standing) {
		return nil, errs.Invalid("there is no standing %.40q: use one of %v", standing, standings)
	}
	if limit < 1 {
		return nil, errs.Invalid("the limit is %d: it must be at least 1", limit)
	}
	clock, err := i.books.clock.Start(ctx)
	if err != nil {
		return nil, errs.Wrap(err, "listing sagas")
	}
	now := clock()
	var all []record
	for _, s := range standings {
		if standing != "" && s != standing || len(all) == limit {
			continue
		}
		room := limit - len(all)
		records, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]record, error) { return i.books.list(ctx, name, s, room, now) })
		if err != nil {
			return nil, errs.Wrap(err, "listing sagas")
		}
		all = append(all, records...)
	}
	infos, err := i.books.describe(ctx, now, all...)
	return infos, errs.Wrap(err, "listing sagas")
}

// Stats is the sagas of one name that have one standing.
type Stats struct {
	Name     string
	Standing Standing
	Count    int
	// Oldest is when the first of them started.
	Oldest time.Time
}

// Stats counts the sagas that have not ended, in order of name. It reads every one of those.
func (i *Inspector) Stats(ctx context.Context) ([]Stats, error) {
	if err := i.books.engine.Host.Err(); err != nil {
		return nil, err
	}
	now, err := i.books.clock.Start(ctx)
	if err != nil {
		return nil, errs.Wrap(err, "counting sagas")
	}
	stats, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]Stats, error) { return i.books.stats(ctx, now()) })
	return stats, errs.Wrap(err, "counting sagas")
}

// History returns a saga and what has happened to it, oldest first. Like the methods below, it gives [dblock.ErrNotFound] for an unknown one.
func (i *Inspector) History(ctx context.Context, name, id string) (Info, []Entry, error) {
	if err := i.books.check(name, id); err != nil {
		return Info{}, nil, err
	}
	r, err := fetch(ctx, &i.books.records, refOf(name, id))
	if err != nil || !r.exists {
		return Info{}, nil, cmp.Or(errs.Wrap(err, "reading the saga"), errNoSaga(name, id))
	}
	now, err := i.books.clock.Start(ctx)
	if err != nil {
		return Info{}, nil, errs.Wrap(err, "reading the saga")
	}
	infos, err := i.books.describe(ctx, now(), r)
	if err != nil {
		return Info{}, nil, errs.Wrap(err, "reading the saga")
	}
	return infos[0], r.progress.entries(), nil
}

// Abort is [Saga.Abort].
func (i *Inspector) Abort(ctx context.Context, name, id string) error {
	return i.books.abort(ctx, name, id)
}

// Retry ends a saga's pause, so that its next call is made now. It gives [dblock.ErrConflict] if the saga has ended, or
// if its Local step has committed its own transaction, and [dblock.ErrHeld] if it is stuck in a call that has not returned.
func (i *Inspector) Retry(ctx context.Context, name, id string) error {
	return i.books.post(ctx, name, id, func(_ *sqldb.Session, r *record, now sqldb.Time) (bool, error) {
		switch {
		case r.progress.over():
			return false, fmt.Errorf("%w: the saga %q has ended", errs.ErrConflict, id)
		case r.hangs(now):
			return false, r.errHangs()
		case r.slot == work.Running, r.overdue(now): // it is due already, and a write would only hide for how long
			return false, nil
		case r.progress.committedItself():
			return false, fmt.Errorf("%w: another attempt would repeat what the saga %q has committed: mark the call as done, or abort the saga", errs.ErrConflict, id)
		case r.progress.Due > now:
			r.progress, r.version = r.progress.note(r.progress.action(), Retried, i.books.engine.Host.Owner(), now), r.version+1
			r.progress.Due = 0
		}
		return true, nil
	})
}

// MarkDone records that a person has done by hand what the saga's next call is for, so that it goes on as if that had succeeded.
// The history says so, with the store's owner. It gives [dblock.ErrConflict] unless that call is
// the given action of the given step, and [dblock.ErrHeld] while a process has the saga.
func (i *Inspector) MarkDone(ctx context.Context, name, id, step string, action Action) error {
	if err := i.books.check(name, id); err != nil {
		return err
	}
	mark := func(_ *sqldb.Session, r *record, now sqldb.Time) (bool, error) {
		switch p := r.progress; {
		case !p.inStep() || p.Steps[p.At].Name != step || p.action() != action:
			return false, fmt.Errorf("%w: the next call of the saga %q is not the %s of %q", errs.ErrConflict, id, action, step)
		case r.aborted && p.Phase == doing && p.Steps[p.At].Pivot:
			return false, fmt.Errorf("%w: the saga %q has been aborted", errs.ErrConflict, id)
		case r.slot == work.Running:
			return false, fmt.Errorf("%w: a process has the saga %q: try again when its call has ended", errs.ErrHeld, id)
		}
		r.progress, r.version, r.crashes = r.progress.after(result{outcome: MarkedDone, text: i.books.engine.Host.Owner()}, nil, now), r.version+1, 0
		return true, nil
	}
	return errs.Wrap(optin.Once(ctx, func(ctx context.Context) error { return i.books.amend(ctx, name, id, mark) }), "changing the saga")
}
