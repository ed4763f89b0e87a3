package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/storage"
)

// resultPollInterval is how often the caller in the wait queue reads the
// run, so that it does not wait out the queue for a result that is already there.
const resultPollInterval = 250 * time.Millisecond

// errMaybeSettled ends a wait for the job's lock, because there is reason to read the run again instead.
var errMaybeSettled = errors.New("the run may be settled")

// Gates let only one of a store's callers for a run join the wait queue for the job's lock. The others wait
// in memory, at no cost to the database, and all leave when the run is settled. Gates only save work: the lock gives the safety.
type Gates struct {
	mu    sync.Mutex
	gates map[storage.RunKey]*gate
}

// A gate is shared by a store's callers for one run.
type gate struct {
	// queued is a semaphore of one. The caller that has it may wait for the lock.
	queued chan struct{}
	// settled broadcasts when one of the callers has seen the run's final result.
	settled async.Broadcaster
	// callers counts those who have entered. The mutex of Gates guards it.
	callers int
}

// enter returns a run's gate, which lasts until each of its callers has called leave.
func (gs *Gates) enter(key storage.RunKey) (g *gate, leave func()) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g = gs.gates[key]
	if g == nil {
		if gs.gates == nil {
			gs.gates = map[storage.RunKey]*gate{}
		}
		g = &gate{queued: make(chan struct{}, 1)}
		gs.gates[key] = g
	}
	g.callers++

	return g, func() {
		gs.mu.Lock()
		defer gs.mu.Unlock()
		g.callers--
		if g.callers == 0 {
			delete(gs.gates, key)
		}
	}
}

// attemptWithLock waits at the gate and then for the job's lock, and makes an attempt. Both waits together last
// up to wait, unless that is negative. The error is that of WithLock, or errMaybeSettled.
func (t *Task) attemptWithLock(ctx context.Context, g *gate, settled <-chan struct{}, wait time.Duration) (Outcome, error) {
	began := time.Now()
	admitNext, err := t.waitAtGate(ctx, g, settled, wait)
	if err != nil {
		return Outcome{}, err
	}
	if wait > 0 {
		// A wait of 0 would make the request a try, which waits longer for a busy pool.
		wait = max(wait-time.Since(began), time.Nanosecond)
	}

	waiting, stopWaiting := context.WithCancelCause(ctx)
	defer stopWaiting(nil)
	poller := t.pollForResult(ctx, func() { stopWaiting(errMaybeSettled) })
	defer poller.running.Wait()

	// The wait is over when the lock is granted, or else when WithLock fails.
	waitOver := sync.OnceFunc(func() {
		poller.stop()
		admitNext()
	})
	defer waitOver()

	var out Outcome
	err = t.WithLock(waiting, wait, func(held context.Context, lock Lock) {
		waitOver()
		out = t.attempt(ctx, held, lock)
	})
	if errors.Is(context.Cause(waiting), errMaybeSettled) {
		return Outcome{}, errMaybeSettled
	}
	return out, err
}

// waitAtGate returns when the caller may ask for the lock. The caller calls admitNext once it has stopped waiting for the lock.
func (t *Task) waitAtGate(ctx context.Context, g *gate, settled <-chan struct{}, wait time.Duration) (admitNext func(), err error) {
	var outOfTime <-chan time.Time
	if wait >= 0 {
		outOfTime = time.After(wait)
	}

	select {
	case g.queued <- struct{}{}:
		return func() { <-g.queued }, nil
	case <-settled:
		return nil, errMaybeSettled
	case <-outOfTime:
	case <-ctx.Done():
	case <-t.Stopping.Done():
	}
	// The caller goes past the gate, so that WithLock gives it the right answer. That answer
	// comes at once, unless the caller is work under way, which a shutdown lets finish.
	return func() {}, nil
}

// A resultPoller reads a run in the background, while its caller waits for the job's lock.
type resultPoller struct {
	running sync.WaitGroup
	cancel  context.CancelFunc
	// mu ensures that found is not called once stop has returned. By then, found would end an attempt's context.
	mu sync.Mutex
}

// pollForResult calls found if the run gets its final result before the poller is stopped.
func (t *Task) pollForResult(ctx context.Context, found func()) *resultPoller {
	ctx, cancel := context.WithCancel(ctx)
	poller := &resultPoller{cancel: cancel}
	poller.running.Go(func() {
		for async.Sleep(ctx, resultPollInterval) {
			row, err := t.Runs.Read(ctx, t.Key)
			if err != nil || !hasFinalResult(row) {
				continue
			}

			poller.mu.Lock()
			if ctx.Err() == nil {
				found()
			}
			poller.mu.Unlock()
			return
		}
	})
	return poller
}

func (p *resultPoller) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancel()
}
