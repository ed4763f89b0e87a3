package queue

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// The poller finds out when there is work. One goroutine does that for all of a client's watches, and runs only while there are any.
type poller struct {
	client *Client

	mu sync.Mutex
	// watches are by queue. A slice in it is never changed in place, so it can be read without the mutex.
	watches map[int64][]*Watch
	// rescheduled wakes the goroutine, and stop ends it and waits for it.
	rescheduled chan struct{}
	stop        func()
}

func (p *poller) add(watch *Watch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.watches) == 0 {
		p.start()
	}
	p.watches[watch.queue] = append(p.watches[watch.queue], watch)
	p.expect(watch, BusyPoll)
}

// start starts the goroutine. The caller holds the mutex.
func (p *poller) start() {
	ctx, cancel := context.WithCancel(context.Background())
	rescheduled := make(chan struct{}, 1)
	var wg sync.WaitGroup
	wg.Go(func() { p.run(ctx, rescheduled) })

	p.watches = map[int64][]*Watch{}
	p.rescheduled = rescheduled
	p.stop = func() {
		cancel()
		wg.Wait()
	}
}

func (p *poller) remove(watch *Watch) {
	p.mu.Lock()
	others := slices.DeleteFunc(slices.Clone(p.watches[watch.queue]), func(other *Watch) bool { return other == watch })
	if len(others) > 0 {
		p.watches[watch.queue] = others
	} else {
		delete(p.watches, watch.queue)
	}
	wasLast := len(p.watches) == 0
	stop := p.stop
	p.mu.Unlock()

	if wasLast {
		stop()
	}
}

// expect is [Watch.Expect] for a caller that holds the mutex.
func (p *poller) expect(watch *Watch, interval time.Duration) {
	if !watch.schedule.expect(interval, time.Now()) {
		return
	}
	select {
	case p.rescheduled <- struct{}{}:
	default:
	}
}

// A pollScope says which queues a poll reads.
type pollScope int

const (
	// busyQueues are those whose schedules are due.
	busyQueues pollScope = iota
	// allQueues is the idle poll, which also looks for holders that have gone.
	allQueues
)

func (p *poller) run(ctx context.Context, rescheduled <-chan struct{}) {
	pacer := p.client.Host.Pacer()
	timer := time.NewTimer(0)
	defer timer.Stop()
	wokenUp := pacer.Wakeups.Next()
	var memory pollMemory
	var nextIdlePoll time.Time
	failing := false

	for {
		select {
		case <-ctx.Done():
			return
		case <-rescheduled:
		case <-timer.C:
		case <-wokenUp:
			wokenUp = pacer.Wakeups.Next()
			nextIdlePoll = time.Time{}
			memory.fullPolls.next = time.Time{}
		}

		scope := busyQueues
		if !time.Now().Before(nextIdlePoll) {
			scope = allQueues
			nextIdlePoll = time.Now().Add(idlePoll)
		}
		due := p.takeDue(scope)
		// During an outage only the idle polls are made, and only the first failure is logged.
		if len(due) > 0 && (scope == allQueues || !failing) {
			pacer.Underway.Add()
			err := p.poll(ctx, due, scope, &memory)
			pacer.Underway.Done()
			if err != nil && !failing && pacer.Halted(ctx) == nil {
				pacer.Warn("dblock: the database failed, and will be tried again", "name", p.client.Store.Name, "error", err)
			}
			failing = err != nil
		}
		timer.Reset(time.Until(p.nextRead(nextIdlePoll)))
	}
}

// takeDue returns the watches to read now, and advances their schedules.
func (p *poller) takeDue(scope pollScope) []*Watch {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	var due []*Watch
	for _, watches := range p.watches {
		for _, watch := range watches {
			if scope == allQueues || watch.schedule.isDue(now) {
				watch.schedule.advance(now)
				due = append(due, watch)
			}
		}
	}
	return due
}

// nextRead returns the time of the next idle poll, or of an earlier read that a watch has scheduled.
func (p *poller) nextRead(nextIdlePoll time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	soonest := nextIdlePoll
	for _, watches := range p.watches {
		for _, watch := range watches {
			next := watch.schedule.next
			if !next.IsZero() && next.Before(soonest) {
				soonest = next
			}
		}
	}
	return soonest
}

// pollMemory is what the poller's goroutine keeps from one full poll to the next.
type pollMemory struct {
	fullPolls fullPollSchedule
	// holders are those that the last full poll has found. One that has gone is listed until its rows have been recovered.
	holders []int64
}

// poll reads the watches' queues in one statement, and notifies those that have work.
func (p *poller) poll(ctx context.Context, watches []*Watch, scope pollScope, memory *pollMemory) error {
	floorsBefore := map[int64]queueFloors{}
	for _, watch := range watches {
		floorsBefore[watch.queue] = p.client.floors.of(watch.queue)
	}
	useFloors := floorsBefore[watches[0].queue].inUse()
	if useFloors && scope == allQueues {
		// Only a full poll can find the rows of a holder that has gone, so a crash brings the next one forward.
		useFloors = time.Now().Before(memory.fullPolls.next) && len(p.goneAmong(ctx, memory.holders)) == 0
	}
	full := scope == allQueues && !useFloors

	if useFloors { // reading is costly now, so it is only for those who wait to be told
		watches = slices.DeleteFunc(watches, func(watch *Watch) bool { return watch.supplied.Load() })
	}
	if len(watches) == 0 {
		return nil
	}

	request := pollRequest(watches, full)
	if useFloors {
		request.Floors = map[int64]sqldb.Time{}
		for queue, floors := range floorsBefore {
			request.Floors[queue] = floors.front.floor(time.Now()).Due
		}
	}
	began := time.Now()
	statuses, err := p.client.Store.Poll(ctx, request)
	if err != nil {
		p.pollFailed(watches, err)
		return err
	}
	if full {
		p.adaptFloors(memory, time.Since(began))
	}

	for _, watch := range watches {
		status := statuses[watch.queue]
		if status.AnyReady && status.DueIn <= 0 && !watch.inflow {
			first := store.Position{Due: status.FirstDue}
			floorsBefore[watch.queue].learn(newFront(first, first, time.Now()), nil, time.Now())
		}
		p.notifyIfDue(watch, status)
	}
	if full {
		memory.holders = p.notifyOfGoneHolders(ctx, watches, statuses)
	}
	return nil
}

func pollRequest(watches []*Watch, withHolders bool) store.PollRequest {
	request := store.PollRequest{Holders: withHolders}
	for _, watch := range watches {
		if watch.inflow {
			request.Inflows = append(request.Inflows, watch.queue)
		} else {
			request.Queues = append(request.Queues, watch.queue)
		}
	}
	return request
}

func (p *poller) pollFailed(watches []*Watch, err error) {
	p.client.floors.use(false) // another server may take over, for which they do not hold
	if sqldb.IsBadSetup(err) {
		// A table or a grant is missing. Each worker is to meet that error itself, and return it.
		for _, watch := range watches {
			watch.notify(nil)
		}
	}
}

// adaptFloors takes in the time that a full poll has taken.
func (p *poller) adaptFloors(memory *pollMemory, took time.Duration) {
	slow := memory.fullPolls.polled(took, time.Now())
	p.client.floors.use(slow && p.client.Store.KeepsDeadEntries())
	if !p.client.Store.Ordered {
		p.client.floors.forgetKeys() // those floors are only guesses
	}
}

func (p *poller) notifyIfDue(watch *Watch, status store.QueueStatus) {
	switch {
	case !status.Exists && !watch.inflow: // the worker is to find out for itself that its queue is gone
		watch.notify(nil)
	case status.AnyReady && status.DueIn <= 0:
		watch.notify(nil)
	case status.AnyReady && status.DueIn < idlePoll:
		p.mu.Lock()
		defer p.mu.Unlock()
		watch.schedule.readBy(time.Now().Add(status.DueIn + time.Millisecond))
	}
}

// goneAmong returns the set of those holders whose leases are found to have ended.
func (p *poller) goneAmong(ctx context.Context, holders []int64) map[int64]bool {
	// A pool or a row that is blocked must not hold up the next poll for long. After an error, the next idle poll tries again.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	isGone, _ := p.client.GoneHolders(ctx, holders)
	return isGone
}

// notifyOfGoneHolders is how a crash is noticed: a row is running, and its holder's lease has ended. It returns all of the holders.
func (p *poller) notifyOfGoneHolders(ctx context.Context, watches []*Watch, statuses map[int64]store.QueueStatus) []int64 {
	distinct := map[int64]bool{}
	for _, status := range statuses {
		for _, holder := range status.Holders {
			distinct[holder] = true
		}
	}
	holders := slices.Collect(maps.Keys(distinct))
	isGone := p.goneAmong(ctx, holders)

	for _, watch := range watches {
		var gone []int64
		for _, holder := range statuses[watch.queue].Holders {
			if isGone[holder] {
				gone = append(gone, holder)
			}
		}
		if len(gone) > 0 {
			watch.notify(gone)
		}
	}
	return holders
}
