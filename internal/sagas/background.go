package sagas

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// backgroundSagas are those whose callers have left Run before the end. The process goes on driving them,
// since there may be no Work anywhere. One goroutine reads them all, and runs only while there are any.
type backgroundSagas struct {
	mu sync.Mutex
	// callers is nil while the goroutine is not running.
	callers callersBySaga
}

type callersBySaga map[sagastore.Ref]*departedCaller

// A departedCaller has left Run. The saga's steps still see the values of its context.
type departedCaller struct{ values context.Context }

// finishInBackground has this process finish a saga, whose caller had the context ctx.
func (r *Runner) finishInBackground(ctx context.Context, id string) {
	if r.pacer.Stopping.Err() != nil {
		return
	}
	a := &r.background
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.callers == nil {
		a.callers = callersBySaga{}
		go r.runBackground(r.host.BeginOwnWork())
	}
	a.callers[r.refOf(id)] = &departedCaller{values: context.WithoutCancel(ctx)}
}

// snapshot returns the sagas. If there are none it returns nil: the goroutine must then end, and the next saga starts another.
func (a *backgroundSagas) snapshot() callersBySaga {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.callers) == 0 {
		a.callers = nil
	}
	return maps.Clone(a.callers)
}

// forget drops a saga, unless another caller has left the same id since.
func (a *backgroundSagas) forget(key sagastore.Ref, caller *departedCaller) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.callers[key] == caller {
		delete(a.callers, key)
	}
}

func (r *Runner) runBackground(done func()) {
	defer done()
	ctx := r.pacer.Stopping
	backoff := loop.OutageBackoff()
	for ctx.Err() == nil {
		callers := r.background.snapshot()
		if callers == nil {
			return
		}
		wokenUp := r.pacer.Wakeups.Next()
		began := time.Now()
		r.pacer.Underway.Add()
		err := r.driveBackground(ctx, callers)
		r.pacer.Underway.Done()
		if err != nil {
			// Even a missing table may come back, and nobody is there to be given the error.
			if ctx.Err() == nil {
				r.pacer.Warn("dblock: the database failed, and will be tried again", "name", r.def.Name, "error", err)
			}
			backoff.Sleep(ctx)
			continue
		}
		backoff = loop.OutageBackoff()

		// With many sagas the rests grow, so that reading them takes about a tenth of the time.
		const longestRest = 10 * time.Second
		rest := min(max(longestInterval, 9*time.Since(began)), longestRest)
		_ = r.pacer.Sleep(ctx, rest, wokenUp) // the loop's condition sees a stop
	}
}

// driveBackground starts a driver for each of the sagas that needs one, and forgets those that have ended.
func (r *Runner) driveBackground(ctx context.Context, callers callersBySaga) error {
	// A saga that has a driver here needs nothing. That driver may not even have inserted the row yet.
	maps.DeleteFunc(callers, func(key sagastore.Ref, _ *departedCaller) bool {
		_, hasDriver := r.claimed.Load(key)
		return hasDriver
	})

	for keys := range slices.Chunk(slices.Collect(maps.Keys(callers)), sqldb.PageSize) {
		summaries, err := r.store.Summaries(ctx, keys)
		if err != nil {
			return err
		}
		for _, key := range keys {
			summary := summaries[key]
			if !summary.Exists || summary.State == store.Done {
				r.background.forget(key, callers[key])
			}
		}
		if r.workers.Load() > 0 {
			continue // Work drives them, within its limit on workers, for as long as it runs
		}

		claimable, err := r.claimableAmong(ctx, summaries)
		if err != nil {
			return err
		}
		for _, key := range claimable {
			saga, err := r.store.Record(ctx, key)
			if err != nil {
				return err
			}
			if saga.Summary == summaries[key] {
				r.startDriver(callers[key].values, saga)
			}
		}
	}
	return nil
}

// claimableAmong returns the sagas that are due, or whose holders have gone.
func (r *Runner) claimableAmong(ctx context.Context, summaries map[sagastore.Ref]sagastore.Summary) ([]sagastore.Ref, error) {
	now, err := r.clock.Start(ctx)
	if err != nil {
		return nil, err
	}
	holders := map[int64]bool{}
	for _, summary := range summaries {
		if summary.State == store.Running {
			holders[summary.Holder] = true
		}
	}
	isGone, err := r.queues.GoneHolders(ctx, slices.Collect(maps.Keys(holders)))
	if err != nil {
		return nil, err
	}

	var keys []sagastore.Ref
	for key, summary := range summaries {
		if summary.Claimable(now(), isGone[summary.Holder]) {
			keys = append(keys, key)
		}
	}
	return keys, nil
}
