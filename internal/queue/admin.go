package queue

import (
	"context"
	"database/sql"
	"slices"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// A Corpse is a dead row.
type Corpse struct {
	Seq int64
	Key string
	Body
	Attempts int
	Failure  string
}

// deadAfter is the query for a page of the dead, of one key unless that is empty. Its last arguments are the seq to start after, and the limit.
func (e *Engine) deadAfter(columns string, queue int64, key string) (query string, args []any) {
	from, args := e.By("due")+` WHERE queue = ? AND state = 3 AND due = 0`, []any{queue}
	if key != "" {
		from, args = e.By("key")+` WHERE queue = ? AND work_key = ? AND length(work_key) > 0 AND state = 3`, append(args, []byte(key))
	}
	return e.DB.SQL(`SELECT ` + columns + ` FROM ` + from + ` AND ` + e.Seq() + ` > ? ORDER BY ` + e.Seq() + ` LIMIT ?`), args
}

// Dead returns the oldest of a queue's dead rows, or of one key's if that is not empty.
func (e *Engine) Dead(ctx context.Context, queue int64, key string, limit int) ([]Corpse, error) {
	if limit < 1 {
		return nil, errs.Invalid("the limit is %d: it must be at least 1", limit)
	}
	query, args := e.deadAfter(`seq, work_key, attempts, failure, `+e.Body, queue, key)
	return sqldb.Fetch(ctx, func(ctx context.Context) ([]Corpse, error) {
		return sqldb.Query(ctx, e.DB, func(rows *sql.Rows) (c Corpse, err error) {
			err = rows.Scan(&c.Seq, &c.Key, &c.Attempts, &c.Failure, &c.ID, &c.Headers, &c.Payload, &c.Created)
			return c, err
		}, query, append(args, int64(0), int64(limit))...)
	})
}

// Redrive gives dead rows their attempts back: those with these ids, or with none, all. It returns how many.
func (e *Engine) Redrive(ctx context.Context, queue int64, key string, ids []string) (int, error) {
	defer e.Wake(queue)
	return e.eachDead(ctx, queue, key, ids, func(t Tx, rows []Row) error {
		return t.update(seqsOf(rows), `state = 0, due = {time}, attempts = 0, crashes = 0`)
	})
}

// Discard deletes the dead rows with these ids, and returns how many. It refuses an empty list, which is more often a slip than a wish to delete all.
func (e *Engine) Discard(ctx context.Context, queue int64, key string, ids []string) (int, error) {
	if len(ids) == 0 {
		return 0, errs.Invalid("Discard was given no ids: to delete all of the dead, call DiscardAll")
	}
	defer e.Wake(queue)
	return e.eachDead(ctx, queue, key, ids, Tx.remove)
}

// DiscardAll deletes a queue's dead rows, or one key's if that is not empty, and returns how many.
func (e *Engine) DiscardAll(ctx context.Context, queue int64, key string) (int, error) {
	defer e.Wake(queue)
	return e.eachDead(ctx, queue, key, nil, Tx.remove)
}

func (e *Engine) eachDead(ctx context.Context, queue int64, key string, ids []string, do func(Tx, []Row) error) (total int, _ error) {
	wanted := map[string]bool{}
	for _, id := range ids {
		wanted[id] = true
	}
	type page struct {
		read, changed int
		last          int64
	}
	query, args := e.deadAfter(`seq, work_key, id`, queue, key)
	query += e.passLocked()
	for p := (page{read: sqldb.Page}); p.read == sqldb.Page; {
		after := p.last
		next, err := sqldb.Fetch(ctx, func(ctx context.Context) (page, error) {
			return Turn(ctx, e, queue, func(t Tx) (p page, err error) {
				var picked []Row
				err = t.Each(query, append(slices.Clip(args), after, int64(sqldb.Page)), func(rows *sql.Rows) error {
					var r Row
					var id string
					err := rows.Scan(&r.Seq, &r.Key, &id)
					if p.read, p.last = p.read+1, r.Seq; len(ids) == 0 || wanted[id] {
						picked = append(picked, r)
					}
					return err
				})
				if p.changed = len(picked); err != nil {
					return p, err
				}
				return p, do(t, picked)
			})
		})
		if err != nil {
			return total, err
		}
		p, total = next, total+next.changed
	}
	return total, nil
}

// remove deletes rows that are not running, and lets the rows behind them run.
func (t Tx) remove(rows []Row) error {
	if err := t.delete(seqsOf(rows), ""); err != nil || !t.e.Ordered {
		return err
	}
	freed := map[string]bool{}
	for _, r := range rows {
		if r.Key != "" {
			freed[r.Key] = true
		}
	}
	next, _, err := t.lineUp(nil, freed)
	if err != nil {
		return err
	}
	return t.unpark(next)
}

// Purge deletes a queue's rows, except those that a live worker has. It returns how many of them were not done.
func (e *Engine) Purge(ctx context.Context, queue int64) (total int, err error) {
	holders, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]int64, error) {
		return sqldb.Query(ctx, e.DB, sqldb.Scalar[int64], e.DB.SQL(`SELECT DISTINCT holder FROM `+e.By("due")+` WHERE queue = ? AND state = 1`), queue)
	})
	if err != nil {
		return 0, err
	}
	gone, err := e.Gone(ctx, holders)
	if err != nil {
		return 0, err
	}
	// The parked go first, so that none of them is started for want of a row ahead of it.
	for _, state := range []State{Parked, Ready, Dead, Running, Parked, Ready} {
		for more := true; more; {
			rows, err := sqldb.Fetch(ctx, func(ctx context.Context) ([]Row, error) {
				return Turn(ctx, e, queue, func(t Tx) (rows []Row, err error) {
					if state == Running {
						rows, err = t.running(func(r Row) bool { return slices.Contains(gone, r.Holder) })
					} else {
						rows, err = t.rows("due", `queue = ? AND state = ? ORDER BY due DESC LIMIT ?`, queue, int64(state), int64(sqldb.Page))
					}
					if err != nil {
						return nil, err
					}
					return rows, t.remove(rows)
				})
			})
			if err != nil {
				return total, err
			}
			more = len(rows) >= sqldb.Page
			total += len(slices.DeleteFunc(rows, func(r Row) bool { return r.Completed }))
		}
	}
	return total, nil
}
