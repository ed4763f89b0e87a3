package queue

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/gcra"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// A request is what a worker asks of one exchange. Nothing changes it, since an exchange that has timed out may still be running.
type request struct {
	madeAt time.Time
	policy Policy
	rate   gcra.Limit
	holder int64
	// results are to be recorded.
	results []result
	// goneHolders have lost their leases, so their rows are to be recovered.
	goneHolders []int64
	// knownClaims is nil unless the worker's claims are in doubt. It then has the claims that the worker knows of, by seq.
	knownClaims map[int64]int64

	// scanRows is how many due rows to read, and limits say how many of them to claim.
	scanRows int
	limits   fetchLimits
	floors   queueFloors
	// callSize is the most jobs in one call, and retrySize the most of those that keep failing.
	callSize  int
	retrySize int
	// overdueTrial, if it is set, is a job that has run alone for too long. Its row is to be marked as being on an ordinary trial.
	overdueTrial *Job
}

// lockMode lets exchanges run side by side, except those that deal with the remains of a crash or of a lost reply.
// Such an exchange must come after any transaction whose outcome is in doubt, and it may write rows that are another worker's.
// Workers that have a rate also go one at a time, since they share a bucket.
func (r request) lockMode() store.LockMode {
	ofEarlierLease := slices.ContainsFunc(r.results, func(ended result) bool { return ended.job.Holder != r.holder })
	hasRemains := len(r.goneHolders) > 0 || r.knownClaims != nil || ofEarlierLease
	if hasRemains || r.hasRate() {
		return store.Exclusive
	}
	return store.Shared
}

// A reply is what an exchange has done.
type reply struct {
	recorded []recorded
	// deferred are the results that are left for a later exchange, because their rows are locked.
	deferred []result
	// orphansLeft is set if some orphaned rows are left for a later exchange.
	orphansLeft bool
	// trialRelaxed is set once the overdue trial's row is no longer marked as running alone.
	trialRelaxed bool

	jobs []*Job
	scan scanSummary
	// throttledFor is how long the rate leaves nothing to claim.
	throttledFor time.Duration
	// front and heads are what the queue's floors are to learn.
	front front
	heads map[string]store.Head
}

// A scanSummary is what an exchange has learned from the rows that were due.
type scanSummary struct {
	// setAside counts the rows that were parked or postponed, if the next scan is to reach further past such rows.
	setAside int
	// keysAreScarce is set if more rows were set aside than claimed.
	keysAreScarce bool
	wait          suspectWait
	// moreDue is set if the exchange has stopped short of rows that are due.
	moreDue bool
}

// An exchange is a worker's one kind of queue transaction. It records the results of finished jobs, and claims more rows.
type exchange struct {
	tx     store.ReadWriter
	tables store.Tables
	request
	reply reply
}

func runExchange(tx store.ReadWriter, tables store.Tables, req request) (reply, error) {
	e := &exchange{tx: tx, tables: tables, request: req}
	results, err := e.withOrphans(req.results)
	if err != nil {
		return reply{}, err
	}
	var unblocked []store.Row
	if !tables.Ordered {
		results, unblocked, err = e.parkedBehind(results)
		if err != nil {
			return reply{}, err
		}
	}
	if err := e.record(results); err != nil {
		return reply{}, err
	}
	if err := e.relaxTrial(); err != nil {
		return reply{}, err
	}
	if err := e.claim(unblocked); err != nil {
		return reply{}, err
	}
	return e.reply, nil
}

// withOrphans adds a result for each orphan, which is a running row that nobody is working on.
// Either its holder has gone, or this worker claimed it in an exchange whose reply was lost.
func (e *exchange) withOrphans(results []result) ([]result, error) {
	if len(e.goneHolders) == 0 && e.knownClaims == nil {
		return results, nil
	}
	running, err := e.tx.Running()
	if err != nil {
		return nil, err
	}

	// The holder that has gone may be this worker under its last lease, and a real result is better than a crash.
	type claimOfRow struct{ seq, claims int64 }
	hasResult := map[claimOfRow]bool{}
	for _, r := range results {
		hasResult[claimOfRow{r.job.Seq, r.job.Claims}] = true
	}

	// If there are too many for one exchange, the last go first. A key's running rows then
	// stay its first rows, so that no two workers ever hold rows of one ordered key.
	slices.SortFunc(running, func(a, b store.Row) int { return cmp.Compare(b.Seq, a.Seq) })

	results = slices.Clone(results)
	for _, row := range running {
		orphan := result{job: &Job{Claimed: store.Claimed{Row: row}}, orphaned: true}
		switch {
		case row.Holder == e.holder && e.knownClaims != nil && e.knownClaims[row.Seq] != row.Claims:
			orphan.ending = interrupted
		case row.Holder == e.holder:
			continue
		case slices.Contains(e.goneHolders, row.Holder) && !hasResult[claimOfRow{row.Seq, row.Claims}]:
			orphan.ending = crashed
		default:
			continue
		}
		if len(results) == sqldb.MaxIDs {
			e.reply.orphansLeft = true
			break
		}
		results = append(results, orphan)
	}
	return results, nil
}

// putOff leaves a result for a later exchange. That exchange finds an orphan again by itself.
func (e *exchange) putOff(r result) {
	if r.orphaned {
		e.reply.orphansLeft = true
		return
	}
	e.reply.deferred = append(e.reply.deferred, r)
	if r.job.Solo == store.Alone { // its row still says that nothing runs beside it
		e.limits.rows = 0
	}
}

// record writes results to their rows.
func (e *exchange) record(results []result) error {
	var plainSuccesses sqldb.IDs
	var others []result
	for _, r := range results {
		switch {
		case r.ending == recordedByHandler:
			e.reply.recorded = append(e.reply.recorded, recorded{result: r})
		case e.isPlainSuccess(r):
			plainSuccesses = append(plainSuccesses, r.job.Seq)
			e.reply.recorded = append(e.reply.recorded, recorded{result: r, change: &store.Change{Action: store.Finish}})
		default:
			others = append(others, r)
		}
	}
	if err := e.tx.DeleteHeld(plainSuccesses, e.holder); err != nil {
		return err
	}
	return e.recordIfStillHeld(others)
}

// isPlainSuccess reports whether a result's row can be deleted without being read. Since the handler has succeeded, nothing
// that came between matters. Nor can the application have the row locked: a job that has called Complete never counts
// as succeeded, and inserts lock existing rows only in a table that has a unique key.
// Another exchange may have it locked for a moment. The deletion then waits, and [safeToPark] relies on that.
func (e *exchange) isPlainSuccess(r result) bool {
	stillHeld := e.knownClaims == nil && r.job.Holder == e.holder
	return r.ending == succeeded && stillHeld && !e.tables.UniqueKey
}

// recordIfStillHeld locks the results' rows, and changes those that still have their jobs' claims.
// A result that comes after its row has been recovered therefore changes nothing.
func (e *exchange) recordIfStillHeld(results []result) error {
	seqs := make(sqldb.IDs, len(results))
	for i, r := range results {
		seqs[i] = r.job.Seq
	}
	rows, busy, err := e.tx.TryLock(seqs)
	if err != nil {
		return err
	}

	// All rows get the same jitter, so that those which have failed alike share a statement.
	random := rand.Float64()
	changes := map[store.Change]sqldb.IDs{}
	for _, r := range results {
		if busy[r.job.Seq] {
			e.putOff(r)
			continue
		}
		row, exists := rows[r.job.Seq]
		if !exists || row.Claim != r.job.Claim {
			e.reply.recorded = append(e.reply.recorded, recorded{result: r})
			continue
		}

		change := e.policy.decide(row, r, random)
		changes[change] = append(changes[change], row.Seq)
		e.reply.recorded = append(e.reply.recorded, recorded{result: r, change: &change})
		if r.orphaned && change.Action == store.GiveUp { // the log names a dead letter, and an orphan has no body yet
			r.job.ID, err = e.tx.ID(row.Seq)
			if err != nil {
				return err
			}
		}
	}

	for change, seqs := range changes {
		if err := e.tx.Record(seqs, change); err != nil {
			return err
		}
	}
	return nil
}

// relaxTrial lets other rows run beside an overdue last trial. Before they do, the row must stop saying that it runs alone.
func (e *exchange) relaxTrial() error {
	job := e.overdueTrial
	if job == nil {
		return nil
	}
	seqs := sqldb.IDs{job.Seq}
	rows, busy, err := e.tx.TryLock(seqs)
	if err != nil || busy[job.Seq] {
		return err
	}
	e.reply.trialRelaxed = true
	if rows[job.Seq].Claim != job.Claim {
		return nil
	}
	return e.tx.SetSolo(seqs, store.OnTrial)
}

// recordedAs returns the rows whose attempts this exchange has ended with an action.
func (e *exchange) recordedAs(action store.Action) []store.Row {
	var rows []store.Row
	for _, r := range e.reply.recorded {
		if r.change != nil && r.change.Action == action {
			rows = append(rows, r.job.Row)
		}
	}
	return rows
}

// scan locks the rows that are due, and reports whether there may be more.
func (e *exchange) scan() (due []store.Row, full bool, err error) {
	e.reply.front = e.floors.front.including(e.recordedAs(store.Release))
	if e.scanRows == 0 {
		return nil, false, nil
	}

	scan := store.Scan{Limit: e.scanRows, Floor: e.reply.front.floor(e.madeAt), SkipCrashed: e.limits.suspects.trialUnderWay}
	due, err = e.tx.Due(scan)
	full = len(due) == e.scanRows
	if !scan.SkipCrashed { // otherwise the front may be a suspect that the scan has left out
		e.reply.front = e.reply.front.afterScan(due, full, e.madeAt)
	}
	return due, full, err
}

// claim reads the rows that are due, plans what to do with them and with the unblocked ones, and does it.
func (e *exchange) claim(unblocked []store.Row) error {
	due, scanWasFull, err := e.scan()
	if err != nil {
		return err
	}

	due = append(due, unblocked...)
	var heads map[string]store.Head
	if e.tables.Ordered {
		due, heads, err = withNewHeads(e.tx, e.floors, due, e.recordedAs(store.Finish))
		if err != nil {
			return err
		}
		e.reply.heads = heads
	}

	p := makePlan(due, heads, e.limits)
	if e.callSize > 1 {
		if err := e.fillCalls(&p); err != nil {
			return err
		}
	}
	e.reply.scan = e.summarize(p, scanWasFull)
	if e.tables.Ordered {
		e.reply.front = e.reply.front.including(p.unpark)
		p.park, err = safeToPark(e.tx, p.park, due, heads)
		if err != nil {
			return err
		}
	}
	if e.scanRows == sqldb.MaxIDs && len(p.claim)+len(p.park)+len(p.postpone) == 0 {
		e.reply.scan.moreDue = false // no scan can be longer, so another would find the same rows
	}
	return e.carryOut(p)
}

func (e *exchange) summarize(p plan, scanWasFull bool) scanSummary {
	setAside := len(p.park) + len(p.postpone)
	summary := scanSummary{keysAreScarce: setAside > len(p.claim), wait: p.wait}

	// Ordered keys are served oldest first, so a worker that is full gains nothing by a search for others.
	if p.room.rows > 0 || !e.tables.Ordered {
		summary.setAside = setAside
	}
	scanTooShort := scanWasFull && (summary.setAside > 0 || p.room.rows > 0)
	statementFull := len(p.claim) == sqldb.MaxIDs
	summary.moreDue = scanTooShort || statementFull
	return summary
}

// fillCalls fills the room that is left with further rows of the keys that have a backlog. It shares that room among the keys.
func (e *exchange) fillCalls(p *plan) error {
	heads := p.headsWithBacklog(e.retrySize)
	for i, head := range heads {
		if p.room.rows <= 0 {
			break
		}
		callSize := e.callSize
		if keepsFailing(head) && head.Solo != store.OnTrial {
			callSize = e.retrySize
		}
		fairShare := max(p.room.rows/(len(heads)-i), 1)
		followers, err := e.tx.Backlog(head.Key, head.Seq, min(callSize-1, fairShare))
		if err != nil {
			return err
		}
		p.claimFollowers(head, followers)
	}
	return nil
}

func (e *exchange) carryOut(p plan) error {
	if err := e.tx.Park(store.Seqs(p.park)); err != nil {
		return err
	}
	if err := e.tx.Unpark(store.Seqs(p.unpark)); err != nil {
		return err
	}
	if err := e.tx.Postpone(store.Seqs(p.postpone), retry.Jittered(e.limits.hanging.postponement)); err != nil {
		return err
	}
	for _, solo := range []store.Solo{store.OnTrial, store.Alone} {
		if err := e.tx.SetSolo(p.claimedAs(solo), solo); err != nil {
			return err
		}
	}
	claimed, err := e.tx.Claim(p.claim, e.holder)
	if err != nil {
		return err
	}
	for _, row := range claimed {
		e.reply.jobs = append(e.reply.jobs, &Job{Claimed: row})
	}
	return nil
}
