package queue

import (
	"context"
	"slices"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Scope is the dead letters that an operator's request is about: those of one key, or of the whole queue if Key is empty.
type Scope struct {
	Queue int64
	Key   string
}

// DeadLetters returns a page of a scope's dead letters, oldest first.
func (c *Client) DeadLetters(ctx context.Context, scope Scope, limit int, opts []dblock.ListOption) ([]store.DeadLetter, error) {
	page, err := paging.Open[int64]("dead", limit, opts)
	if err != nil {
		return nil, err
	}
	letters, err := c.Store.DeadLetters(ctx, scope.Queue, scope.Key, page.Start(), limit)
	if err != nil {
		return nil, err
	}
	page.Close(len(letters), limit, func(i int) int64 { return letters[i].Seq })
	return letters, nil
}

// Redrive gives the dead letters with these ids their attempts back, and returns how many there were. With no ids it is for all of them.
func (c *Client) Redrive(ctx context.Context, scope Scope, ids []string) (int, error) {
	return c.changeDeadLetters(ctx, scope, ids, func(tx store.Tx, rows []store.Row) error {
		return tx.Redrive(store.Seqs(rows))
	})
}

// Discard deletes the dead letters with these ids, and returns how many there were.
// It refuses an empty list, which is more often a slip than a wish to delete them all.
func (c *Client) Discard(ctx context.Context, scope Scope, ids []string) (int, error) {
	if len(ids) == 0 {
		return 0, errs.Invalid("Discard was given no ids: to delete all of the dead, call DiscardAll")
	}
	return c.changeDeadLetters(ctx, scope, ids, c.remove)
}

// DiscardAll deletes all dead letters of a scope, and returns how many there were.
func (c *Client) DiscardAll(ctx context.Context, scope Scope) (int, error) {
	return c.changeDeadLetters(ctx, scope, nil, c.remove)
}

// A deadPage is what one transaction of changeDeadLetters has done.
type deadPage struct {
	read    int
	changed int
	lastSeq int64
}

// changeDeadLetters calls change on the dead letters with these ids, or with no ids on all of them.
// Each page has a transaction of its own, so that the queue's workers are not kept waiting.
func (c *Client) changeDeadLetters(ctx context.Context, scope Scope, ids []string, change func(store.Tx, []store.Row) error) (int, error) {
	defer c.Wake(scope.Queue)
	wanted := map[string]bool{}
	for _, id := range ids {
		wanted[id] = true
	}
	changePage := func(after int64) (deadPage, error) {
		return store.RetryWithQueueLock(ctx, c.Store, scope.Queue, func(tx store.Tx) (deadPage, error) {
			refs, err := tx.DeadRefs(scope.Key, after, sqldb.PageSize)
			if err != nil || len(refs) == 0 {
				return deadPage{}, err
			}
			var rows []store.Row
			for _, ref := range refs {
				if len(ids) == 0 || wanted[ref.ID] {
					rows = append(rows, store.Row{Seq: ref.Seq, Key: ref.Key})
				}
			}
			page := deadPage{read: len(refs), changed: len(rows), lastSeq: refs[len(refs)-1].Seq}
			return page, change(tx, rows)
		})
	}

	total := 0
	var after int64
	for {
		page, err := changePage(after)
		if err != nil {
			return total, err
		}
		total += page.changed
		if page.read < sqldb.PageSize {
			return total, nil
		}
		after = page.lastSeq
	}
}

// remove deletes rows that no handler is working on, and lets the rows behind them run.
func (c *Client) remove(tx store.Tx, rows []store.Row) error {
	if err := tx.Delete(store.Seqs(rows)); err != nil {
		return err
	}
	if !c.Store.Ordered {
		return nil
	}
	newHeads, _, err := withNewHeads(tx, queueFloors{}, nil, rows)
	if err != nil {
		return err
	}
	return tx.Unpark(store.Seqs(newHeads))
}

// purgeOrder begins with the parked rows, so that none of them is started for want of a row ahead of it.
// It ends with the states that a worker may have put rows into meanwhile.
var purgeOrder = []store.State{store.Parked, store.Ready, store.Dead, store.Running, store.Parked, store.Ready}

// Purge deletes a queue's rows, except those that a live worker holds. It returns how many of them had not been completed.
func (c *Client) Purge(ctx context.Context, queue int64) (int, error) {
	holders, err := c.Store.Holders(ctx, queue)
	if err != nil {
		return 0, err
	}
	isGone, err := c.GoneHolders(ctx, holders)
	if err != nil {
		return 0, err
	}

	total := 0
	for _, state := range purgeOrder {
		for {
			rows, err := store.RetryWithQueueLock(ctx, c.Store, queue, func(tx store.Tx) ([]store.Row, error) {
				return c.purgePage(tx, state, isGone)
			})
			if err != nil {
				return total, err
			}
			for _, row := range rows {
				if !row.Completed {
					total++
				}
			}
			if len(rows) < sqldb.PageSize {
				break
			}
		}
	}
	return total, nil
}

// purgePage deletes a page of the rows in one state, and returns them.
func (c *Client) purgePage(tx store.Tx, state store.State, isGone map[int64]bool) ([]store.Row, error) {
	var rows []store.Row
	var err error
	if state == store.Running {
		rows, err = tx.Running()
		rows = slices.DeleteFunc(rows, func(row store.Row) bool { return !isGone[row.Holder] })
	} else {
		rows, err = tx.Latest(state, sqldb.PageSize)
	}
	if err != nil {
		return nil, err
	}
	return rows, c.remove(tx, rows)
}
