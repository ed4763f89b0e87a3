package dblocktest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/sqldb"
)

// Lose makes a lock be lost, as if its lease had run out. When it returns, the
// lock's context has ended with [dblock.ErrLost], and its next Guard gives that too.
// store is any store on the lock's database.
//
// Others can then acquire the lock. If a write transaction is open, which has the
// whole of a SQLite file, Lose does not wait for it, and they can once it has ended.
func Lose(t testing.TB, store *dblock.Store, lock *dblock.Lock) {
	t.Helper()
	db := databaseOf(t, store)
	if lock.Context().Err() != nil {
		t.Fatalf("dblocktest: losing %q: it is not held: %v", lock.Name(), context.Cause(lock.Context()))
	}
	host.Of(store).Lose(lock)

	// The row is freed in the background, since that write may have to wait for the caller's own transaction.
	blocked := db.hasOpenWriter()
	freed := make(chan struct{})
	go func() {
		defer close(freed)
		// ErrNotFound means that the holder has released the lock by now.
		err := store.ForceRelease(t.Context(), lock.Name(), lock.Fence())
		if err != nil && !errors.Is(err, dblock.ErrNotFound) && !blocked {
			t.Errorf("dblocktest: losing %q: %v", lock.Name(), err)
		}
	}()
	t.Cleanup(func() { <-freed })
	if !blocked {
		<-freed
	}
}

// hasOpenWriter reports whether somebody has the file locked for longer than dblock's own writes take.
func (db *database) hasOpenWriter() bool {
	probe, err := connect.Open(context.Background(), db.url+"?_pragma=busy_timeout(200)")
	if err != nil {
		return false
	}
	defer func() { _ = probe.Close() }()
	_, err = probe.ExecContext(context.Background(), `BEGIN IMMEDIATE; ROLLBACK`)
	return err != nil
}

// Advance moves time forward by d, for store and its peers. Ticks, retries and messages that fall due are
// started, and Advance does not wait for them. Records and runs expire, and so do
// [dblock.NoRenew] locks and [dblock.HoldAtLeast]. Other locks stay held, as renewal would have
// kept them, and [dblock.MaxWait] and [dblock.MaxHold] stay on real time.
//
// It is one leap, as if the fleet had been asleep: of the ticks that it passes only the last
// runs, unless under [dblock.CatchUp]. First it gives a Schedule that has only just been called,
// and attempts that are under way, up to a second to come to rest.
func Advance(t testing.TB, store *dblock.Store, d time.Duration) {
	t.Helper()
	if d < 0 {
		t.Fatalf("dblocktest: time cannot go back by %v", -d)
	}

	db := databaseOf(t, store)
	db.settle()

	db.mu.Lock()
	defer db.mu.Unlock()
	db.ahead += d

	// Each store has its own time to move, but stores with one prefix share their rows, which must age only once.
	onePerPrefix := map[sqldb.Prefix]*dblock.Store{}
	for peer := range db.pools {
		host.Of(peer).Advance(d)
		onePerPrefix[host.Of(peer).DB().Prefix] = peer
	}
	for _, peer := range onePerPrefix {
		if err := host.Of(peer).AgeLocks(context.Background(), d); err != nil {
			t.Fatalf("dblocktest: advancing the time: %v", err)
		}
	}
}

// settle gives the stores' work up to a second to finish, so that the time does not move in the middle of it.
func (db *database) settle() {
	db.mu.Lock()
	stores := slices.Collect(maps.Keys(db.pools))
	db.mu.Unlock()

	// Work that has only just been committed is found now, and a goroutine that has only just been started makes its call.
	for _, store := range stores {
		host.Of(store).Pacer().Wakeups.Broadcast()
	}
	time.Sleep(10 * time.Millisecond)

	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, store := range stores {
		select {
		case <-host.Of(store).Settled():
		case <-ctx.Done():
		}
	}
}
