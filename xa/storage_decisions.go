package xa

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A decision to commit is refused if it reaches the database more than lateness after its coordinator last knew that
// it had its lock. One to abort is made only after that, and stays for far longer. So no commit can follow an abort that has been reaped.
const lateness, keepAborts = 30 * time.Second, time.Hour

// A decision is a row. The first that is stored for an id is final.
type decision struct {
	id      id
	commits bool
	// servers has the identity of each database that has a prepared branch, by its name.
	servers map[string]string
	// until and pinned are for a decision that is to be stored. created is set in one that has been read.
	until   sqldb.Time
	pinned  bool
	created int64
}

// decisions is the table of them, in the store's database.
type decisions struct {
	db *sqldb.DB

	crew      batch.Group
	proposals batch.Sender[decision, bool]

	mu sync.Mutex
	// carriedOut have been committed in every database, and are yet to be deleted.
	carriedOut []id
	// cursor is where the next look for lingering decisions starts.
	cursor id
}

func newDecisions(db *sqldb.DB) *decisions {
	ds := &decisions{db: db, cursor: beforeAllIDs}
	// The pool may be full of requests that wait for the rows of the very branches that are being decided.
	ds.crew.Context = sqldb.Brief(context.Background())
	ds.proposals.Init(&ds.crew, 256, 1, ds.insert, nil)
	return ds
}

// oldAborts is the sweep by which the store's reaper deletes decisions to abort.
func oldAborts() sqldb.Sweep {
	return sqldb.Sweep{
		Table: "{xa_decisions}", Key: []string{"id"}, Stamps: []string{"created"}, Bytes: []string{"id"},
		Dead: `t.commits = 0 AND t.created < {time} - ?`, Args: []any{keepAborts.Microseconds()},
	}
}

// statement inserts decisions to commit, except those that are late or have been forestalled.
func (ds *decisions) statement(all []decision) (string, []any) {
	query, args := ds.db.Over(sqldb.ListOf(all, "id, participants, deadline, pin", func(d decision) []any {
		servers, _ := json.Marshal(d.servers) // it has only text
		return []any{[]byte(d.id), servers, int64(d.until), sqldb.Flag(d.pinned) * pinOffset}
	}), `c.id, 1, {time} + c.pin, c.participants`)
	return ds.db.SQL(`{insert_new} INTO {xa_decisions} (id, commits, created, participants) `) + query + ds.db.SQL(` WHERE {time} < c.deadline {if_absent}`), args
}

// insert reports of each whether it is known to have been stored.
func (ds *decisions) insert(ctx context.Context, all []decision) ([]bool, error) {
	query, args := ds.statement(all)
	n, err := ds.db.Exec(ctx, query, args...)
	return slices.Repeat([]bool{int(n) == len(all)}, len(all)), err
}

var errUnsure = sqldb.Mark(sqldb.Unknown, errors.New("it was not known to be the first decision"))

// propose makes one attempt to store a decision to commit. Those that come together share a statement.
func (ds *decisions) propose(d decision) error {
	done := make(chan struct{})
	call := &batch.Call[decision, bool]{
		Request: d, Key: storage.Key{Name: storage.Name{Text: string(d.id)}}, Timeout: sqldb.Timeout / 2, Done: func() { close(done) },
	}
	ds.proposals.Submit(call)
	if <-done; call.Err == nil && !call.Result {
		return errUnsure
	}
	return call.Err
}

// carry writes a decision to commit in the branch that is on the store's database.
func (ds *decisions) carry(ctx context.Context, branch sqldb.Execer, d decision) error {
	query, args := ds.statement([]decision{d})
	n, err := ds.db.In(branch).Exec(ctx, query, args...)
	if err == nil && n == 0 {
		return errAborted
	}
	return err
}

// abort stores that decision unless there is one, and reports whether the one that stands is to commit.
func (ds *decisions) abort(ctx context.Context, tx id) (commits bool, err error) {
	return sqldb.Within(ctx, sqldb.Timeout/2, func(ctx context.Context) (bool, error) {
		for {
			n, err := ds.insertAbort(ctx, tx)
			if n > 0 || err != nil {
				return false, err
			}
			// The one that was in the way may have been reaped since.
			if found, err := ds.read(ctx, []id{tx}); len(found) > 0 || err != nil {
				return found[tx].commits, err
			}
		}
	})
}

// insertAbort fails at once if a branch has written the decision and has not committed yet. To wait for
// that branch, whose coordinator may be frozen, would keep the reserved connection from the store's renewals.
func (ds *decisions) insertAbort(ctx context.Context, tx id) (inserted int64, _ error) {
	row := `VALUES (?, 0, {time}, ?)`
	switch ds.db.Engine {
	case sqldb.Postgres:
		row = `SELECT ?, 0, {time}, ? FROM set_config('lock_timeout', '100ms', true)`
	case sqldb.MySQL:
		probe := ds.db.SQL(`SELECT 1 FROM {xa_decisions} WHERE id = ? LIMIT 1 FOR UPDATE NOWAIT`)
		if _, err := sqldb.First(ctx, ds.db, sqldb.Scalar[int64], probe, []byte(tx)); err != nil {
			return 0, err
		}
	}
	query := ds.db.SQL(`{insert_new} INTO {xa_decisions} (id, commits, created, participants) ` + row + ` {if_absent}`)
	return ds.db.Exec(ctx, query, []byte(tx), []byte("{}"))
}

const decisionColumns = `t.id, t.commits, t.created, t.participants`

func scanDecision(rows *sql.Rows) (d decision, err error) {
	var servers []byte
	if err := rows.Scan(&d.id, &d.commits, &d.created, &servers); err != nil {
		return d, err
	}
	return d, json.Unmarshal(servers, &d.servers)
}

func keys(ids []id) sqldb.List {
	return sqldb.ListOf(ids, "id", func(tx id) []any { return []any{[]byte(tx)} })
}

func (ds *decisions) read(ctx context.Context, ids []id) (map[id]decision, error) {
	found := map[id]decision{}
	for some := range slices.Chunk(ids, sqldb.Page) {
		rows, err := sqldb.Find(ctx, ds.db, scanDecision, sqldb.Lookup{Select: decisionColumns, Table: "{xa_decisions}", Keys: keys(some)})
		if err != nil {
			return nil, err
		}
		for _, d := range rows {
			found[d.id] = d
		}
	}
	return found, nil
}

// readAll is read, with retries.
func (ds *decisions) readAll(ctx context.Context, ids []id) (map[id]decision, error) {
	return sqldb.Fetch(ctx, func(ctx context.Context) (map[id]decision, error) { return ds.read(ctx, ids) })
}
