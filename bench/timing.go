package main

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// errTimeIsUp is the cause with which a measurement ends its own context. Any other cause is a failure.
var errTimeIsUp = errors.New("the time is over")

// quantile returns the value that lies this fraction of the way from the least to the greatest, or zero if there are none.
func quantile[T cmp.Ordered](values []T, fraction float64) T {
	if len(values) == 0 {
		var zero T
		return zero
	}
	sorted := slices.Sorted(slices.Values(values))
	nearest := int(fraction*float64(len(values)-1) + 0.5)
	return sorted[nearest]
}

func median[T cmp.Ordered](values []T) T { return quantile(values, 0.5) }

// medianOfEach returns the median of each list.
func medianOfEach[T cmp.Ordered](lists [][]T) []T {
	medians := make([]T, len(lists))
	for i, values := range lists {
		medians[i] = median(values)
	}
	return medians
}

// medianTimes returns how long each function takes. The calls alternate, so that all of the functions suffer the same noise.
func medianTimes(calls int, functions ...func() error) ([]time.Duration, error) {
	times := make([][]time.Duration, len(functions))
	for range calls {
		for i, function := range functions {
			began := time.Now()
			if err := function(); err != nil {
				return nil, err
			}
			times[i] = append(times[i], time.Since(began))
		}
	}
	return medianOfEach(times), nil
}

// An operation is one unit of work. caller is the number of the goroutine that calls it, from 0.
type operation func(caller int) error

// medianRates returns how many calls a second each operation manages, with this many callers at once.
// The operations run in alternating rounds, the first of which only warms up.
func medianRates(callers int, operations ...operation) ([]float64, error) {
	rates := make([][]float64, len(operations))
	for round := range *rounds + 1 {
		for i, call := range operations {
			rate, err := rateInOneRound(callers, call)
			if err != nil {
				return nil, err
			}
			if round > 0 {
				rates[i] = append(rates[i], rate)
			}
		}
	}
	return medianOfEach(rates), nil
}

func rateInOneRound(callers int, call operation) (float64, error) {
	length := *roundLength * 2
	var group errgroup.Group
	var calls atomic.Int64

	began := time.Now()
	for caller := range callers {
		group.Go(func() error {
			for time.Since(began) < length {
				if err := call(caller); err != nil {
					return err
				}
				calls.Add(1)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return float64(calls.Load()) / time.Since(began).Seconds(), nil
}

// A delayLog collects delays from many goroutines.
type delayLog struct {
	mu     sync.Mutex
	delays []time.Duration
}

func (l *delayLog) add(delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delays = append(l.delays, delay)
}

// take returns the delays so far, and empties the log.
func (l *delayLog) take() []time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	delays := l.delays
	l.delays = nil
	return delays
}

// sleepExactly sleeps in the kernel. Go's timers can double a sleep of a millisecond, depending on what else is running.
func sleepExactly(length time.Duration) {
	remaining := unix.NsecToTimespec(length.Nanoseconds())
	for {
		err := unix.Nanosleep(&remaining, &remaining)
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// liveHeapBytes collects the garbage, and returns the size of what is left.
func liveHeapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
