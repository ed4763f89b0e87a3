package sagas

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Status is a saga as an operator sees it.
type Status struct {
	Row sagastore.Record
	// Standing is stuck if the saga is overdue, whatever the row says.
	Standing progress.Standing
	// Trouble says why the saga is stuck, or else why it is rolled back, or is about to be.
	Trouble string
	// Owner is that of the store which is driving the saga. It is empty if there is none, or its process has died.
	Owner string
}

// List returns up to limit sagas that have one of the standings, in the order of those. An empty name stands for all names.
func (c *Client) List(ctx context.Context, name string, standings []progress.Standing, limit int, page paging.Page[sagastore.Place]) ([]Status, error) {
	clock, err := c.clock.Start(ctx)
	if err != nil {
		return nil, err
	}
	now := clock()
	var records []sagastore.Record
	var places []sagastore.Place
	for _, standing := range standings {
		filter := sagastore.Filter{Name: name, Standing: standing, Limit: limit - len(records), Now: now}
		if filter.Limit == 0 || standing < page.Start().Standing {
			continue
		}
		if standing == page.Start().Standing {
			filter.After = page.After
		}
		listed, err := c.store.List(ctx, filter)
		if err != nil {
			return nil, err
		}
		for _, saga := range listed {
			records = append(records, saga.Record)
			places = append(places, saga.Place)
		}
	}

	statuses, err := c.statusesOf(ctx, records, now)
	if err == nil {
		page.Close(len(places), limit, func(i int) sagastore.Place { return places[i] })
	}
	return statuses, err
}

// Names returns every name that a saga has, in no order.
func (c *Client) Names(ctx context.Context) ([]string, error) { return c.store.Names(ctx) }

// Status returns one saga, with its state and its items.
func (c *Client) Status(ctx context.Context, name, id string) (Status, error) {
	return c.readStatus(ctx, name, id, c.store.WholeRecord)
}

// Summary is [Client.Status] without the items.
func (c *Client) Summary(ctx context.Context, name, id string) (Status, error) {
	return c.readStatus(ctx, name, id, c.store.Record)
}

func (c *Client) readStatus(ctx context.Context, name, id string, read func(context.Context, sagastore.Ref) (sagastore.Record, error)) (Status, error) {
	if err := c.Check(name, id); err != nil {
		return Status{}, err
	}
	const doing = "reading the saga"
	row, err := read(ctx, sagastore.RefOf(name, id))
	if err != nil {
		return Status{}, errs.Wrap(err, doing)
	}
	if !row.Exists {
		return Status{}, errNoSaga(name, id)
	}
	now, err := c.clock.Start(ctx)
	if err != nil {
		return Status{}, errs.Wrap(err, doing)
	}
	statuses, err := c.statusesOf(ctx, []sagastore.Record{row}, now())
	if err != nil {
		return Status{}, errs.Wrap(err, doing)
	}
	return statuses[0], nil
}

// Counts counts the sagas that have not ended.
func (c *Client) Counts(ctx context.Context) ([]sagastore.Count, error) {
	now, err := c.clock.Start(ctx)
	if err != nil {
		return nil, err
	}
	return c.store.Counts(ctx, now())
}

// Err gives ErrClosed once the store is closed.
func (c *Client) Err() error { return c.host.Err() }

func (c *Client) statusesOf(ctx context.Context, rows []sagastore.Record, now sqldb.Time) ([]Status, error) {
	var owners map[int64]string
	if slices.ContainsFunc(rows, func(row sagastore.Record) bool { return row.State == store.Running }) {
		var err error
		owners, err = c.queues.Leases.Owners(ctx)
		if err != nil {
			return nil, err
		}
	}
	statuses := make([]Status, len(rows))
	for i, row := range rows {
		statuses[i] = statusOf(row, owners, now)
	}
	return statuses, nil
}

// statusOf describes a saga. owners has the owner of each holder that is alive.
func statusOf(row sagastore.Record, owners map[int64]string, now sqldb.Time) Status {
	owner, alive := owners[row.Holder]
	status := Status{Row: row, Standing: row.Standing(), Trouble: row.Trouble(), Owner: owner}

	if row.Overdue(now) && status.Standing != progress.StandingStuck {
		status.Standing = progress.StandingStuck
		late := now.Sub(row.Due)
		if step := row.Progress.Outline().Step; alive && step != "" {
			status.Trouble = hangText(fmt.Sprintf("step %q", step), late)
		} else {
			status.Trouble = neglectText(late)
		}
	}
	if row.Progress.Unaccounted() {
		status.Trouble += ": mark the call as done if its writes stand, and retry only if they do not"
	}
	if row.AbortRequested && row.Progress.Phase == progress.Doing {
		status.Trouble = strings.TrimPrefix(status.Trouble+"; it has been aborted, and has yet to start its rollback", "; ")
	}
	return status
}

func hangText(branch string, lasted time.Duration) string {
	return fmt.Sprintf("%s: its call has not returned in %v", branch, lasted.Truncate(time.Minute))
}

func neglectText(late time.Duration) string {
	const cure = "check that one calls Work for this name, with enough Workers"
	return fmt.Sprintf("no process has driven it for %v: %s", late.Truncate(time.Minute), cure)
}
