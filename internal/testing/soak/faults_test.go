//go:build linux

package soak

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/soak/history"
)

// A fault is one kind of trouble that a soak can cause.
type fault struct {
	name string
	// weight says how often the fault is picked, relative to the others.
	weight  int
	inflict inflictFunc
}

// An inflictFunc causes a fault, and then mends it. severity is a seeded number from 0 to 1, which scales the fault's length.
// The result says whether to count the fault. It is false if the fault did not happen, or if the worker reports it itself.
type inflictFunc func(victim *instance, severity float64) bool

// The names of the faults that other files single out. Package protocol has more.
const (
	workerKilled  = "worker killed"
	workerStopped = "worker stopped"
	serverKilled  = "server killed"
	partition     = "partition"
	oldSnapshot   = "old snapshot"
)

// scale returns a fraction of a duration.
func scale(whole time.Duration, fraction float64) time.Duration {
	return time.Duration(float64(whole) * fraction)
}

// makeHeavy favours the faults that end or stop a process, and has the soak go on until there have been many of each.
func (s *soak) makeHeavy() {
	for i, f := range s.faults {
		switch f.name {
		case serverKilled:
			s.faults[i].weight = 40
			s.faultQuotas[f.name] = 36
		case workerKilled, workerStopped:
			s.faults[i].weight = 160
			s.faultQuotas[f.name] = 200
		}
	}
}

const (
	// grantsBeforeFaults lets the work get going first.
	grantsBeforeFaults = 100
	// missingFaultRetryDelay is the least time between tries of a fault that has yet to happen.
	missingFaultRetryDelay = 5 * time.Second
)

// inflictFaults picks a fault by weight every 50 ms or so, until ctx ends. It keeps pace with the grants, so that the faults are
// spread over the whole soak, and it sees to it that every kind happens. It returns once all of its faults have been mended.
func (s *soak) inflictFaults(ctx context.Context, random *rand.Rand) {
	weighted := repeatByWeight(s.faults)
	if len(weighted) == 0 {
		return
	}

	var underWay sync.WaitGroup
	defer underWay.Wait()

	lastTried := map[string]time.Time{}
	for async.Sleep(ctx, scale(100*time.Millisecond, random.Float64())) {
		picked := weighted[random.IntN(len(weighted))]
		victim := &s.instances[random.IntN(len(s.instances))]
		severity := random.Float64()

		soFar := s.progress()
		due := s.grantsPerFault == 0 || soFar.faults*s.grantsPerFault < soFar.grants

		// By weight alone, a rare fault might never come. So a second is picked evenly, and goes first if it has yet to happen.
		candidate := s.faults[random.IntN(len(s.faults))]
		if !s.faultHasHappened(candidate.name) && time.Since(lastTried[candidate.name]) > missingFaultRetryDelay {
			picked = candidate
			due = true
		}

		if soFar.grants < grantsBeforeFaults || !due {
			continue
		}
		if !victim.faultMu.TryLock() {
			continue
		}
		lastTried[picked.name] = time.Now()
		underWay.Go(func() {
			defer victim.faultMu.Unlock()
			if picked.inflict(victim, severity) {
				s.record(history.Event{Kind: history.Fault, Name: picked.name})
			}
		})
	}
}

// repeatByWeight returns a list that has each fault as many times as its weight.
func repeatByWeight(kinds []fault) []fault {
	var weighted []fault
	for _, f := range kinds {
		for range f.weight {
			weighted = append(weighted, f)
		}
	}
	return weighted
}
