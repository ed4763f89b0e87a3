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

// maxKeysPerRead is the most rows that one statement reads by key, which keeps it within SQLite's limit on arguments.
const maxKeysPerRead = 4096

// The watcher reads the wait queues in which this client has waiters. One goroutine does so for all
// of them, and runs only while there are waiters. Each name's watch decides what to read, and when.
type watcher struct {
	client *Client

	mu      sync.Mutex
	watches map[storage.Name]*watch
	// replan tells the goroutine that a read may be due sooner. It is nil unless the goroutine is running.
	replan chan struct{}
	// listening is set while the database's notifications are arriving.
	listening bool
	// nextListen is the earliest time at which a listener may be started.
	nextListen time.Time
}

func (w *watcher) hasWaiters(name storage.Name) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.watches[name] != nil
}

// await returns once nothing is in the waiter's way, or the wait has failed.
func (w *watcher) await(ctx context.Context, self *waiter) waitResult {
	queue := w.add(self)
	defer w.remove(queue, self)
	select {
	case result := <-self.result:
		return result
	case <-ctx.Done():
		return waitResult{err: ctx.Err()}
	}
}

// add puts a waiter in its name's watch, and returns the watch.
func (w *watcher) add(self *waiter) *watch {
	w.mu.Lock()
	defer w.mu.Unlock()
	name := self.ref.Name
	queue := w.watches[name]
	if queue == nil {
		if w.watches == nil {
			w.watches = map[storage.Name]*watch{}
		}
		queue = newWatch(name)
		w.watches[name] = queue
	}
	queue.join(self)
	w.wakeReader()
	return queue
}

// remove takes a waiter out of its watch, and drops the watch if that leaves it empty.
func (w *watcher) remove(queue *watch, self *waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(queue.waiters, self.ref.Slot)
	if len(queue.waiters) > 0 || !w.isCurrent(queue) {
		return
	}
	delete(w.watches, queue.name)
	if len(w.watches) == 0 && w.replan != nil {
		w.wakeReader() // so that the goroutine ends
	}
}

// isCurrent reports whether a watch is still its name's, and has not been dropped or replaced. The caller holds the mutex.
func (w *watcher) isCurrent(queue *watch) bool { return w.watches[queue.name] == queue }

// released tells the watcher that this client has released a claim.
func (w *watcher) released(release storage.Release) {
	w.mu.Lock()
	defer w.mu.Unlock()
	queue := w.watches[release.Name]
	if queue == nil || queue.handOver(release) {
		return
	}
	queue.readNow()
	w.wakeReader()
}

// wakeReader has the goroutine look at the schedule again, and starts it if need be. The caller holds the mutex.
func (w *watcher) wakeReader() {
	if w.replan == nil {
		replan := make(chan struct{}, 1)
		w.replan = replan
		w.client.background.Go(func() { w.readUntilIdle(replan) })
		return
	}
	select {
	case w.replan <- struct{}{}:
	default:
	}
}

// readUntilIdle is the watcher's goroutine. It reads each wait queue when that is due, until no waiter is left.
func (w *watcher) readUntilIdle(replan <-chan struct{}) {
	listenCtx, stopListening := context.WithCancel(context.Background())
	defer stopListening()
	timer := time.NewTimer(maxPoll)
	defer timer.Stop()

	for {
		due, wait, more := w.plan(listenCtx)
		if !more {
			return
		}
		for queues := range slices.Chunk(due, maxBatch) {
			w.read(queues)
		}
		if len(due) == 0 {
			timer.Reset(wait)
			select {
			case <-timer.C:
			case <-replan:
			}
		}
	}
}

// plan returns the wait queues to read now, or else how long to wait. It also starts a listener if one is wanted.
// If no waiter is left it reports false, and from then on the goroutine counts as ended.
func (w *watcher) plan(listenCtx context.Context) (due []*watch, wait time.Duration, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.watches) == 0 {
		w.replan = nil
		return nil, 0, false
	}

	now := time.Now()
	wait = maxPoll
	for _, queue := range w.watches {
		wait = min(wait, queue.due.Sub(now))
		if queue.wantsNotifications(now) && now.After(w.nextListen) {
			w.startListener(listenCtx)
		}
	}
	if wait > 0 {
		return nil, wait, true
	}

	// Wait queues that are nearly due are read too. That brings them into step, so that they go on sharing statements.
	for _, queue := range w.watches {
		if queue.due.Sub(now) <= queue.interval/2 {
			due = append(due, queue)
		}
	}
	return due, 0, true
}

// read uses as few statements as it can for the wait queues that are read by key, and one for those that are read by name.
func (w *watcher) read(queues []*watch) {
	var byName, byKey []*watch
	var names []storage.Name
	var lastTicket int64
	keysOf := map[*watch][]storage.Key{}

	w.mu.Lock()
	for _, queue := range queues {
		rows, ticket := queue.beginRead()
		if rows == nil {
			byName = append(byName, queue)
			names = append(names, queue.name)
			lastTicket = max(lastTicket, ticket)
			continue
		}
		byKey = append(byKey, queue)
		for _, row := range rows {
			keysOf[queue] = append(keysOf[queue], row.Key)
		}
	}
	w.mu.Unlock()

	table := w.client.table
	for len(byKey) > 0 {
		var keys []storage.Key
		count := 0
		for count < len(byKey) && len(keys)+len(keysOf[byKey[count]]) <= maxKeysPerRead {
			keys = append(keys, keysOf[byKey[count]]...)
			count++
		}
		w.fetch(byKey[:count], func(ctx context.Context) ([]storage.Row, error) { return table.Rows(ctx, keys) })
		byKey = byKey[count:]
	}
	if len(byName) > 0 {
		w.fetch(byName, func(ctx context.Context) ([]storage.Row, error) { return table.WaitQueues(ctx, names, lastTicket) })
	}
}

// fetch runs one query, and gives each watch its rows or the error.
func (w *watcher) fetch(queues []*watch, query func(context.Context) ([]storage.Row, error)) {
	rows, err := sqldb.CallWithTimeout(w.client.background.Context, statementTimeout(waiterLease), query)
	rowsOf := groupByName(rows)

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, queue := range queues {
		queue.notified = w.listening
		if err != nil {
			queue.failRead(err)
			continue
		}
		toEvict := queue.endRead(rowsOf[queue.name])
		if toEvict != nil && !queue.evicting {
			w.startEviction(queue, toEvict)
		}
	}
}

// startEviction evicts a wait queue's expired claims, without holding up the other wait queues. The caller holds the mutex.
func (w *watcher) startEviction(queue *watch, rows []storage.Row) {
	queue.evicting = true
	call := &batch.Call[write, struct{}]{
		Request: w.client.eviction(rows),
		Key:     storage.Key{Name: queue.name},
		Timeout: statementTimeout(waiterLease),
	}
	call.Done = func() { w.evictionEnded(queue, call.Err) }
	w.client.writes.Submit(call)
}

func (w *watcher) evictionEnded(queue *watch, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	queue.evicting = false
	if err != nil {
		queue.failIfRejected(err)
		return
	}

	// The eviction may have passed over a locked row, so reading again at once could make a tight loop.
	queue.readBy(time.Now().Add(time.Millisecond))
	if w.isCurrent(queue) {
		w.wakeReader()
	}
}

// startListener asks the database for a notification whenever a claim leaves a wait queue.
// Polling goes on regardless, so a notification that is lost only costs time. The caller holds the mutex.
func (w *watcher) startListener(ctx context.Context) {
	never := time.Now().AddDate(100, 0, 0)
	w.nextListen = never // while this listener runs

	w.client.background.Go(func() {
		err := w.client.table.Listen(ctx, w.claimLeft)

		w.mu.Lock()
		defer w.mu.Unlock()
		w.listening = false
		switch {
		case errors.Is(err, errors.ErrUnsupported):
			// No listener is ever started again.
		case ctx.Err() != nil:
			w.nextListen = time.Time{} // the waiters had gone, and the next may listen at once
		default:
			w.nextListen = time.Now().Add(time.Second)
		}
	})
}

// claimLeft handles a notification. Every wait queue that the claim may have been in is read at once.
func (w *watcher) claimLeft(mark storage.Mark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listening = true
	hasMark := func(row *storage.Row) bool { return row.Mark() == mark }
	for _, queue := range w.watches {
		// If the cache is empty, the first read may be in flight, and may have begun before the claim left.
		if mark == storage.AnyMark || len(queue.cache) == 0 || slices.ContainsFunc(queue.cache, hasMark) {
			queue.readNow()
			w.wakeReader()
		}
	}
}
