package saga

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/loop"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// abandoned has the sagas whose callers have left Run before the end. The process goes on driving them, since there may be no Work anywhere.
// One goroutine reads them all in turn, and runs only while there are any.
type abandoned struct {
	mu sync.Mutex
	// callers is nil while the goroutine is not running.
	callers map[ref]*caller
}

// A caller is one that has left Run. The saga's steps still see the values of its context.
type caller struct{ values context.Context }

// abandon has this process finish a saga, whose caller had the context ctx.
func (k *kind) abandon(ctx context.Context, id string) {
	if k.pacer.Stopping.Err() != nil {
		return
	}
	a := &k.abandoned
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.callers == nil {
		a.callers = map[ref]*caller{}
		go k.finishAbandoned(k.engine.Host.Finish())
	}
	a.callers[refOf(k.name, id)] = &caller{values: context.WithoutCancel(ctx)}
}

// snapshot returns the sagas. If there are none, the goroutine must end, and the next saga starts another.
func (a *abandoned) snapshot() map[ref]*caller {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.callers) == 0 {
		a.callers = nil
	}
	return maps.Clone(a.callers)
}

// forget drops a saga, unless another caller has left the same id since.
func (a *abandoned) forget(key ref, left *caller) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.callers[key] == left {
		delete(a.callers, key)
	}
}

func (k *kind) finishAbandoned(done func()) {
	defer done()
	ctx := k.pacer.Stopping
	pause := loop.OutagePauses()
	for ctx.Err() == nil {
		callers := k.abandoned.snapshot()
		if callers == nil {
			return
		}
		advanced := k.pacer.Wakeups.Next()
		began := time.Now()
		k.pacer.Underway.Add()
		err := k.driveDue(ctx, callers)
		k.pacer.Underway.Done()
		if err != nil {
			// Even a missing table may come back, and nobody is there to be given the error.
			if ctx.Err() == nil {
				k.pacer.Warn("dblock: the database failed, and will be tried again", "name", k.name, "error", err)
			}
			pause.Sleep(ctx)
			continue
		}
		pause = loop.OutagePauses()
		// With many sagas the rests grow, so that reading them takes about a tenth of the time.
		const longestRest = 10 * time.Second
		rest := min(max(lastLook, 9*time.Since(began)), longestRest)
		_ = k.pacer.Sleep(ctx, rest, advanced) // the loop's condition sees a stop
	}
}

// driveDue launches a driver for each of the sagas that needs one, and forgets those that have ended.
func (k *kind) driveDue(ctx context.Context, callers map[ref]*caller) error {
	// A saga that has a driver here needs nothing. That driver may not even have inserted the row yet.
	maps.DeleteFunc(callers, func(key ref, _ *caller) bool {
		_, driving := k.driving.Load(key)
		return driving
	})
	for keys := range slices.Chunk(slices.Collect(maps.Keys(callers)), sqldb.Page) {
		glances, err := sqldb.Fetch(ctx, func(ctx context.Context) (map[ref]glance, error) { return k.readGlances(ctx, keys) })
		if err != nil {
			return err
		}
		for _, key := range keys {
			if g := glances[key]; !g.exists || g.slot == work.Done {
				k.abandoned.forget(key, callers[key])
			}
		}
		if k.working.Load() > 0 {
			continue // Work drives them, within its limit on workers, for as long as it runs
		}
		free, err := k.free(ctx, glances)
		if err != nil {
			return err
		}
		for _, key := range free {
			r, err := fetch(ctx, &k.records, key)
			if err != nil {
				return err
			}
			if r.glance == glances[key] {
				k.launch(callers[key].values, takeOver(r))
			}
		}
	}
	return nil
}

// free returns the sagas that are due, or whose holders have gone.
func (k *kind) free(ctx context.Context, glances map[ref]glance) (keys []ref, _ error) {
	now, err := k.clock.Start(ctx)
	if err != nil {
		return nil, err
	}
	holders := map[int64]bool{}
	for _, g := range glances {
		if g.slot == work.Running {
			holders[g.holder] = true
		}
	}
	gone, err := k.readGone(ctx, slices.Collect(maps.Keys(holders)))
	if err != nil {
		return nil, err
	}
	for key, g := range glances {
		if g.slot == work.Ready && g.due <= now() || g.slot == work.Running && gone[g.holder] {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
