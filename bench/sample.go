package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
)

// contendedHoldTime is how long a holder keeps a name that others want.
const contendedHoldTime = time.Millisecond

var errTwoHolders = errors.New("two holders at once")

// A lockSample is a set of workers that lock and unlock, together with what their rounds have measured.
type lockSample struct {
	// lockers has one for each worker.
	lockers []locker

	// rates has the lock-and-unlock pairs a second, for each round.
	rates []float64
	// waits has the length of each call of a locker.
	waits []time.Duration
	// grants has a count for each worker.
	grants []float64
}

func newLockSample(lockers []locker) *lockSample {
	return &lockSample{lockers: lockers, grants: make([]float64, len(lockers))}
}

// newStoreSample returns a sample whose workers all use one store.
func newStoreSample(store *dblock.Store, workers int) *lockSample {
	return newLockSample(slices.Repeat([]locker{storeLocker(store)}, workers))
}

// A lockRound says what a sample's workers do for a while.
type lockRound struct {
	length time.Duration
	// nextName gives the name that a worker locks next.
	nextName func(worker int) string
	// contended is set if every worker wants the same name. Each then holds it for a moment, and checks that it is alone.
	contended bool
}

// nameOfWorker gives each worker a name of its own.
func nameOfWorker(worker int) string { return fmt.Sprint("name-", worker) }

// run has every worker lock and unlock until the round is over, and adds the results to the sample.
func (s *lockSample) run(ctx context.Context, round lockRound) error {
	waitsByWorker := make([][]time.Duration, len(s.lockers))
	errs := make([]error, len(s.lockers))
	running := &runningRound{lockRound: round, end: time.Now().Add(round.length)}

	var wg sync.WaitGroup
	for worker, lock := range s.lockers {
		wg.Go(func() { waitsByWorker[worker], errs[worker] = running.work(ctx, worker, lock) })
	}
	wg.Wait()

	for worker, waits := range waitsByWorker {
		s.grants[worker] += float64(len(waits))
	}
	allWaits := slices.Concat(waitsByWorker...)
	s.rates = append(s.rates, float64(len(allWaits))/round.length.Seconds())
	s.waits = append(s.waits, allWaits...)
	return errors.Join(errs...)
}

// A runningRound is what the workers share during a round.
type runningRound struct {
	lockRound
	end     time.Time
	holders atomic.Int64
}

// work is one worker's loop. It returns how long the worker waited for each grant.
func (r *runningRound) work(ctx context.Context, worker int, lock locker) ([]time.Duration, error) {
	var waits []time.Duration
	for {
		asked := time.Now()
		if !asked.Before(r.end) {
			return waits, nil
		}
		unlock, err := lock(ctx, r.nextName(worker))
		if err != nil {
			return waits, err
		}

		// Every worker that is still waiting at the end gets one more grant. Counting those would flatter an unfair lock.
		granted := time.Now()
		if granted.Before(r.end) {
			waits = append(waits, granted.Sub(asked))
		}

		var holdErr error
		if r.contended {
			holdErr = holdAlone(&r.holders)
		}
		if err := errors.Join(holdErr, unlock()); err != nil {
			return waits, err
		}
	}
}

// holdAlone is the work that is done under a contended lock. It fails if holders shows that another is doing it too.
func holdAlone(holders *atomic.Int64) error {
	defer holders.Add(-1)
	if holders.Add(1) > 1 {
		return errTwoHolders
	}
	sleepExactly(contendedHoldTime)
	return nil
}
