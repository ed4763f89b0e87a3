//go:build linux

package soak

import (
	"context"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// processFaults returns the faults that need neither a network nor a server, and so are part of every soak.
func (s *soak) processFaults() []fault {
	return []fault{
		{name: workerKilled, weight: 12, inflict: s.killAndReplaceWorker},
		{name: workerStopped, weight: 8, inflict: s.suspendWorker},
		{name: protocol.GracefulStop, weight: 12, inflict: s.stopAndReplaceWorker},
		orderedFault(protocol.PoolUsedUp, 8),
		{name: "outside transaction", weight: 4, inflict: s.blockLockRow},
	}
}

// orderedFaultLengths says how long to leave a worker after an order, so that orders do not pile up. The others need no time.
var orderedFaultLengths = map[string]time.Duration{
	protocol.Latency:    ttl,
	protocol.FileFull:   ttl / 2,
	protocol.LateCommit: ttl,
	protocol.PoolUsedUp: ttl * 3 / 2,
}

// orderedFault returns a fault that the worker inflicts on itself when it is ordered to, and then reports.
func orderedFault(name string, weight int) fault {
	inflict := func(victim *instance, _ float64) bool {
		victim.order(name)
		time.Sleep(orderedFaultLengths[name])
		return false
	}
	return fault{name: name, weight: weight, inflict: inflict}
}

func (s *soak) killAndReplaceWorker(victim *instance, _ float64) bool {
	victim.killWorker()
	s.startWorker(victim)
	return true
}

// suspendWorker freezes a process until its leases have expired.
func (s *soak) suspendWorker(victim *instance, severity float64) bool {
	process := victim.worker.cmd.Process
	assert.NoError(s.t, process.Signal(syscall.SIGSTOP))
	time.Sleep(ttl + scale(ttl/2, severity))
	return assert.NoError(s.t, process.Signal(syscall.SIGCONT))
}

// stopAndReplaceWorker has a worker stop gracefully. The worker reports that fault itself.
func (s *soak) stopAndReplaceWorker(victim *instance, _ float64) bool {
	victim.order(protocol.GracefulStop)
	select {
	case <-victim.worker.stopped:
	case <-time.After(20 * ttl): // the worker is still starting, or an earlier order holds it up
	}

	victim.killWorker()
	s.startWorker(victim)
	return false
}

// blockLockRow keeps a transaction open that has written to a busy lock's row, as an operator's forgotten session might.
func (s *soak) blockLockRow(_ *instance, severity float64) bool {
	name := "'mixed0'"
	if s.database.Engine == testdb.SQLite {
		name = "CAST('mixed0' AS BLOB)" // names are stored as bytes, which SQLite never finds equal to a text
	}

	tx, err := s.db.BeginTx(s.t.Context(), nil)
	if err != nil {
		return false
	}
	defer func() { _ = tx.Rollback() }()

	ctx, cancel := context.WithTimeout(s.t.Context(), ttl)
	defer cancel()
	_, err = tx.ExecContext(ctx, `UPDATE dblock_locks SET ttl = ttl + 1 WHERE space = 0 AND name = `+name+` AND slot = 0`)
	time.Sleep(scale(ttl*3/2, severity))
	return err == nil
}
