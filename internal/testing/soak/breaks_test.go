//go:build linux

package soak

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// Each test here soaks builds that have a deliberate break, and passes once the checker has reported the break.

// isReportedIn reports whether the checker's verdict has the violation that the break must cause. A break may first show in
// another way, which does not count. For example, a holder that was freed before its reply came is seen only by its fence.
func (b deliberateBreak) isReportedIn(verdict error) bool {
	return verdict != nil && strings.Contains(verdict.Error(), b.violation)
}

func TestTheCheckerCatchesDeliberateBreaks(t *testing.T) {
	testdb.Slow(t)
	testdb.SQLite.Need(t)

	for _, broken := range breaksIn(ofLocks) {
		t.Run(broken.name, func(t *testing.T) {
			t.Parallel()
			s := newSoak(t, buildWorker(t, broken.edits...))
			s.useSQLite()
			// Other workloads and faults would only slow the search.
			s.workloads = []string{protocol.Locks}
			s.faults = []fault{orderedFault(protocol.Latency, 1)}

			caught := func() bool {
				events := s.reportedEvents(history.Hold, history.Get, history.Swap, history.Retracted)
				return broken.isReportedIn(history.CheckSoFar(events))
			}
			// While workers run, a read can be reported before the swap that it saw. So the verdict that counts is
			// the one after they have gone. If that verdict never comes, workUntil fails the test at its time limit.
			for !caught() && !t.Failed() {
				s.workUntil(caught)
			}
		})
	}
}

func TestTheCheckerCatchesDeliberateBreaksOfTheServices(t *testing.T) {
	testdb.Slow(t)

	for _, broken := range breaksIn(ofServices) {
		t.Run(broken.name, func(t *testing.T) {
			t.Parallel()
			s := newServiceSoak(t, broken)

			began := time.Now()
			roundLength := 3 * time.Second
			for !t.Failed() {
				require.Less(t, time.Since(began), *timeLimit, "it was not caught")
				roundEnd := time.Now().Add(roundLength)
				s.workUntil(func() bool { return time.Now().After(roundEnd) })

				check := history.CheckSoFar
				if broken.needsDrain {
					s.drain()
					check = history.CheckDrained
				}
				if broken.isReportedIn(check(s.allEvents())) {
					return
				}
				roundLength += time.Second
			}
		})
	}
}

// newServiceSoak returns a soak of a broken build, with only the workload and the faults that the break names.
func newServiceSoak(t *testing.T, broken deliberateBreak) *soak {
	var s *soak
	switch {
	case broken.workload == protocol.XA:
		testdb.Postgres.Need(t)
		s = newSoak(t, buildWorker(t, broken.edits...))
		s.useBanks(testdb.Postgres.New(t), testdb.Postgres.New(t), testdb.Postgres.New(t))
	case broken.workload == protocol.Undo:
		testdb.Postgres.Need(t)
		s = newSoak(t, buildWorker(t, broken.edits...))
		s.useWallets(testdb.Postgres.New(t), testdb.Postgres.New(t), testdb.Postgres.New(t))
	case broken.onPostgres:
		testdb.Postgres.Need(t)
		s = newSoak(t, buildWorker(t, broken.edits...))
		s.useProxies(testdb.Postgres.New(t))
	default:
		testdb.SQLite.Need(t)
		s = newSoak(t, buildWorker(t, broken.edits...))
		s.useSQLite()
	}

	s.workloads = []string{broken.workload}
	s.faults = slices.DeleteFunc(s.faults, func(f fault) bool { return !slices.Contains(broken.faults, f.name) })
	return s
}

func TestTheCheckerCatchesADecisionThatIsReapedTooSoon(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	testdb.Postgres.Need(t)
	testdb.MariaDB.Need(t)

	broken := breaksIn(ofRetention)[0]
	s := newSoak(t, buildWorker(t, broken.edits...))
	server, direct := testdb.MariaDB.Private(t)
	mariaDB, closing := s.withClosingFault(t, server, direct, new(sync.Mutex))
	s.useBanks(testdb.Postgres.New(t), testdb.Postgres.New(t), mariaDB)
	s.faults = nil // the test inflicts its one fault itself

	began := time.Now()
	for !t.Failed() {
		require.Less(t, time.Since(began), *timeLimit, "it was not caught")
		s.workUntil(func() bool {
			if len(s.reportedEvents(history.Ended)) == 0 {
				return false // the transfers have yet to begin
			}
			return closing.inflict(nil, 0)
		})

		s.drain()
		if broken.isReportedIn(history.CheckDrained(s.allEvents())) {
			return
		}
		t.Log("a round has not shown it")
	}
}
