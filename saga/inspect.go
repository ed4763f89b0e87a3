package saga

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// A Standing sums up where a saga is. More may be added.
type Standing string

// The standings.
const (
	// Stuck needs a person: a call that must finish has run out of retries, or a process cannot drive the saga.
	// The saga is still tried. It is also stuck once it has been due for 15 minutes with no process taking it,
	// or once one call has lasted that long and is past any Timeout.
	Stuck Standing = "stuck"
	// Running is going forward, or is waiting to retry a call. Waiting means that a step sleeps, or awaits its signal.
	Running Standing = "running"
	Waiting Standing = "waiting"
	Undoing Standing = "undoing"
	// Done and Aborted are the two ends.
	Done    Standing = "done"
	Aborted Standing = "aborted"
)

// standings has each standing at the index of its stored number, which is also the order of listings.
var standings = []Standing{
	progress.StandingStuck:   Stuck,
	progress.StandingRunning: Running,
	progress.StandingWaiting: Waiting,
	progress.StandingUndoing: Undoing,
	progress.StandingDone:    Done,
	progress.StandingAborted: Aborted,
}

// An Inspector shows and steers the sagas of every name. It needs none of their code.
type Inspector struct{ client *sagas.Client }

// An InspectOption shapes [Inspect]. There is none yet.
type InspectOption interface{ inspect() }

// Inspect returns an inspector. It treats the tables as [Open] does.
func Inspect(ctx context.Context, store *dblock.Store, opts ...InspectOption) (*Inspector, error) {
	if len(opts) > 0 {
		return nil, errs.ErrNilOption
	}
	client, err := sagas.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	return &Inspector{client: client}, nil
}

// Info is one saga, without its state.
type Info struct {
	Name, ID string
	Standing Standing
	// Step and Action are the call that is next, or under way. Attempts counts those that have ended.
	// Of several branches they show one, and a stuck one if there is any: see [Inspector.Steps].
	Step     string
	Action   Action
	Attempts int
	// Error is why the saga is stuck, or else why it is rolled back, or is about to be.
	Error   string
	Started time.Time
	// Next is when the saga falls due, if no process has it and it waits for nothing but time.
	Next time.Time
	// Wakes is when a sleeping step wakes. Next is sooner if the saga's deadline is.
	Wakes time.Time
	// Holder is the owner of the store whose process has the saga, and is empty if that process has died.
	// Since is when its call began, to within a minute. Neither is set while no process has the saga.
	Holder string
	Since  time.Time
}

func infoOf(status sagas.Status) Info {
	row := status.Row
	outline := row.Progress.Outline()
	info := Info{
		Name:     row.Name,
		ID:       row.ID,
		Standing: standings[status.Standing],
		Step:     outline.Step,
		Action:   Action(outline.Action),
		Attempts: outline.Attempts,
		Wakes:    outline.Wake.UTC(),
		Error:    status.Trouble,
		Started:  row.Started.UTC(),
	}

	switch row.State {
	case store.Ready:
		info.Next = row.Due.UTC()
	case store.Running:
		info.Holder = status.Owner
		info.Since = row.Due.UTC()
	default:
	}
	return info
}

// List returns up to limit sagas, with the stuck ones first. An empty name or standing stands for all. Those of
// one name and standing come oldest first, or newest first if they have ended.
func (i *Inspector) List(ctx context.Context, name string, standing Standing, limit int, opts ...dblock.ListOption) ([]Info, error) {
	if err := cmp.Or(check.Text("saga's name", name, check.MaxName), i.client.Err()); err != nil {
		return nil, err
	}
	if standing != "" && !slices.Contains(standings, standing) {
		return nil, errs.Invalid("there is no standing %.40q: use one of %v", standing, standings)
	}
	page, err := paging.Open[sagastore.Place]("sagas", limit, opts)
	if err != nil {
		return nil, err
	}

	var wanted []progress.Standing
	for number, candidate := range standings {
		if standing == "" || candidate == standing {
			wanted = append(wanted, progress.Standing(number))
		}
	}
	statuses, err := i.client.List(ctx, name, wanted, limit, page)
	if err != nil {
		return nil, errs.Wrap(err, "listing sagas")
	}
	var infos []Info
	for _, status := range statuses {
		infos = append(infos, infoOf(status))
	}
	return infos, nil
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
	if err := i.client.Err(); err != nil {
		return nil, err
	}
	counts, err := i.client.Counts(ctx)
	if err != nil {
		return nil, errs.Wrap(err, "counting sagas")
	}
	var stats []Stats
	for _, count := range counts {
		stats = append(stats, Stats{Name: count.Name, Standing: standings[count.Standing], Count: count.Count, Oldest: count.Oldest.UTC()})
	}
	return stats, nil
}

// History returns a saga and what has happened to it, oldest first. Like every
// method that takes an id, it gives [dblock.ErrNotFound] for an unknown saga.
func (i *Inspector) History(ctx context.Context, name, id string) (Info, []Entry, error) {
	status, err := i.client.Status(ctx, name, id)
	if err != nil {
		return Info{}, nil, err
	}
	return infoOf(status), historyOf(status.Row.Progress), nil
}

// Abort is [Saga.Abort].
func (i *Inspector) Abort(ctx context.Context, name, id string) error {
	return i.client.Abort(ctx, name, id)
}

// Retry ends a saga's retry delays, so that its next calls are made now. It does not end a sleep.
// It gives [dblock.ErrConflict] if the saga has ended, or
// if its Local step has committed its own transaction, and [dblock.ErrHeld] if it is stuck in a call that has not returned.
func (i *Inspector) Retry(ctx context.Context, name, id string) error {
	return i.client.Retry(ctx, name, id, nil)
}

// MarkDone records that a person has done by hand what the saga's next call is for, so that it goes on as if that had succeeded.
// The history says so, with the store's owner. It gives [dblock.ErrConflict] unless that call is
// the given action of the given step, and [dblock.ErrHeld] while a process has the saga.
//
// Marking the Do of a group, or of a step with ForEach, skips that step if it is failing before it has any branch.
//
// The marked function is not called. So a step of package undo whose Undo or Confirm is marked
// keeps its rows claimed, until its record is abandoned through that package's Inspector.
func (i *Inspector) MarkDone(ctx context.Context, name, id, step string, action Action) error {
	return i.MarkBranchDone(ctx, name, id, step, "", action)
}
