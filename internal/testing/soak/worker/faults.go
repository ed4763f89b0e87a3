//go:build linux

package main

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
)

// inflict causes a fault that must come from inside the process, and reports it once it is over.
func (w *worker) inflict(fault string) {
	switch fault {
	case protocol.RequestLost:
		<-w.tap.Once(faults.DropRequest)
	case protocol.ReplyLost:
		<-w.tap.Once(faults.DropReply)
	case protocol.Latency:
		w.delayReplies()
	case protocol.FileFull:
		keepFilesFromGrowing()
	case protocol.PoolUsedUp:
		w.fillPool()
	case protocol.LateCommit:
		w.commitLate()
	case protocol.GracefulStop:
		w.stopGracefully()
	default:
		log.Fatal("no such fault: ", fault)
	}
	w.report(history.Event{Kind: history.Fault, Name: fault})
}

// delayReplies makes the reply to every commit late, for half a second.
func (w *worker) delayReplies() {
	w.tap.Intercept(func(statement faults.Statement) error {
		err := statement.Run()
		if statement.Commits {
			time.Sleep(120 * time.Millisecond)
		}
		return err
	})

	// Left to chance, a worker this slow would seldom win a lock that others want next.
	a := w.newAgent()
	go func() { _ = a.misuseLock(context.Background(), a.pickName(bulkNames)) }()

	time.Sleep(500 * time.Millisecond)
	w.tap.Intercept(nil)
}

// keepFilesFromGrowing has this process's writes to files fail for a while, as on a full disk.
func keepFilesFromGrowing() {
	limitFileSize(1)
	time.Sleep(200 * time.Millisecond)
	limitFileSize(unix.RLIM_INFINITY)
	time.Sleep(200 * time.Millisecond)
}

func limitFileSize(bytes uint64) {
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}); err != nil {
		log.Fatal(err)
	}
}

// fillPool takes every connection that it can get, for longer than a TTL, as an application's slow queries would.
// It does so under a lock, and reports whether the full pool has cost it that lock.
func (w *worker) fillPool() {
	acquireCtx, cancelAcquire := context.WithTimeout(context.Background(), ttl)
	defer cancelAcquire()
	lock, acquireErr := w.store.Acquire(acquireCtx, "probe"+w.newID())

	ctx, cancel := context.WithTimeout(context.Background(), ttl*6/5)
	defer cancel()
	for ctx.Err() == nil {
		if conn, err := w.db.Conn(ctx); err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
	}
	if acquireErr != nil {
		return
	}

	err := lock.Release(ctx)
	lostToThePool := errors.Is(err, dblock.ErrLost) && strings.Contains(err.Error(), "pool is exhausted")
	w.report(history.Event{Kind: history.FullPool, Refused: lostToThePool})
}

// stopGracefully stops as an application would: it shuts the store down or closes it, and then closes the pool.
// It ignores the errors, since another fault may keep a release from reaching the database.
func (w *worker) stopGracefully() {
	w.stopping.Store(true)
	if rand.IntN(3) == 0 {
		_ = w.store.Close()
	} else {
		ctx, cancel := context.WithTimeout(context.Background(), 2*ttl)
		defer cancel()
		_ = w.store.Shutdown(ctx)
	}
	_ = w.db.Close()
}
