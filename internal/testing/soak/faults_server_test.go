//go:build linux

package soak

import (
	"context"
	"database/sql"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// serverFaults returns the faults of a server itself. admin and app are its database, for its administrator and for the workers.
func (s *soak) serverFaults(server *testdb.Server, admin, app testdb.Database) []fault {
	serverMu := new(sync.Mutex)
	return []fault{
		serverFault(serverKilled, 1, serverMu, func() bool { return s.killAndRestart(server) }),
		serverFault("read-only", 1, serverMu, func() bool { return s.makeReadOnly(admin) }),
		serverFault("out of connections", 1, serverMu, func() bool { return s.useUpConnections(app) }),
	}
}

// serverFault returns a fault that strikes every instance alike. Those that share serverMu never overlap: one that is picked
// while another is under way does not happen.
func serverFault(name string, weight int, serverMu *sync.Mutex, disturb func() bool) fault {
	inflict := func(*instance, float64) bool {
		if !serverMu.TryLock() {
			return false
		}
		defer serverMu.Unlock()
		return disturb()
	}
	return fault{name: name, weight: weight, inflict: inflict}
}

// A lostServerError says that a server has not come back after it was killed.
type lostServerError struct{ logPath string }

func (e *lostServerError) Error() string {
	return "the server has failed its own crash recovery, which is no violation of dblock's: its log is in " + e.logPath
}

func (s *soak) killAndRestart(server *testdb.Server) bool {
	server.Kill()
	return s.restart(server)
}

// restart keeps the log of a server that does not come back, since the server's folder goes with the test.
func (s *soak) restart(server *testdb.Server) bool {
	failure := server.Restart() // the error has the log
	if failure == nil {
		return true
	}

	lost := &lostServerError{logPath: filepath.Join(os.TempDir(), filepath.Base(server.Dir)+".log")}
	assert.NoError(s.t, os.WriteFile(lost.logPath, []byte(failure.Error()), 0o600))
	s.lostServer.Store(lost)
	return false
}

func (s *soak) makeReadOnly(admin testdb.Database) bool {
	err := admin.Exec(admin.Engine.ReadOnly(true)...)
	time.Sleep(ttl / 2)

	makeWritable := func() bool { return admin.Exec(admin.Engine.ReadOnly(false)...) == nil }
	assert.Eventually(s.t, makeWritable, time.Minute, 10*time.Millisecond)
	return err == nil
}

// keepSnapshot opens a transaction that keeps the server from clearing finished rows, for up to ten TTLs. Other faults go on meanwhile.
func (s *soak) keepSnapshot(_ *instance, severity float64) bool {
	ctx, cancel := context.WithTimeout(s.t.Context(), ttl+scale(9*ttl, severity))
	context.AfterFunc(ctx, cancel)
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead}) // it is rolled back when ctx ends
	return err == nil && tx.QueryRowContext(ctx, `SELECT COUNT(*) FROM turns`).Scan(new(int)) == nil
}

// useUpConnections cuts the workers' connections, and then opens its own until the server refuses one.
func (s *soak) useUpConnections(app testdb.Database) bool {
	pool, err := sql.Open(app.DSN())
	if !assert.NoError(s.t, err) {
		return false
	}
	defer pool.Close()

	for i := range s.instances {
		s.instances[i].proxy.Reset()
	}
	for range 100 {
		conn, err := pool.Conn(s.t.Context())
		if err != nil {
			time.Sleep(ttl / 2)
			return true
		}
		defer conn.Close()
	}
	return false
}
