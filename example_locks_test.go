package dblock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock"
)

// Three processes try to ship one order. Guard keeps a process from writing after a later holder
// of the lock has, even if the process is paused in the middle of its transaction.
func ExampleLock_Guard() {
	fleet := exampleNewFleet(`CREATE TABLE orders AS SELECT 42 AS id, 'paid' AS state`)
	defer fleet.Close()

	shipOrder := func(ctx context.Context, store *dblock.Store) error {
		return store.Do(ctx, "order:42", func(ctx context.Context, lock *dblock.Lock) error {
			return store.Transact(ctx, func(tx *sql.Tx) error {
				if err := lock.Guard(ctx, tx); err != nil {
					return err
				}

				var state string
				if err := tx.QueryRowContext(ctx, `SELECT state FROM orders WHERE id = 42`).Scan(&state); err != nil {
					return err
				}
				fmt.Println("the order is", state)

				_, err := tx.ExecContext(ctx, `UPDATE orders SET state = 'shipped' WHERE id = 42`)
				return err
			})
		})
	}

	fleet.concurrently(3, func(_ int, store *dblock.Store) error {
		return shipOrder(context.Background(), store)
	})
	// Output:
	// the order is paid
	// the order is shipped
	// the order is shipped
}

// Acquire suits work that does not fit in one function. The lock's context lasts for as long as the lock is held.
func ExampleStore_Acquire() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	lock, err := fleet.stores[0].Acquire(ctx, "import", dblock.MaxWait(5*time.Second))
	exampleCheck(err)
	fmt.Println("while the lock is held:", lock.Context().Err())

	exampleCheck(lock.Release(ctx))
	fmt.Println("after its release:", lock.Context().Err())
	// Output:
	// while the lock is held: <nil>
	// after its release: context canceled
}

// A process skips an import that another process is already running.
func ExampleStore_TryAcquire() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	lock, err := fleet.stores[0].TryAcquire(ctx, "import")
	exampleCheck(err)

	_, err = fleet.stores[1].TryAcquire(ctx, "import")
	if errors.Is(err, dblock.ErrHeld) {
		fmt.Println("skipped: another process is importing")
	}

	exampleCheck(lock.Release(ctx))
	// Output: skipped: another process is importing
}

// Readers share a lock with each other. A writer has to wait until they have all released it.
func ExampleShared() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	firstReader, err := fleet.stores[0].Acquire(ctx, "cache", dblock.Shared())
	exampleCheck(err)
	secondReader, err := fleet.stores[1].Acquire(ctx, "cache", dblock.Shared())
	exampleCheck(err)
	fmt.Println("two readers hold the lock")

	_, err = fleet.stores[2].TryAcquire(ctx, "cache")
	fmt.Println("the writer has to wait:", errors.Is(err, dblock.ErrHeld))

	exampleCheck(firstReader.Release(ctx))
	exampleCheck(secondReader.Release(ctx))
	err = fleet.stores[2].Do(ctx, "cache", func(context.Context, *dblock.Lock) error {
		fmt.Println("the writer holds the lock")
		return nil
	})
	exampleCheck(err)
	// Output:
	// two readers hold the lock
	// the writer has to wait: true
	// the writer holds the lock
}

// A partner's API allows three calls at once, from all of the processes together.
func ExampleLimit() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	var permits []*dblock.Lock
	for _, store := range fleet.stores {
		permit, err := store.Acquire(ctx, "partner-api", dblock.Limit(3))
		exampleCheck(err)
		permits = append(permits, permit)
	}

	store := fleet.stores[0]
	_, err := store.TryAcquire(ctx, "partner-api", dblock.Limit(3))
	fmt.Println("a fourth has to wait:", errors.Is(err, dblock.ErrHeld))

	exampleCheck(permits[1].Release(ctx))
	err = store.Do(ctx, "partner-api", func(ctx context.Context, _ *dblock.Lock) error {
		holders, err := store.Holders(ctx, "partner-api")
		fmt.Println("calls under way:", len(holders))
		return err
	}, dblock.Limit(3))
	exampleCheck(err)
	// Output:
	// a fourth has to wait: true
	// calls under way: 3
}

// A transfer locks both of its accounts. It cannot deadlock with a transfer in the other direction.
func ExampleStore_AcquireAll() {
	fleet := exampleNewFleet(`CREATE TABLE accounts AS SELECT 'savings' AS name, 100 AS balance UNION SELECT 'current', 100`)
	defer fleet.Close()

	moveMoney := func(store *dblock.Store, group *dblock.Group, from, to string, amount int) error {
		ctx := group.Context() // ends if either lock is lost
		return store.Transact(ctx, func(tx *sql.Tx) error {
			for _, account := range []string{from, to} {
				if err := group.Lock(account).Guard(ctx, tx); err != nil {
					return err
				}
			}

			const add = `UPDATE accounts SET balance = balance + ? WHERE name = ?`
			if _, err := tx.ExecContext(ctx, add, -amount, from); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, add, amount, to)
			return err
		})
	}
	transfer := func(ctx context.Context, store *dblock.Store, from, to string, amount int) error {
		group, err := store.AcquireAll(ctx, []string{from, to})
		if err != nil {
			return err
		}
		err = moveMoney(store, group, from, to, amount)
		return errors.Join(err, group.Release(ctx))
	}

	fleet.concurrently(10, func(call int, store *dblock.Store) error {
		if call%2 == 0 {
			return transfer(context.Background(), store, "savings", "current", 10)
		}
		return transfer(context.Background(), store, "current", "savings", 3)
	})
	fmt.Println("savings:", fleet.queryInt(`SELECT balance FROM accounts WHERE name = 'savings'`))
	fmt.Println("current:", fleet.queryInt(`SELECT balance FROM accounts WHERE name = 'current'`))
	// Output:
	// savings: 65
	// current: 135
}

// One process leads at a time. When the leader shuts down, another takes over.
func ExampleStore_Lead() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	elected := make(chan struct{})
	ended := make(chan error)
	campaign := func(store *dblock.Store) {
		ended <- store.Lead(ctx, "indexer", func(ctx context.Context, _ *dblock.Lock) error {
			elected <- struct{}{}
			<-ctx.Done() // The leader's work goes here, and stops when ctx ends.
			return nil
		})
	}
	printNextLeader := func() {
		<-elected
		holders, err := fleet.stores[2].Holders(ctx, "indexer")
		exampleCheck(err)
		fmt.Println(holders[0].Owner, "leads")
	}

	go campaign(fleet.stores[0])
	printNextLeader()

	go campaign(fleet.stores[1])
	exampleCheck(fleet.stores[0].Shutdown(ctx))
	exampleCheck(<-ended)
	printNextLeader()

	exampleCheck(fleet.stores[1].Shutdown(ctx))
	exampleCheck(<-ended)
	// Output:
	// node-a leads
	// node-b leads
}

// One request locks a document for editing. A later request, in another process, finds the lock by its token.
func ExampleStore_Resume() {
	fleet := exampleNewFleet()
	defer fleet.Close()
	ctx := context.Background()

	lock, err := fleet.stores[0].Acquire(ctx, "document:7", dblock.NoRenew(), dblock.TTL(15*time.Minute))
	exampleCheck(err)
	token := lock.Token() // The client keeps the token between its requests.

	resumed, err := fleet.stores[1].Resume(ctx, "document:7", token)
	exampleCheck(err)
	fmt.Println("the same grant:", resumed.Fence() == lock.Fence())

	exampleCheck(resumed.Renew(ctx))
	exampleCheck(resumed.Release(ctx))
	// Output: the same grant: true
}
