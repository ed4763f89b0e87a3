package xa

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// The table {xa_decisions} has at most one row for a transaction. Every insert does nothing if that row exists, and no
// statement changes what a row has decided. So the first decision that is stored is final.
const decisionsTable = "{xa_decisions}"

// The values of the column "commits", as SQL.
const (
	storedAbort  = "0"
	storedCommit = "1"
)

const (
	// insertDecisionSQL and ifUndecidedSQL go before and after the rows to be inserted.
	insertDecisionSQL = `{insert_new} INTO {xa_decisions} (id, commits, created, participants) `
	ifUndecidedSQL    = ` {if_absent}`

	// Decisions to commit are inserted from a list c that has the proposalColumns. Those that are past their deadlines are left out.
	proposalColumns = "id, participants, deadline, pin"
	commitRowSQL    = `c.id, ` + storedCommit + `, {time} + c.pin, c.participants`
	ifOnTimeSQL     = ` WHERE {time} < c.deadline`

	// insertAbortSQL may wait for another transaction's row. See engine.insertAbort.
	insertAbortSQL = insertDecisionSQL + `VALUES (?, ` + storedAbort + `, {time}, ?)` + ifUndecidedSQL

	// decisionColumns are the columns that scanDecision reads.
	decisionColumns   = `t.id, t.commits, t.created, t.participants`
	selectDecisionSQL = `SELECT ` + decisionColumns + ` FROM {xa_decisions} t WHERE id = ? LIMIT 1`
)

// A commitProposal is a decision to commit that is yet to be stored.
type commitProposal struct {
	tx txID
	// servers has, under each participant's name, the identity of the server that prepared that participant's branch.
	servers map[string]string
	// deadline is the time from which the database refuses the proposal.
	deadline sqldb.Time
	// pinned has the decision pinned from the start. See retention.go.
	pinned bool
}

// A storedDecision is a row of the table.
type storedDecision struct {
	tx      txID
	commits bool
	// created is the time at which the row was stored, plus pinOffset if the decision is pinned.
	created int64
	// servers is as in a commitProposal. It is empty in a decision to abort.
	servers map[string]string
}

func (d storedDecision) decision() Decision {
	if d.commits {
		return Commit
	}
	return Abort
}

// A decisionStore reads and writes the decisions in the store's database. Its deletes are in storage_retention.go.
type decisionStore struct {
	db     *sqldb.DB
	engine engine

	// proposals lets concurrent proposals share a statement. Its result says whether a proposal is known to be stored.
	proposals  batch.Sender[commitProposal, bool]
	batchGroup batch.Group

	mu sync.Mutex
	// pendingDeletes are the transactions that have committed in every database, and whose decisions are yet to be deleted.
	pendingDeletes []txID
	// lingeringCursor is the id after which the next search for lingering decisions starts.
	lingeringCursor txID
}

const (
	maxProposalsPerStatement = 256
	// concurrentProposalStatements is how many statements of proposals are usually under way at once.
	concurrentProposalStatements = 1
	// decisionTimeout limits one attempt to store a decision.
	decisionTimeout = sqldb.Timeout / 2
)

func newDecisionStore(db *sqldb.DB) *decisionStore {
	s := &decisionStore{
		db:              db,
		engine:          engineOf(db),
		lingeringCursor: beforeAllIDs,
	}
	// The pool may be full of requests that wait for the rows of the very
	// branches that are being decided, so proposals may use the reserved connection.
	s.batchGroup.Context = sqldb.Brief(context.Background())
	s.proposals.Init(&s.batchGroup, maxProposalsPerStatement, concurrentProposalStatements, s.insertCommits, nil)
	return s
}

var (
	errNotKnownToBeFirst = sqldb.WithKind(sqldb.Unknown, errors.New("it was not known to be the first decision"))
	errAbortedByRecovery = errors.New("recovery has rolled the transaction back, since this process had lost its lock")
)

// proposeCommit makes one attempt to store a decision to commit. It returns nil only if the decision is known to be stored.
func (s *decisionStore) proposeCommit(proposal commitProposal) error {
	done := make(chan struct{})
	call := &batch.Call[commitProposal, bool]{
		Request: proposal,
		Key:     storage.Key{Name: storage.Name{Text: string(proposal.tx)}},
		Timeout: decisionTimeout,
		Done:    func() { close(done) },
	}
	s.proposals.Submit(call)
	<-done

	if call.Err != nil {
		return call.Err
	}
	knownToBeStored := call.Result
	if !knownToBeStored {
		return errNotKnownToBeFirst
	}
	return nil
}

// insertCommits stores several proposals by one statement, and reports for each whether it is known to be stored.
// The statement gives only a count of rows. So if any proposal was refused, none is known to be stored.
func (s *decisionStore) insertCommits(ctx context.Context, proposals []commitProposal) ([]bool, error) {
	query, args := s.insertCommitsStatement(proposals)
	inserted, err := s.db.Exec(ctx, query, args...)

	allStored := int(inserted) == len(proposals)
	return slices.Repeat([]bool{allStored}, len(proposals)), err
}

// insertCommitInBranch writes a decision to commit in a branch that is in the store's database.
// The decision is stored when that branch commits.
func (s *decisionStore) insertCommitInBranch(ctx context.Context, branch sqldb.Execer, proposal commitProposal) error {
	query, args := s.insertCommitsStatement([]commitProposal{proposal})
	inserted, err := s.db.InCallerTx(branch).Exec(ctx, query, args...)
	if err != nil {
		return err
	}
	if inserted == 0 {
		return errAbortedByRecovery
	}
	return nil
}

// insertCommitsStatement returns the statement that inserts the proposals, except those that are late or already decided.
func (s *decisionStore) insertCommitsStatement(proposals []commitProposal) (query string, args []any) {
	list := sqldb.ListOf(proposals, proposalColumns, func(p commitProposal) []any {
		servers, _ := json.Marshal(p.servers) // A map of strings cannot fail.
		var pin int64
		if p.pinned {
			pin = pinOffset
		}
		return []any{[]byte(p.tx), servers, int64(p.deadline), pin}
	})
	selectRows, args := s.db.SelectFromList(list, commitRowSQL)
	return s.db.SQL(insertDecisionSQL) + selectRows + s.db.SQL(ifOnTimeSQL+ifUndecidedSQL), args
}

// abortUnlessDecided stores the decision to abort if the transaction has no decision.
// Unless there is an error, it returns the decision that stands, which is Commit or Abort.
func (s *decisionStore) abortUnlessDecided(ctx context.Context, tx txID) (Decision, error) {
	return sqldb.CallWithTimeout(ctx, decisionTimeout, func(ctx context.Context) (Decision, error) {
		for {
			inserted, err := s.engine.insertAbort(ctx, s.db, tx)
			if err != nil {
				return Undecided, err
			}
			if inserted > 0 {
				return Abort, nil
			}

			found, err := s.read(ctx, []txID{tx})
			if err != nil {
				return Undecided, err
			}
			if stored, ok := found[tx]; ok {
				return stored.decision(), nil
			}
			// The decision that was in the way has been deleted since, so the insert is tried again.
		}
	})
}

// execInsertAbort runs insertAbortSQL, or an engine's variant of it, and returns the number of rows inserted.
func execInsertAbort(ctx context.Context, db *sqldb.DB, template string, tx txID) (int64, error) {
	noServers := []byte("{}")
	return db.Exec(ctx, db.SQL(template), []byte(tx), noServers)
}

// read returns the decisions of those of the transactions that have one.
func (s *decisionStore) read(ctx context.Context, ids []txID) (map[txID]storedDecision, error) {
	found := map[txID]storedDecision{}
	for page := range slices.Chunk(ids, sqldb.PageSize) {
		lookup := sqldb.Lookup{
			Select: decisionColumns,
			Table:  decisionsTable,
			Keys:   decisionKeys(page),
		}
		rows, err := sqldb.Find(ctx, s.db, scanDecision, lookup)
		if err != nil {
			return nil, err
		}
		for _, d := range rows {
			found[d.tx] = d
		}
	}
	return found, nil
}

func (s *decisionStore) readWithRetries(ctx context.Context, ids []txID) (map[txID]storedDecision, error) {
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (map[txID]storedDecision, error) { return s.read(ctx, ids) })
}

// readUncommitted returns a transaction's decision even if its row has not been committed, or else the zero value.
// It works only on an engine that has the isolation level READ UNCOMMITTED. See carrier.go.
func (s *decisionStore) readUncommitted(ctx context.Context, tx txID) (storedDecision, error) {
	var found storedDecision
	err := s.db.WithConn(ctx, func(conn *sql.Conn) error {
		// The rollback must be over before the connection is given back, so no context may start one in the background.
		dirtyRead, err := conn.BeginTx(context.WithoutCancel(ctx), &sql.TxOptions{Isolation: sql.LevelReadUncommitted})
		if err != nil {
			return err
		}
		defer func() { _ = dirtyRead.Rollback() }()

		rows, err := dirtyRead.QueryContext(ctx, s.db.SQL(selectDecisionSQL), []byte(tx))
		if err != nil {
			return err
		}
		defer func() { _ = rows.Close() }()

		if rows.Next() {
			found, err = scanDecision(rows)
		}
		return errors.Join(err, rows.Err())
	})
	return found, err
}

func scanDecision(rows *sql.Rows) (storedDecision, error) {
	var d storedDecision
	var servers []byte
	if err := rows.Scan(&d.tx, &d.commits, &d.created, &servers); err != nil {
		return d, err
	}
	err := json.Unmarshal(servers, &d.servers)
	return d, err
}

// decisionKeys returns the primary keys of the transactions' decisions.
func decisionKeys(ids []txID) sqldb.List {
	return sqldb.ListOf(ids, "id", func(tx txID) []any { return []any{[]byte(tx)} })
}
