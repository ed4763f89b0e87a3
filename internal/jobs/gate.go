package jobs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/storage"
)

// Gates let one of a store's callers for a run stand in line for its lock. The
// others wait here, at no cost to the database, and leave together when it is settled.
type Gates struct {
	mu    sync.Mutex
	gates map[storage.RunKey]*gate
}

type gate struct {
	turn    chan struct{}
	settled async.Broadcaster
	callers int
}

func (gs *Gates) enter(key storage.RunKey) (g *gate, leave func()) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if g = gs.gates[key]; g == nil {
		if gs.gates == nil {
			gs.gates = map[storage.RunKey]*gate{}
		}
		g = &gate{turn: make(chan struct{}, 1)}
		gs.gates[key] = g
	}
	g.callers++
	return g, func() {
		gs.mu.Lock()
		defer gs.mu.Unlock()
		if g.callers--; g.callers == 0 {
			delete(gs.gates, key)
		}
	}
}

// lookEvery is how often the caller that stands in line reads the run, so as not to wait out the line for a result that is there.
const lookEvery = 250 * time.Millisecond

var errSettled = errors.New("the run may be settled")

// contend waits at the gate and then for the lock, for wait in all unless that is negative, and makes an
// attempt. It gives errSettled if there is reason to read the run again instead.
func (t *Task) contend(ctx context.Context, g *gate, settled <-chan struct{}, wait time.Duration) (out Outcome, failure error) {
	var late <-chan time.Time
	if wait >= 0 {
		late = time.After(wait)
	}
	began := time.Now()
	pass := func() {}
	select {
	case g.turn <- struct{}{}:
		pass = func() { <-g.turn }
	case <-settled:
		return out, errSettled
	// In these cases WithLock has an answer at once, unless the caller is work under way that a shutdown lets finish.
	case <-late:
	case <-ctx.Done():
	case <-t.Stopping.Done():
	}

	if wait > 0 {
		wait = max(wait-time.Since(began), 1) // 0 would make it a try, which is more patient with a busy pool
	}

	waiting, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	looking, stopLooking := context.WithCancel(ctx)
	var looks sync.WaitGroup
	var granted sync.Mutex // leave must not end an attempt's context
	looks.Go(func() {
		for async.Sleep(looking, lookEvery) {
			if row, err := t.Read(looking, t.Key); err == nil && row.State.Final() && !Forgotten(row) {
				granted.Lock()
				defer granted.Unlock()
				if looking.Err() == nil {
					leave(errSettled)
				}
				return
			}
		}
	})
	defer looks.Wait()
	stop := sync.OnceFunc(func() {
		granted.Lock()
		defer granted.Unlock()
		stopLooking()
		pass()
	})
	defer stop()

	failure = t.WithLock(waiting, wait, func(held context.Context, l Lock) {
		stop()
		out = t.attempt(ctx, held, l)
	})
	if errors.Is(context.Cause(waiting), errSettled) {
		return Outcome{}, errSettled
	}
	return out, failure
}
