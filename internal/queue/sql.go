package queue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// In SQL the states are written as numbers: see State.

const rowColumns = `seq, work_key, state, due, size, holder, claims, attempts, crashes, solo, completed, (SELECT {time})`

func scanRow(rows *sql.Rows) (r Row, err error) {
	var completed int64
	err = rows.Scan(&r.Seq, &r.Key, (*int64)(&r.State), (*int64)(&r.Due), &r.Size, &r.Holder, &r.Claims, &r.Attempts, &r.Crashes,
		(*int64)(&r.Solo), &completed, (*int64)(&r.Now))
	r.Completed = completed != 0
	return r, err
}

// Seq returns the column seq as the secondary indexes have it.
func (e *Engine) Seq() string {
	if e.DB.Engine == sqldb.Postgres {
		return "seq + 0"
	}
	return "seq"
}

// By returns the table of work as t, to be read by an index: "due", "key" or "seq".
func (e *Engine) By(index string) string {
	if index == "seq" && !e.Shared {
		return e.Work + " t" + e.DB.UseIndex("PRIMARY")
	}
	return e.Work + " t" + e.DB.UseIndex("by_"+index)
}

// passLocked ends a turn's query for rows that it is to write. A turn that waited for one would hold up the whole queue.
func (e *Engine) passLocked() string {
	if e.Shared {
		return e.DB.SkipLocked()
	}
	return ""
}

// A Tx is a transaction that has a queue's turn.
type Tx struct {
	*sqldb.Session
	e     *Engine
	queue int64
}

// ErrNoQueue means that a queue has no row.
var ErrNoQueue = sqldb.BadSetup(fmt.Errorf("%w: there is no such subscription", errs.ErrNotFound))

// Turn runs fn in a transaction that no other turn of the queue overlaps. It makes one attempt, which may run fn more than once.
func Turn[T any](ctx context.Context, e *Engine, queue int64, fn func(Tx) (T, error)) (T, error) {
	return sqldb.Within(ctx, sqldb.Timeout, func(ctx context.Context) (value T, err error) {
		err = e.DB.ReadCommitted(ctx, func(s *sqldb.Session) error {
			tx, err := e.Lock(s, queue)
			if err == nil {
				value, err = fn(tx)
			}
			return err
		})
		return value, err
	})
}

// Lock waits for a queue's turn. It writes, rather than only locks, so that on a cluster two nodes cannot both have it.
func (e *Engine) Lock(s *sqldb.Session, queue int64) (Tx, error) {
	lock := e.DB.SQL(`UPDATE ` + e.Queues + ` SET turns = turns + 1 WHERE id = ?`)
	n, err := s.Exec(lock, queue)
	if err == nil && n == 0 && e.RestoreQueues {
		if _, err := s.Exec(e.DB.SQL(`{insert_new} INTO `+e.Queues+` (id) VALUES (?) {if_absent}`), queue); err != nil {
			return Tx{}, err
		}
		n, err = s.Exec(lock, queue)
	}
	if err == nil && n == 0 {
		err = ErrNoQueue
	}
	return Tx{s, e, queue}, err
}

func (t Tx) rows(index, where string, args ...any) ([]Row, error) {
	return sqldb.All(t.Session, scanRow, t.e.DB.SQL(`SELECT `+rowColumns+` FROM `+t.e.By(index)+` WHERE `+where), args...)
}

// due returns the first rows that are ready and due.
func (t Tx) due(limit int) ([]Row, error) {
	return t.rows("due", `queue = ? AND state = 0 AND due <= (SELECT {time}) ORDER BY due, `+t.e.Seq()+` LIMIT ?`+t.e.passLocked(), t.queue, int64(limit))
}

// running returns the queue's running rows, as far as keep wants them.
func (t Tx) running(keep func(Row) bool) ([]Row, error) {
	rows, err := t.rows("due", `queue = ? AND state = 1`, t.queue)
	return slices.DeleteFunc(rows, func(r Row) bool { return !keep(r) }), err
}

func (t Tx) read(seqs sqldb.IDs) ([]Row, error) {
	if len(seqs) == 0 {
		return nil, nil
	}
	return t.rows("seq", `seq {among}`, seqs)
}

// claim locks rows, and leaves out those that another transaction has, as a handler's does after Complete.
func (t Tx) claim(seqs sqldb.IDs) (found map[int64]Row, locked map[int64]bool, err error) {
	found, locked = map[int64]Row{}, map[int64]bool{}
	if len(seqs) == 0 {
		return found, locked, nil
	}
	rows, err := t.rows("seq", `seq {among} LIMIT ?`+t.e.DB.SkipLocked(), seqs, int64(len(seqs)))
	for _, r := range rows {
		found[r.Seq] = r
	}
	if err == nil {
		rows, err = t.read(slices.DeleteFunc(slices.Clone(seqs), func(seq int64) bool { _, ok := found[seq]; return ok }))
		for _, r := range rows {
			locked[r.Seq] = true
		}
	}
	return found, locked, err
}

// inLine is the condition and the order for a key's rows that stand in line: all of them, or where keys have no order, the parked.
func (t Tx) inLine(key, more string) string {
	where, order := `queue = ? AND work_key = `+key+` AND length(work_key) > 0`+more, `queue, work_key, `
	if !t.e.Ordered {
		where, order = where+` AND state = 2`, order+`state, `
	}
	return where + ` ORDER BY ` + order + t.e.Seq()
}

// heads returns the first row in line of each key that has one.
func (t Tx) heads(keys map[string]bool) (map[string]int64, error) {
	heads := map[string]int64{}
	for some := range slices.Chunk(slices.Collect(maps.Keys(keys)), sqldb.Page) {
		query, args := t.e.DB.Over(sqldb.ListOf(some, "wanted", func(key string) []any { return []any{[]byte(key)} }),
			`c.wanted, (SELECT seq FROM `+t.e.By("key")+` WHERE `+t.inLine("c.wanted", "")+` LIMIT 1)`, t.queue)
		err := t.Each(query, args, func(rows *sql.Rows) error {
			var key string
			var head sql.NullInt64
			err := rows.Scan(&key, &head)
			if head.Valid {
				heads[key] = head.Int64
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return heads, nil
}

// followers returns the rows in a key's line that come after the given one.
func (t Tx) followers(key string, after int64, limit int) ([]Row, error) {
	return t.rows("key", t.inLine("?", ` AND `+t.e.Seq()+` > ?`)+` LIMIT ?`+t.e.passLocked(), t.queue, []byte(key), after, int64(limit))
}

func seqsOf(rows []Row) sqldb.IDs {
	seqs := make(sqldb.IDs, len(rows))
	for i, r := range rows {
		seqs[i] = r.Seq
	}
	return seqs
}

// update makes assignments, whose arguments are given, to rows that this turn has read.
func (t Tx) update(seqs sqldb.IDs, set string, args ...any) error {
	for some := range slices.Chunk(seqs, sqldb.MostIDs) {
		table := t.e.By("seq")
		if t.e.DB.Engine == sqldb.SQLite {
			table = t.e.Work
		}
		if _, err := t.Exec(t.e.DB.SQL(`UPDATE `+table+` SET `+set+` WHERE seq {among}`), append(slices.Clip(args), some)...); err != nil {
			return err
		}
	}
	return nil
}

// Delete removes the rows of a table that has seq, and that meet a further condition if that is not empty.
func (t Tx) Delete(table, index string, seqs sqldb.IDs, and string, args ...any) error {
	from := `DELETE FROM ` + table
	if t.e.DB.Engine == sqldb.MySQL {
		from = `DELETE t FROM ` + table + ` t` + t.e.DB.UseIndex(index)
	}
	for some := range slices.Chunk(seqs, sqldb.MostIDs) {
		if _, err := t.Exec(t.e.DB.SQL(from+` WHERE seq {among}`+and), append([]any{some}, args...)...); err != nil {
			return err
		}
	}
	return nil
}

func (t Tx) delete(seqs sqldb.IDs, and string, args ...any) error {
	if t.e.Shared {
		return t.Delete(t.e.Work, "by_seq", seqs, and, args...)
	}
	return t.Delete(t.e.Work, "PRIMARY", seqs, and, args...)
}

func (t Tx) write(c change, seqs sqldb.IDs) error {
	if c.state == Done && t.e.KeepFor == 0 {
		return t.delete(seqs, "")
	}
	if c.state == Ready && c.attempts == 1 {
		if err := t.noteDelays(seqs); err != nil {
			return err
		}
	}
	set := []string{`holder = 0, state = ?, attempts = ?, crashes = ?, solo = ?`}
	args := []any{int64(c.state), c.attempts, c.crashes, int64(c.solo)}
	if c.failure != "" || !c.handBack {
		set, args = append(set, `failure = ?`), append(args, []byte(c.failure))
	}
	if t.e.KeepFor > 0 && !c.handBack {
		set, args = append(set, `code = ?`), append(args, c.code)
	}
	switch {
	case c.state == Done:
		set, args = append(set, `due = 0, payload = ?, expires = {time} + ?`), append(args, []byte{}, t.e.KeepFor.Microseconds())
	case c.state == Dead: // which puts the dead in the order of seq
		set = append(set, `due = 0`)
	case !c.handBack:
		set, args = append(set, `due = {time} + ?`), append(args, c.pause.Microseconds())
	}
	return t.update(seqs, strings.Join(set, ", "), args...)
}

// noteDelays records when those of the rows that were delayed fell due. It is for rows whose first attempt has just ended.
func (t Tx) noteDelays(seqs sqldb.IDs) error {
	if t.e.Delays == "" {
		return nil
	}
	_, err := t.Exec(t.e.DB.SQL(`{insert_new} INTO `+t.e.Delays+` (seq, due)
		SELECT seq, due FROM `+t.e.By("seq")+` WHERE seq {among} AND attempts = 1 AND due > created {if_absent}`), seqs)
	return err
}

// take marks rows as running, and returns them with their bodies.
func (t Tx) take(rows []Row, holder int64) ([]*Job, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	set := `state = 1, holder = ?, claims = claims + 1, attempts = attempts + 1`
	if rows[0].Solo == Alone {
		set += `, solo = 2`
	}
	if err := t.update(seqsOf(rows), set, holder); err != nil {
		return nil, err
	}
	jobs, bySeq := make([]*Job, len(rows)), make(map[int64]*Job, len(rows))
	for i, r := range rows {
		r.State, r.Holder, r.Claims, r.Attempts = Running, holder, r.Claims+1, r.Attempts+1
		jobs[i] = &Job{Row: r}
		bySeq[r.Seq] = jobs[i]
	}
	return jobs, t.Each(t.e.DB.SQL(`SELECT seq, `+t.e.Body+` FROM `+t.e.By("seq")+` WHERE seq {among}`), []any{seqsOf(rows)}, func(rows *sql.Rows) error {
		var seq int64
		var b Body
		if err := rows.Scan(&seq, &b.ID, &b.Headers, &b.Payload, (*int64)(&b.Created)); err != nil {
			return err
		}
		bySeq[seq].Body = b
		return nil
	})
}

var errLate = fmt.Errorf("%w: the handler has returned, or its lock has ended", errs.ErrLost)

// Complete records a job as done in the caller's transaction. From then on only that transaction's commit is success.
func (e *Engine) Complete(ctx context.Context, tx sqldb.Execer, j *Job) error {
	if j.phase.CompareAndSwap(called, completing); j.phase.Load() != completing || j.lock.Context().Err() != nil {
		return errLate
	}
	n, err := e.DB.In(tx).Exec(ctx, e.DB.SQL(`UPDATE `+e.Work+` SET completed = 1 WHERE seq = ? AND holder = ? AND claims = ? AND completed = 0`), j.Seq, j.Holder, j.Claims)
	switch {
	case err != nil || n > 0:
		return err
	case j.lock.Context().Err() != nil:
		return errLate
	}
	return fmt.Errorf("%w: the delivery is done already, or is no longer this handler's", errs.ErrConflict)
}

var errUncommitted = errors.New("the handler called Complete, but its transaction did not commit")
