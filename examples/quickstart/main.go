// Quickstart shows workers holding a lock one at a time, a dead holder's lock being taken over,
// and a stale version being refused. It uses the database in DBLOCK_URL, or else a temporary SQLite file.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "dblock-quickstart-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	url := cmp.Or(os.Getenv("DBLOCK_URL"), "sqlite:"+filepath.Join(dir, "locks.db"))

	// Each store has its own connections, as it would in a process of its own.
	stores := make([]*dblock.Store, 3)
	for i := range stores {
		db, err := connect.Open(ctx, url)
		if err != nil {
			return err
		}
		defer db.Close()

		stores[i], err = dblock.New(ctx, db)
		if err != nil {
			return err
		}
		defer stores[i].Close()
	}

	name := "quickstart:" + rand.Text()
	if err := holdOneAtATime(ctx, stores, name); err != nil {
		return err
	}
	if err := takeOver(ctx, stores[0], stores[1], name); err != nil {
		return err
	}
	return refuseStale(ctx, stores[0], stores[1], name)
}

// holdOneAtATime has a worker on each store ask for the same lock at once.
func holdOneAtATime(ctx context.Context, stores []*dblock.Store, name string) error {
	fmt.Println("Three workers take turns:")
	var inside atomic.Int32
	errs := make([]error, len(stores))
	var wg sync.WaitGroup
	for i, store := range stores {
		wg.Go(func() {
			errs[i] = store.Do(ctx, name, func(_ context.Context, lock *dblock.Lock) error {
				workersInside := inside.Add(1)
				defer inside.Add(-1)
				if workersInside > 1 {
					return errors.New("two workers were inside at once")
				}
				fmt.Printf("  worker %d has the lock, with fence %d\n", i+1, lock.Fence())
				time.Sleep(100 * time.Millisecond)
				return nil
			})
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

// takeOver has the second store wait for a lock that the first never releases.
func takeOver(ctx context.Context, first, second *dblock.Store, name string) error {
	fmt.Println("A holder dies, with a TTL of 1s:")
	// To the database, a holder that never renews is one that has died.
	dead, err := first.Acquire(ctx, name, dblock.TTL(time.Second), dblock.NoRenew())
	if err != nil {
		return err
	}

	began := time.Now()
	return second.Do(ctx, name, func(_ context.Context, lock *dblock.Lock) error {
		firstHasLostIt := errors.Is(context.Cause(dead.Context()), dblock.ErrLost)
		if !firstHasLostIt || lock.Fence() <= dead.Fence() {
			return errors.New("the lock was taken from a live holder")
		}
		fmt.Printf("  another takes over after %v, with a higher fence\n", time.Since(began).Round(100*time.Millisecond))
		return nil
	}, dblock.MaxWait(30*time.Second))
}

// refuseStale has both stores write a record that they have seen at the same version.
func refuseStale(ctx context.Context, first, second *dblock.Store, key string) error {
	fmt.Println("Two writers start from the same version:")
	seen, err := first.CompareAndSwap(ctx, key, 0, []byte("draft"))
	if err != nil {
		return err
	}

	newer, err := first.CompareAndSwap(ctx, key, seen.Version, []byte("first"))
	if err != nil {
		return err
	}
	_, err = second.CompareAndSwap(ctx, key, seen.Version, []byte("second"))
	if !errors.Is(err, dblock.ErrConflict) {
		return errors.Join(errors.New("the stale version was not refused"), err)
	}
	fmt.Println("  the first is stored, and the second is refused")
	return first.CompareAndDelete(ctx, key, newer.Version)
}
