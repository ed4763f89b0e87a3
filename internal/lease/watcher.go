package lease

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// The watcher reads the lines in which this client's waiters stand. One
// goroutine does it for all of them, and runs only while there are any.
type watcher struct {
	client *Client

	mu      sync.Mutex
	watches map[storage.Name]*watch
	nudge   chan struct{} // nil unless the goroutine is running
	// listenAfter is the earliest that a listener may next be started.
	listenAfter time.Time
	listening   bool
}

func (w *watcher) watching(name storage.Name) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.watches[name] != nil
}

// await returns once nobody is in the waiter's way.
func (w *watcher) await(ctx context.Context, me *waiter) verdict {
	name := me.ref.Name
	w.mu.Lock()
	line := w.watches[name]
	if line == nil {
		if w.watches == nil {
			w.watches = map[storage.Name]*watch{}
		}
		line = newWatch(name)
		w.watches[name] = line
	}
	line.join(me)
	w.rouse()
	w.mu.Unlock()

	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if delete(line.waiters, me.ref.Slot); len(line.waiters) == 0 && w.watches[name] == line {
			delete(w.watches, name)
			if len(w.watches) == 0 && w.nudge != nil {
				w.rouse()
			}
		}
	}()
	select {
	case v := <-me.verdict:
		return v
	case <-ctx.Done():
		return verdict{err: ctx.Err()}
	}
}

// left notes that this client has released a claim.
func (w *watcher) left(r storage.Release) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if line := w.watches[r.Name]; line != nil && !line.handOver(r) {
		line.hurry()
		w.rouse()
	}
}

// wake has the lines read at once that a claim may have left.
func (w *watcher) wake(left storage.Mark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listening = true
	hasMark := func(row *storage.Row) bool { return row.Mark() == left }
	for _, line := range w.watches {
		// A line's first read may be under way, and may have begun before the claim left.
		if left == storage.AnyMark || len(line.known) == 0 || slices.ContainsFunc(line.known, hasMark) {
			line.hurry()
			w.rouse()
		}
	}
}

// rouse has the goroutine look at its schedule again, and starts it if need be.
func (w *watcher) rouse() {
	if w.nudge == nil {
		nudge := make(chan struct{}, 1)
		w.nudge = nudge
		w.client.crew.Go(func() { w.run(nudge) })
		return
	}
	select {
	case w.nudge <- struct{}{}:
	default:
	}
}

func (w *watcher) run(nudge <-chan struct{}) {
	listening, stop := context.WithCancel(context.Background())
	defer stop()
	alarm := time.NewTimer(maxPoll)
	defer alarm.Stop()
	for {
		due, wait, more := w.plan(listening)
		if !more {
			return
		}
		for lines := range slices.Chunk(due, width) {
			w.read(lines)
		}
		if len(due) == 0 {
			alarm.Reset(wait)
			select {
			case <-alarm.C:
			case <-nudge:
			}
		}
	}
}

// plan returns the lines to read now, or else how long to wait. With no waiters left it retires the goroutine.
func (w *watcher) plan(listening context.Context) (due []*watch, wait time.Duration, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.watches) == 0 {
		w.nudge = nil
		return nil, 0, false
	}
	now := time.Now()
	wait = maxPoll
	for _, line := range w.watches {
		wait = min(wait, line.due.Sub(now))
		if line.stuck(now) && now.After(w.listenAfter) {
			w.listen(listening)
		}
	}
	if wait > 0 {
		return nil, wait, true
	}
	// Lines that are nearly due go along, which brings them into step.
	for _, line := range w.watches {
		if line.due.Sub(now) <= line.interval/2 {
			due = append(due, line)
		}
	}
	return due, 0, true
}

// listen asks the database to say when lines move. Polling goes on behind it.
func (w *watcher) listen(ctx context.Context) {
	w.listenAfter = time.Now().AddDate(100, 0, 0)
	w.client.crew.Go(func() {
		err := w.client.table.Listen(ctx, w.wake)
		w.mu.Lock()
		defer w.mu.Unlock()
		switch w.listening = false; {
		case errors.Is(err, errors.ErrUnsupported):
		case ctx.Err() != nil:
			w.listenAfter = time.Time{}
		default:
			w.listenAfter = time.Now().Add(time.Second)
		}
	})
}

// pollWidth is the most lines that one statement polls, which keeps it within SQLite's limit on arguments.
const pollWidth = 64

// read takes one statement for the lines that are read whole, and as few as it can for those that are polled.
func (w *watcher) read(lines []*watch) {
	var whole, polled []*watch
	var names []storage.Name
	var last int64
	keys := map[*watch][]storage.Key{}
	w.mu.Lock()
	for _, line := range lines {
		rows, ticket := line.beginRead()
		if rows == nil {
			whole, names, last = append(whole, line), append(names, line.name), max(last, ticket)
			continue
		}
		polled = append(polled, line)
		for _, r := range rows {
			keys[line] = append(keys[line], r.Key)
		}
	}
	w.mu.Unlock()
	for some := range slices.Chunk(polled, pollWidth) {
		var all []storage.Key
		for _, line := range some {
			all = append(all, keys[line]...)
		}
		w.fetch(some, func(ctx context.Context) ([]storage.Row, error) { return w.client.table.Rows(ctx, all) })
	}
	w.fetch(whole, func(ctx context.Context) ([]storage.Row, error) { return w.client.table.Lines(ctx, names, last) })
}

func (w *watcher) fetch(lines []*watch, query func(context.Context) ([]storage.Row, error)) {
	if len(lines) == 0 {
		return
	}
	rows, err := sqldb.Within(w.client.crew.Context, timeout(waiterLease), query)
	found := byName(rows)

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, line := range lines {
		if line.woken = w.listening; err != nil {
			line.failRead(err)
		} else if rows := line.endRead(found[line.name]); rows != nil && !line.evicting {
			w.evict(line, rows)
		}
	}
}

// evict clears a line's expired claims away, without holding up the other lines.
func (w *watcher) evict(line *watch, rows []storage.Row) {
	line.evicting = true
	call := &batch.Call[func(context.Context) error, struct{}]{
		Request: w.client.eviction(rows), Key: storage.Key{Name: line.name}, Timeout: timeout(waiterLease),
	}
	call.Done = func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		line.evicting = false
		if call.Err != nil {
			line.fail(call.Err)
		} else if line.evicted(); w.watches[line.name] == line {
			w.rouse()
		}
	}
	w.client.singles.Submit(call)
}
