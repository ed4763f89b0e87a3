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
	d := find(t, store)
	if lock.Context().Err() != nil {
		t.Fatalf("dblocktest: losing %q: it is not held: %v", lock.Name(), context.Cause(lock.Context()))
	}
	host.Of(store).Lose(lock)
	blocked, freed := d.inTransaction(), make(chan struct{})
	go func() {
		defer close(freed)
		// The holder may have released it by now.
		err := store.ForceRelease(t.Context(), lock.Name(), lock.Fence())
		if err != nil && !errors.Is(err, dblock.ErrNotFound) && !blocked {
			t.Errorf("dblocktest: losing %q: %v", lock.Name(), err)
		}
	}()
	if t.Cleanup(func() { <-freed }); !blocked {
		<-freed
	}
}

// inTransaction reports whether somebody has the file for longer than dblock's own writes take.
func (d *database) inTransaction() bool {
	db, err := connect.Open(context.Background(), d.url+"?_pragma=busy_timeout(200)")
	if err != nil {
		return false
	}
	defer func() { _ = db.Close() }()
	_, err = db.ExecContext(context.Background(), `BEGIN IMMEDIATE; ROLLBACK`)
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
	db := find(t, store)
	db.settle()
	db.mu.Lock()
	defer db.mu.Unlock()
	db.ahead += d
	tables := map[sqldb.Prefix]*dblock.Store{}
	for peer := range db.pools {
		host.Of(peer).Advance(d)
		tables[host.Of(peer).DB().Prefix] = peer
	}
	for _, peer := range tables {
		if err := host.Of(peer).AgeLocks(context.Background(), d); err != nil {
			t.Fatalf("dblocktest: advancing the time: %v", err)
		}
	}
}

func (d *database) settle() {
	d.mu.Lock()
	stores := slices.Collect(maps.Keys(d.pools))
	d.mu.Unlock()
	for _, store := range stores {
		host.Of(store).Pacer().Wakeups.Broadcast() // work that has only just been committed is found now
	}
	time.Sleep(10 * time.Millisecond) // for a goroutine that has only just been started to make its call
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, store := range stores {
		select {
		case <-host.Of(store).Settled():
		case <-ctx.Done():
		}
	}
}
