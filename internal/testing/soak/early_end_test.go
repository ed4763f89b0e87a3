//go:build linux

package soak

import (
	"math"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
)

var outOfReach = target{grants: math.MaxInt32, faults: math.MaxInt32}

// newSoakWithAViolation returns a soak whose history already has two holders of the lock "forged" at once.
func newSoakWithAViolation(t *testing.T) *soak {
	s := newSoak(t, buildWorker(t))
	s.workloads = []string{protocol.Locks}
	for fence := range int64(2) {
		s.record(history.Event{Kind: history.Hold, Name: "forged", From: 1 + fence, To: 10, Fence: 1 + fence, Weight: 1, Limit: 1})
	}
	return s
}

func TestASoakThatRunsOutOfTimeChecksItsHistory(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	testdb.SQLite.Need(t)
	s := newSoakWithAViolation(t)
	s.useSQLite()
	s.timeLimit = 2 * time.Second

	err := s.run(outOfReach)
	require.ErrorIs(t, err, errShortOfTarget)
	require.ErrorContains(t, err, "forged")
}

func TestASoakThatLosesItsServerKeepsTheLogAndChecksItsHistory(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	testdb.Postgres.Need(t)
	s := newSoakWithAViolation(t)
	server, database := testdb.Postgres.Private(t)
	s.useProxies(database)
	var once sync.Once
	killAndDamage := func(*instance, float64) bool {
		once.Do(func() {
			server.Kill()
			assert.NoError(t, os.Truncate(filepath.Join(server.Dir, "data/global/pg_control"), 0))
			s.restart(server)
		})
		return false
	}
	s.faults = []fault{{name: serverKilled, weight: 1, inflict: killAndDamage}}

	err := s.run(outOfReach)
	require.ErrorContains(t, err, "forged")
	var lost *lostServerError
	require.ErrorAs(t, err, &lost)
	log, err := os.ReadFile(lost.logPath)
	require.NoError(t, err)
	require.Contains(t, string(log), "pg_control")
	require.NoError(t, os.Remove(lost.logPath))
}
