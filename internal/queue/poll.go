package queue

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

const (
	// beat is how often every watched queue is read, in one statement.
	beat = 250 * time.Millisecond
	// BusyPoll is the least time between reads of a queue that has just had work.
	BusyPoll = 10 * time.Millisecond
	// CommitPoll is that for a queue to which a transaction of this process has just written, and is about to commit.
	CommitPoll = time.Millisecond
)

// The poller finds out when there is work. One goroutine does it for all of an engine's watches, and runs only while there are any.
type poller struct {
	engine *Engine

	mu      sync.Mutex
	watches map[int64][]*Watch
	nudge   chan struct{}
	stop    func()
}

// A Watch is told when a queue has rows that are due, or rows whose holders have gone.
type Watch struct {
	poller *poller
	queue  int64
	inflow bool
	notify func(gone []int64)

	// The poller's mutex guards these. Reads come after floor at first, and slow down as since recedes.
	since, next time.Time
	floor       time.Duration
}

// Watch starts one. If inflow is set it is for the queue's rows in Tables.Inflow. notify must not block.
func (e *Engine) Watch(queue int64, inflow bool, notify func(gone []int64)) *Watch {
	p := &e.poller
	w := &Watch{poller: p, queue: queue, inflow: inflow, notify: notify}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.watches) == 0 {
		ctx, cancel := context.WithCancel(context.Background())
		nudge := make(chan struct{}, 1)
		var wg sync.WaitGroup
		wg.Go(func() { p.run(ctx, nudge) })
		p.watches, p.nudge, p.stop = map[int64][]*Watch{}, nudge, func() {
			cancel()
			wg.Wait()
		}
	}
	p.watches[queue] = append(p.watches[queue], w)
	w.expect(BusyPoll)
	return w
}

// Close ends the watch. A notice that is on its way may still arrive.
func (w *Watch) Close() {
	p := w.poller
	p.mu.Lock()
	if p.watches[w.queue] = slices.DeleteFunc(slices.Clone(p.watches[w.queue]), func(other *Watch) bool { return other == w }); len(p.watches[w.queue]) == 0 {
		delete(p.watches, w.queue)
	}
	stop, last := p.stop, len(p.watches) == 0
	p.mu.Unlock()
	if last {
		stop()
	}
}

// Expect has the queue read after floor, and then less and less often.
func (w *Watch) Expect(floor time.Duration) {
	w.poller.mu.Lock()
	defer w.poller.mu.Unlock()
	w.expect(floor)
}

func (w *Watch) expect(floor time.Duration) {
	now := time.Now()
	if w.next.IsZero() || w.next.After(now.Add(floor)) {
		w.since, w.floor, w.next = now, floor, now.Add(floor)
		select {
		case w.poller.nudge <- struct{}{}:
		default:
		}
	} else if floor <= w.interval(now) {
		w.since, w.floor = now, floor
	}
}

func (w *Watch) interval(now time.Time) time.Duration { return max(w.floor, now.Sub(w.since)/8) }

// Expect is Watch.Expect for each of a queue's watches. It reports whether there are any.
func (e *Engine) Expect(queue int64, floor time.Duration) bool {
	p := &e.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.watches[queue] {
		w.expect(floor)
	}
	return len(p.watches[queue]) > 0
}

// Wake tells a queue's watches that it has work, with no read.
func (e *Engine) Wake(queue int64) {
	p := &e.poller
	p.mu.Lock()
	watches := p.watches[queue]
	p.mu.Unlock()
	for _, w := range watches {
		w.notify(nil)
	}
}

func (p *poller) run(ctx context.Context, nudge <-chan struct{}) {
	pacer := p.engine.Host.Pacer()
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	var nextBeat time.Time
	for bell, failing := pacer.Wakeups.Next(), false; ; {
		select {
		case <-ctx.Done():
			return
		case <-nudge:
		case <-alarm.C:
		case <-bell:
			bell, nextBeat = pacer.Wakeups.Next(), time.Time{}
		}
		all := !time.Now().Before(nextBeat)
		if all {
			nextBeat = time.Now().Add(beat)
		}
		if due := p.due(all); len(due) > 0 && (all || !failing) {
			pacer.Underway.Add()
			err := p.read(ctx, due, all)
			pacer.Underway.Done()
			if err != nil && !failing && pacer.Halted(ctx) == nil {
				pacer.Warn("dblock: the database failed, and will be tried again", "name", p.engine.Tables.Name, "error", err)
			}
			failing = err != nil
		}
		alarm.Reset(time.Until(p.soonest(nextBeat)))
	}
}

// due returns the watches to read now, and sets when each is next to be read before a beat.
func (p *poller) due(all bool) (due []*Watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for _, watches := range p.watches {
		for _, w := range watches {
			// Those that are nearly due go along, which brings them into step.
			interval := w.interval(now)
			if !all && (w.next.IsZero() || w.next.Sub(now) > min(interval, BusyPoll)/2) {
				continue
			}
			if due, w.next = append(due, w), now.Add(interval); interval >= beat {
				w.next = time.Time{}
			}
		}
	}
	return due
}

func (p *poller) soonest(t time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, watches := range p.watches {
		for _, w := range watches {
			if !w.next.IsZero() && w.next.Before(t) {
				t = w.next
			}
		}
	}
	return t
}

// A finding is a row of the poll's answer: how long until a queue has work, which is null if it has none, or one of its holders.
type finding struct {
	queue  int64
	holder int64
	wait   sql.NullInt64
}

func (p *poller) query(watches []*Watch, holders bool) (template string, args []any) {
	e := p.engine
	var queues, inflows sqldb.IDs
	for _, w := range watches {
		if w.inflow {
			inflows = append(inflows, w.queue)
		} else {
			queues = append(queues, w.queue)
		}
	}
	part := func(ids sqldb.IDs, sql string) {
		if len(ids) > 0 && template != "" {
			template += ` UNION ALL `
		}
		if len(ids) > 0 {
			template, args = template+sql, append(args, ids)
		}
	}
	part(queues, `SELECT q.id AS queue, 0 AS holder, (SELECT due FROM `+e.By("due")+` WHERE queue = q.id AND state = 0
		ORDER BY queue, state, due LIMIT 1) - {time} AS wait FROM `+e.Queues+` q WHERE q.id {among}`)
	part(inflows, `SELECT q.id AS queue, 0 AS holder, (SELECT 0 FROM `+e.Inflow+` t`+e.DB.UseIndex("by_topic")+` WHERE queue = q.id
		ORDER BY queue, `+e.Seq()+` LIMIT 1) AS wait FROM `+e.Queues+` q WHERE q.id {among}`)
	if holders {
		part(queues, `SELECT DISTINCT queue, holder, 0 FROM `+e.By("due")+` WHERE queue {among} AND state = 1`)
	}
	return template, args
}

func (p *poller) read(ctx context.Context, watches []*Watch, all bool) error {
	e := p.engine
	template, args := p.query(watches, all)
	findings, err := sqldb.Within(ctx, sqldb.Timeout, func(ctx context.Context) ([]finding, error) {
		return sqldb.Query(ctx, e.DB, func(rows *sql.Rows) (f finding, err error) {
			err = rows.Scan(&f.queue, &f.holder, &f.wait)
			return f, err
		}, e.DB.SQL(template), args...)
	})
	if err != nil && !sqldb.IsBadSetup(err) {
		return err
	}
	waits, held, holders := map[int64]sql.NullInt64{}, map[int64][]int64{}, map[int64]bool{}
	for _, f := range findings {
		if f.holder == 0 {
			waits[f.queue] = f.wait
		} else {
			held[f.queue], holders[f.holder] = append(held[f.queue], f.holder), true
		}
	}
	for _, w := range watches {
		// Where a table or the queue is missing, its worker is to find that out for itself.
		switch wait, exists := waits[w.queue]; {
		case !exists && (!w.inflow || err != nil), wait.Valid && wait.Int64 <= 0:
			w.notify(nil)
		case wait.Valid && wait.Int64 < beat.Microseconds():
			p.readBy(w, time.Now().Add(time.Duration(wait.Int64)*time.Microsecond+time.Millisecond))
		}
	}
	if err != nil {
		return err
	}

	// A pool or a row that is blocked must not hold up the next read for long.
	bounded, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	gone, _ := e.Gone(bounded, slices.Collect(maps.Keys(holders))) // the next beat tries again
	for _, w := range watches {
		if ours := slices.DeleteFunc(slices.Clone(held[w.queue]), func(h int64) bool { return !slices.Contains(gone, h) }); len(ours) > 0 {
			w.notify(ours)
		}
	}
	return nil
}

func (p *poller) readBy(w *Watch, t time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.next.IsZero() || t.Before(w.next) {
		w.next = t
	}
}
