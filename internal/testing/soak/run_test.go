//go:build linux

package soak

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
)

const ttl = protocol.TTL

// A soak tests one build of the worker on one database. A test makes it with newSoak, gives it a database with one of the
// methods whose names begin with "use", and calls runAndCheck.
type soak struct {
	t *testing.T
	// program is the path of the compiled worker.
	program   string
	workloads []string
	instances [4]instance

	// database and db are the test's own way to the store's database, which passes no faulty proxy.
	database testdb.Database
	db       *sql.DB
	// banks are the databases of the workloads xa and undo. The first is the store's.
	banks []testdb.Database
	// pooler, if set, is restarted whenever it crashes under the faults.
	pooler *testdb.Server

	faults []fault
	// faultQuotas says how often a fault must happen, by its name, if that is more than once.
	faultQuotas map[string]int
	// grantsPerFault spaces the faults out. At 0 they come as fast as they can.
	grantsPerFault int
	// failovers are still to come, in order. The grants are counted anew after each, and the next waits for half of the target.
	failovers []func()
	// locksOnly is for a deployment in which the manual promises nothing of what a swap or a job's run reports.
	locksOnly bool

	// timeLimit bounds each spell of work.
	timeLimit time.Duration
	// lostServer is set if a server that was killed has not come back.
	lostServer atomic.Pointer[lostServerError]

	// mu guards the fields below.
	mu     sync.Mutex
	events []history.Event
	// holdReports has two for each grant, or one if the grant's worker was killed while it held the lock.
	holdReports    int
	faultCounts    map[string]int
	workersStarted uint64
}

func newSoak(t *testing.T, program string) *soak {
	return &soak{
		t:           t,
		program:     program,
		workloads:   []string{protocol.Locks, protocol.Messages, protocol.Sagas, protocol.Limits},
		timeLimit:   *timeLimit,
		faultQuotas: map[string]int{},
		faultCounts: map[string]int{},
	}
}

func (s *soak) hasWorkload(name string) bool { return slices.Contains(s.workloads, name) }

// A target says how many grants and faults a soak must reach.
type target struct {
	grants int
	faults int
}

var errShortOfTarget = errors.New("the work ended short of its target, which is no violation in itself")

// runAndCheck works until the target is reached, drains the work, and fails the test if the history breaks a promise.
func (s *soak) runAndCheck(want target) {
	finished := false
	defer func() {
		if !finished { // a failed requirement is ending the test, as when a cluster does not form again
			s.t.Logf("the soak was cut short; violations in what its workers have reported: %v", s.checkReports())
		}
	}()
	err := s.run(want)
	finished = true
	require.NoError(s.t, err, "seed %d", *seed)
}

// run returns each violation in the history, together with whatever has ended the work early.
func (s *soak) run(want target) error {
	if !s.hasWorkload(protocol.Messages) {
		s.faults = slices.DeleteFunc(s.faults, func(f fault) bool { return f.name == protocol.LateCommit })
	}
	began := time.Now()
	reached := s.workToTarget(want)
	took := time.Since(began)
	if lost := s.lostServer.Load(); lost != nil {
		return errors.Join(s.checkReports(), lost)
	}

	s.drain()
	events := s.allEvents()
	eventCounts := map[history.Kind]int{}
	for _, event := range events {
		eventCounts[event.Kind]++
	}
	s.logSummary(took, eventCounts)

	if s.locksOnly {
		events = history.Only(events, history.Hold, history.Write, history.Effect)
	}
	violations := history.CheckDrained(events)
	if !reached {
		return errors.Join(violations, errShortOfTarget)
	}
	return errors.Join(violations, s.checkEveryWorkloadRan(eventCounts))
}

// checkReports checks the promises that need no evidence from the database.
func (s *soak) checkReports() error {
	kinds := []history.Kind{history.Hold}
	if !s.locksOnly {
		kinds = append(kinds, history.Get, history.Swap, history.Retracted, history.Allowed, history.Cancel, history.Reminded)
	}
	return history.CheckSoFar(s.reportedEvents(kinds...))
}

// workToTarget works until the target is reached, every failover is done, and every kind of fault has met its quota.
// It reports false if the time has run out first, or the test has failed.
func (s *soak) workToTarget(want target) bool {
	s.grantsPerFault = want.grants / want.faults
	grantsAtLastFailover := 0

	lastLogged := time.Now()
	return s.tryWorkUntil(func() bool {
		if s.pooler != nil && s.pooler.Exited() {
			s.t.Log("restarting the pooler, which crashed")
			require.NoError(s.t, s.pooler.Restart())
		}

		soFar := s.progress()
		if time.Since(lastLogged) > time.Minute {
			lastLogged = time.Now()
			s.t.Logf("%d of %d grants, and %d of %d faults", soFar.grants, want.grants, soFar.faults, want.faults)
		}
		grants := soFar.grants - grantsAtLastFailover
		if len(s.failovers) == 0 {
			return grants >= want.grants && soFar.faults >= want.faults && soFar.quotasMet == len(s.faults)
		}

		if grants > want.grants/2 {
			s.failovers[0]()
			s.failovers = s.failovers[1:]
			grantsAtLastFailover = s.progress().grants
		}
		return false
	})
}

// workUntil runs workers and faults until done reports true, and then kills the workers.
func (s *soak) workUntil(done func() bool) {
	require.True(s.t, s.tryWorkUntil(done) || s.t.Failed(), "seed %d: out of time", *seed)
}

// tryWorkUntil is workUntil, but reports false if the time runs out or the test fails.
func (s *soak) tryWorkUntil(done func() bool) bool {
	for i := range s.instances {
		s.startWorker(&s.instances[i])
		defer s.instances[i].killWorker()
	}

	// The faults end before the workers are killed, since a fault may start a worker.
	ctx, stopFaults := context.WithTimeout(s.t.Context(), s.timeToWork())
	var inflicting sync.WaitGroup
	defer inflicting.Wait()
	defer stopFaults()
	inflicting.Go(func() { s.inflictFaults(ctx, rand.New(rand.NewPCG(*seed, 0))) })

	for !done() {
		if ctx.Err() != nil || s.t.Failed() || s.lostServer.Load() != nil {
			return false
		}
		time.Sleep(250 * time.Millisecond)
	}
	return true
}

// timeToWork leaves a tenth of the time that "go test" has left for draining and checking, since its timeout would end the process.
func (s *soak) timeToWork() time.Duration {
	if deadline, ok := s.t.Deadline(); ok {
		return min(s.timeLimit, time.Until(deadline)*9/10)
	}
	return s.timeLimit
}

// drain has one worker, with no faults, finish what the others have left.
func (s *soak) drain() {
	// Once the proxies have cut their connections, no late request can reach a server. A TTL later, every lease has expired.
	for i := range s.instances {
		s.instances[i].resetProxies()
	}
	time.Sleep(ttl + 100*time.Millisecond)

	reports, err := s.workerCommand(s.database, s.banks, "-drain").Output()
	require.NoError(s.t, err, "seed %d", *seed)
	s.readReports(bytes.NewReader(reports), nil)
}

// checkEveryWorkloadRan keeps a soak from passing merely because there was nothing to check.
func (s *soak) checkEveryWorkloadRan(eventCounts map[history.Kind]int) error {
	expectedKinds := map[string][]history.Kind{
		protocol.Locks:    {history.Write, history.Effect, history.Ran, history.Swap, history.Get},
		protocol.Messages: {history.Published, history.Relayed, history.RelayedLate, history.Reminded},
		protocol.Limits:   {history.Allowed},
		protocol.Sagas:    {history.Move, history.Ended, history.Booked, history.BookingEnded},
		protocol.Undo:     {history.Move, history.Ended, history.Imbalance},
		protocol.XA:       {history.Move, history.Ended},
	}
	for _, workload := range s.workloads {
		for _, kind := range expectedKinds[workload] {
			if eventCounts[kind] == 0 {
				return fmt.Errorf("there was no %s to check", kind)
			}
		}
	}
	return nil
}

func (s *soak) logSummary(took time.Duration, eventCounts map[history.Kind]int) {
	fullPools := s.reportedEvents(history.FullPool)
	s.t.Logf("%d of %d full pools met another fault, and cost a lock", history.CountRefused(fullPools), len(fullPools))
	late := s.reportedEvents(history.LateMessage)
	s.t.Logf("%d of %d late messages met another fault, and were passed over", history.CountRefused(late), len(late))

	total := s.progress()
	s.t.Logf("seed %d, %v: %d grants, %d guarded writes, %d jobs, %d messages, %d transfers, %d bookings, %d faults %v",
		*seed, took.Round(time.Second), total.grants,
		eventCounts[history.Write], eventCounts[history.Effect], eventCounts[history.Published], eventCounts[history.Ended],
		eventCounts[history.BookingEnded], total.faults, s.faultCounts)
}
