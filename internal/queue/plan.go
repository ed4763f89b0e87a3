package queue

import "slices"

// An appetite is what a worker can take in one turn.
type appetite struct {
	rows  int
	bytes int64
	// empty is set if it holds nothing, and so may take one row of any size.
	empty bool
	// perKey is the most rows of one key that it may hold, where keys have no order. held counts those that it does.
	perKey int
	held   map[string]int
	// hanging is the room for keys that are known to hang.
	hanging hangingShare
	// suspect says how a row that was in a crash may run now, if it may.
	suspect func() (Solo, bool)
}

// A plan is what a turn does with the rows that are due.
type plan struct {
	take, park, unpark, postpone []Row
	// stalled is set if a suspect has to wait for the worker's other rows.
	stalled bool
}

// choose goes through the rows that are due, in the order in which they are to be served. heads has
// the first row of each key, and is nil where keys have no order. It does no I/O, and takes what it chooses off a.
func choose(due []Row, heads map[string]int64, a *appetite) (p plan) {
	mine := map[string]int{}
	postponed := map[string]bool{}
	for _, r := range due {
		excluded := a.hanging.excludes(r)
		switch {
		case excluded && !postponed[r.Key] && a.held[r.Key]+mine[r.Key] == 0:
			// The key's other rows can be parked, since the end of this one will bring a turn to them.
			postponed[r.Key] = true
			p.postpone = append(p.postpone, r)
		case excluded,
			r.Key != "" && heads != nil && heads[r.Key] != r.Seq,
			r.Key != "" && heads == nil && a.held[r.Key]+mine[r.Key] >= a.perKey:
			if r.State != Parked {
				p.park = append(p.park, r)
			}
		case p.admit(r, a):
			mine[r.Key]++
			a.hanging.charge(r)
		case r.State == Parked:
			p.unpark = append(p.unpark, r)
		}
	}
	return p
}

// admit takes r if it fits. Once one does not, no later one does, so that none is passed over for ever.
func (p *plan) admit(r Row, a *appetite) bool {
	if a.rows <= 0 || r.Size > a.bytes && !a.empty {
		a.rows = 0
		return false
	}
	if r.Crashes > 0 && a.suspect != nil {
		solo, may := Together, false
		if len(p.take) == 0 {
			solo, may = a.suspect()
		}
		if a.rows, p.stalled = 0, !may; !may {
			return false
		}
		r.Solo = max(r.Solo, solo)
	}
	a.rows, a.bytes, a.empty = a.rows-1, a.bytes-r.Size, false
	p.take = append(p.take, r)
	return true
}

// mayShare reports whether a row can be in one call with others.
func mayShare(r Row) bool { return r.Solo == Together && r.Crashes == 0 }

// extend takes the rows that follow head in its key, as far as they are due and fit into one call with it.
func (p *plan) extend(head Row, followers []Row, a *appetite) {
	size := head.Size
	for _, r := range followers {
		if size += r.Size; r.State != Ready && r.State != Parked || r.Due > r.Now || !mayShare(r) || size > callBytes || !p.admit(r, a) {
			break
		}
		p.park = slices.DeleteFunc(p.park, func(parked Row) bool { return parked.Seq == r.Seq })
	}
}

// callBytes bounds the rows of one call, unless it has only one.
const callBytes = 4 << 20

// pack puts jobs into calls of up to size. A key's jobs, which come in order, all go into one.
func pack(jobs []*Job, size int) (calls [][]*Job) {
	var runs [][]*Job
	index := map[string]int{}
	for _, j := range jobs {
		if i, seen := index[j.Key]; seen && j.Key != "" && size > 1 {
			runs[i] = append(runs[i], j)
		} else {
			index[j.Key], runs = len(runs), append(runs, []*Job{j})
		}
	}
	open, bytes := -1, int64(0)
	for _, run := range runs {
		var more int64
		for _, j := range run {
			more += j.Size
		}
		switch {
		case !mayShare(run[0].Row):
			calls = append(calls, run)
		case open < 0 || len(calls[open])+len(run) > size || bytes+more > callBytes:
			open, bytes, calls = len(calls), more, append(calls, run)
		default:
			calls[open], bytes = append(calls[open], run...), bytes+more
		}
	}
	return calls
}
