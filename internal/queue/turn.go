package queue

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/dblock/dblock/internal/sqldb"
)

// A request is what a worker asks of one turn. Nothing changes it, since a turn may be left behind while it runs.
type request struct {
	Policy
	holder  int64
	results []result
	// gone are holders whose rows are to be freed.
	gone []int64
	// known is set after a turn that failed, which may have taken rows all the same. It has the claims that the worker knows of, by seq.
	known map[int64]int64
	// scan is how many due rows to read, and callSize the most in one call. retrySize is that for rows that keep failing.
	scan, callSize, retrySize int
	appetite                  appetite
}

// A reply is what a turn has done.
type reply struct {
	settled []settlement
	// waiting are the results whose rows are locked. unsure is set if a row that it should have freed is too.
	waiting []result
	unsure  bool

	jobs    []*Job
	parked  int
	stalled bool
	// more is set if it stopped short of rows that are due.
	more bool
}

// putOff leaves a result for a later turn.
func (r *reply) putOff(res result) {
	if r.unsure = r.unsure || res.stray; !res.stray {
		r.waiting = append(r.waiting, res)
	}
}

// A settlement is a result that has been dealt with. It has no change if the row was no longer its own.
type settlement struct {
	result
	change *change
}

func (t Tx) serve(req request) (r reply, err error) {
	results, err := t.strays(req, &r)
	if err != nil {
		return r, err
	}
	a := req.appetite
	var next []Row
	if !t.e.Ordered {
		if results, next, err = t.parkedBehind(results, a, &r); err != nil {
			return r, err
		}
	}
	freed, err := t.settle(req, results, &r)
	if err != nil {
		return r, err
	}
	var due []Row
	if req.scan > 0 {
		if due, err = t.due(req.scan); err != nil {
			return r, err
		}
	}
	r.more = req.scan > 0 && len(due) == req.scan
	var heads map[string]int64
	if due = append(due, next...); t.e.Ordered {
		if due, heads, err = t.lineUp(due, freed); err != nil {
			return r, err
		}
	}
	p := choose(due, heads, &a)
	if req.callSize > 1 {
		if err := t.extend(&p, req, &a); err != nil {
			return r, err
		}
	}
	if err := t.update(seqsOf(p.park), `state = 2`); err != nil {
		return r, err
	}
	if err := t.unpark(p.unpark); err != nil {
		return r, err
	}
	if err := t.postpone(p.postpone, a.hanging.postponement); err != nil {
		return r, err
	}
	r.parked, r.stalled = len(p.park)+len(p.postpone), p.stalled
	r.more = r.more && (r.parked > 0 || a.rows > 0) || len(p.take) > 0 && (p.stalled || p.take[0].Crashes > 0) || len(p.take) == sqldb.MostIDs
	r.jobs, err = t.take(p.take, req.holder)
	return r, err
}

func (t Tx) unpark(rows []Row) error {
	if t.e.Ordered {
		return t.update(seqsOf(rows), `state = 0`)
	}
	return t.update(seqsOf(rows), `state = 0, due = {time}`) // so that keys take turns
}

// settle records results, and returns the keys that have lost their first rows.
func (t Tx) settle(req request, results []result, r *reply) (freed map[string]bool, err error) {
	freed = map[string]bool{}
	done := func(res result, c *change) {
		r.settled = append(r.settled, settlement{res, c})
		if key := res.job.Key; key != "" && c != nil && c.state == Done {
			freed[key] = true
		}
	}
	// A plain success needs no look at its row: nobody else can have locked it, and it is right to delete whatever came between.
	var plain, rest sqldb.IDs
	var checked []result
	for _, res := range results {
		switch {
		case res.Ending == Released:
			done(res, nil)
		case res.Ending == Succeeded && !t.e.Shared && req.known == nil && res.job.Holder == req.holder:
			plain = append(plain, res.job.Seq)
			done(res, &change{state: Done})
		default:
			rest, checked = append(rest, res.job.Seq), append(checked, res)
		}
	}
	if err := t.delete(plain, ` AND holder = ?`, req.holder); err != nil {
		return nil, err
	}

	rows, locked, err := t.claim(rest)
	if err != nil {
		return nil, err
	}
	luck, writes := rand.Float64(), map[change]sqldb.IDs{}
	for _, res := range checked {
		switch row, found := rows[res.job.Seq]; {
		case locked[res.job.Seq]:
			r.putOff(res)
		case found && row.Holder == res.job.Holder && row.Claims == res.job.Claims:
			c := req.settle(row, res.Outcome, luck)
			writes[c] = append(writes[c], row.Seq)
			if done(res, &c); res.stray && c.state == Dead {
				if _, err := t.Row(t.e.DB.SQL(`SELECT id FROM `+t.e.Work+` WHERE seq = ?`), []any{row.Seq}, &res.job.ID); err != nil {
					return nil, err
				}
			}
		default:
			done(res, nil)
		}
	}
	for c, seqs := range writes {
		if err := t.write(c, seqs); err != nil {
			return nil, err
		}
	}
	return freed, nil
}

// strays returns the request's results, and one for each running row that nobody is working on.
func (t Tx) strays(req request, r *reply) ([]result, error) {
	if req.gone == nil && req.known == nil {
		return req.results, nil
	}
	reported := map[[2]int64]bool{}
	for _, res := range req.results {
		reported[[2]int64{res.job.Seq, res.job.Claims}] = true
	}
	rows, err := t.running(func(row Row) bool {
		if row.Holder == req.holder {
			return req.known != nil && req.known[row.Seq] != row.Claims
		}
		return slices.Contains(req.gone, row.Holder) && !reported[[2]int64{row.Seq, row.Claims}]
	})
	results := slices.Clone(req.results)
	for _, row := range rows {
		if len(results) == sqldb.MostIDs {
			r.unsure = true
			break
		}
		res := result{job: &Job{Row: row}, Outcome: Outcome{Ending: Crashed}, stray: true}
		if row.Holder == req.holder {
			res.Ending = Stopped
		}
		results = append(results, res)
	}
	return results, err
}

// parkedBehind is for keys that have no order. It returns the parked rows that may run once these results are
// recorded. A key that has parked rows must always have a running or a ready one too, whose end brings a
// turn here. So if all of those are locked, it puts the key's results off, and returns only the others.
func (t Tx) parkedBehind(results []result, a appetite, r *reply) (rest []result, next []Row, err error) {
	keys := map[string]bool{}
	for _, res := range results {
		if res.job.Key != "" {
			keys[res.job.Key] = true
		}
	}
	heads, err := t.heads(keys)
	if err != nil {
		return nil, nil, err
	}
	locked := map[string]bool{}
	for key := range heads {
		rows, err := t.followers(key, 0, max(a.perKey-a.held[key], 1))
		if err != nil {
			return nil, nil, err
		}
		next, locked[key] = append(next, rows...), len(rows) == 0
	}
	for _, res := range results {
		if locked[res.job.Key] {
			r.putOff(res)
		} else {
			rest = append(rest, res)
		}
	}
	return rest, next, nil
}

// lineUp is for keys that have an order. It adds the parked rows that may now run to those that are due, and returns each key's first row.
func (t Tx) lineUp(due []Row, freed map[string]bool) (_ []Row, heads map[string]int64, err error) {
	if len(freed) > 0 { // where keys are many, it is usual for nothing to be parked
		if parked, err := t.rows("due", `queue = ? AND state = 2 ORDER BY due DESC LIMIT 1`, t.queue); err != nil {
			return nil, nil, err
		} else if len(parked) == 0 {
			freed = nil
		}
	}
	keys, scanned := map[string]bool{}, map[int64]bool{}
	for key := range freed {
		keys[key] = true
	}
	for _, r := range due {
		if scanned[r.Seq] = true; r.Key != "" {
			keys[r.Key] = true
		}
	}
	if heads, err = t.heads(keys); err != nil {
		return nil, nil, err
	}
	var unread sqldb.IDs
	for key := range freed {
		if head, exists := heads[key]; exists && !scanned[head] {
			unread = append(unread, head)
		}
	}
	next, err := t.read(unread)
	due = append(due, slices.DeleteFunc(next, func(r Row) bool { return r.State != Parked })...)
	slices.SortFunc(due, func(a, b Row) int { return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Seq, b.Seq)) })
	return due, heads, err
}

// mostRuns is how many keys one turn takes several rows of, since each takes a statement.
const mostRuns = 16

// extend fills the room that is left with further rows of the keys that seem to have a backlog.
func (t Tx) extend(p *plan, req request, a *appetite) error {
	backlog := map[string]bool{}
	for _, r := range p.park {
		backlog[r.Key] = true
	}
	heads := slices.DeleteFunc(slices.Clone(p.take), func(r Row) bool {
		goesSingly := !mayShare(r) || r.keepsFailing() && req.retrySize == 1
		return goesSingly || !backlog[r.Key] && r.State != Parked
	})
	heads = heads[:min(len(heads), mostRuns)]
	for i, head := range heads {
		if a.rows <= 0 {
			break
		}
		callSize := req.callSize
		if head.keepsFailing() {
			callSize = req.retrySize
		}
		followers, err := t.followers(head.Key, head.Seq, min(callSize-1, max(a.rows/(len(heads)-i), 1)))
		if err != nil {
			return err
		}
		p.extend(head, followers, a)
	}
	return nil
}
