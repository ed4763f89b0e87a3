//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/soak/history"
)

// A nameFamily is a set of locks' names that are used in one way: the prefix, followed by a number below size.
type nameFamily struct {
	prefix string
	size   int
}

var (
	// mixedNames are taken with every kind of lock, and have wait queues.
	mixedNames = nameFamily{prefix: "mixed", size: 6}
	// triedNames are never waited for, so it is their key rows that change hands.
	triedNames = nameFamily{prefix: "tried", size: 2}
	// coldNames rest long enough to be reaped.
	coldNames = nameFamily{prefix: "cold", size: 10}
	jobNames  = nameFamily{prefix: "job", size: 2}
	// bulkNames are seldom contended, and fill the statements that requests share.
	bulkNames = nameFamily{prefix: "bulk", size: 150}
)

func (f nameFamily) name(number int) string { return fmt.Sprint(f.prefix, number) }

func (a *agent) pickName(family nameFamily) string { return family.name(a.random.IntN(family.size)) }

// locksWorkload has five agents that do a little of everything, five that take bulk locks, and one that runs long jobs.
func (w *worker) locksWorkload() workload {
	variedStep := func(a *agent) { a.withTimeout(a.doAnything) }
	bulkStep := func(a *agent) { a.withTimeout(a.holdBulkLock) }
	return workload{
		steps: slices.Concat(
			slices.Repeat([]func(*agent){variedStep}, 5),
			slices.Repeat([]func(*agent){bulkStep}, 5),
			[]func(*agent){(*agent).runJobWithManyLocks},
		),
		// The workload leaves no work behind. A name that is not free is a failure at once.
		unfinished: func(ctx context.Context) (string, error) { return "", w.checkEveryNameIsFree(ctx) },
	}
}

func doNothing(context.Context, *dblock.Lock) error { return nil }

func (w *worker) checkEveryNameIsFree(ctx context.Context) error {
	for _, family := range []nameFamily{mixedNames, triedNames, coldNames, jobNames, bulkNames} {
		for number := range family.size {
			if err := w.store.Do(ctx, family.name(number), doNothing, dblock.MaxWait(0), dblock.TTL(10*time.Second)); err != nil {
				return fmt.Errorf("not free a TTL after the last fault: %w", err)
			}
		}
	}
	return nil
}

// withTimeout runs one operation. Now and then the timeout is so short that it ends in the middle of a request.
func (a *agent) withTimeout(operation func(context.Context) error) {
	timeout := 3 * time.Second
	if a.oneIn(20) {
		timeout = a.upTo(5 * time.Millisecond)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()

	err := operation(ctx)
	if err != nil && !errors.Is(err, dblock.ErrHeld) {
		time.Sleep(10 * time.Millisecond) // so as not to spin during an outage
	}
}

// doAnything picks an operation at random.
func (a *agent) doAnything(ctx context.Context) error {
	percentile := a.random.IntN(100)
	switch {
	case percentile < 20:
		return a.holdMixedLock(ctx)
	case percentile < 23:
		return a.holdGroup(ctx)
	case percentile < 31:
		return a.writeUnderGuard(ctx)
	case percentile < 37:
		return a.holdAndDowngrade(ctx)
	case percentile < 65:
		return a.misuseLock(ctx, a.pickName(triedNames))
	case percentile < 70:
		return a.holdColdLock(ctx)
	case percentile < 76:
		return a.runJob(ctx)
	default:
		return a.useRecord(ctx)
	}
}

// A lockMode is the weight and the limit of a claim.
type lockMode struct {
	weight int
	limit  int
}

// unlimited stands for the limit of a shared lock.
const unlimited = 1 << 30

var exclusive = lockMode{weight: 1, limit: 1}

func (m lockMode) options() []dblock.LockOption {
	if m.limit == unlimited {
		return []dblock.LockOption{dblock.Shared()}
	}
	return []dblock.LockOption{dblock.Limit(m.limit), dblock.Weight(m.weight)}
}

// holdTime is usually brief, and now and then long enough to need renewals.
func (a *agent) holdTime() time.Duration {
	if a.oneIn(150) {
		return a.upTo(2 * ttl)
	}
	return a.upTo(2 * time.Millisecond)
}

// reportHold keeps a lock for the given time, or until it is lost, and reports for how long its context was live. It returns
// that report, or false if the lock was lost before there was anything to report.
func (a *agent) reportHold(lock *dblock.Lock, mode lockMode, length time.Duration) (history.Event, bool) {
	hold := history.Event{
		Kind:   history.Hold,
		Name:   lock.Name(),
		ID:     a.newID(),
		Fence:  lock.Fence(),
		Weight: int64(mode.weight),
		Limit:  int64(mode.limit),
		From:   now(),
	}
	held := a.reportWhileLive(lock.Context(), &hold, length)
	return hold, held
}

// A holdRequest says which lock to take, how long to wait for it, and how long to keep it.
type holdRequest struct {
	name    string
	mode    lockMode
	length  time.Duration
	maxWait time.Duration
}

func (a *agent) hold(ctx context.Context, request holdRequest) error {
	// A context that can never end is a case of its own, so half of the requests get one.
	if a.oneIn(2) {
		ctx = context.WithoutCancel(ctx)
	}
	options := append([]dblock.LockOption{dblock.MaxWait(request.maxWait)}, request.mode.options()...)
	return a.store.Do(ctx, request.name, func(_ context.Context, lock *dblock.Lock) error {
		a.reportHold(lock, request.mode, request.length)
		return nil
	}, options...)
}

func (a *agent) holdBulkLock(ctx context.Context) error {
	return a.hold(ctx, holdRequest{name: a.pickName(bulkNames), mode: exclusive, length: a.upTo(time.Millisecond)})
}

// holdColdLock takes the one cold name that every worker is using just now.
func (a *agent) holdColdLock(ctx context.Context) error {
	current := epoch(700*time.Millisecond) % int64(coldNames.size)
	return a.hold(ctx, holdRequest{name: coldNames.name(int(current)), mode: exclusive})
}

// holdMixedLock takes an exclusive lock, a shared one, or part of a semaphore of three.
func (a *agent) holdMixedLock(ctx context.Context) error {
	limit := pick(a, 1, 1, 3, 3, unlimited)
	name := a.pickName(mixedNames)
	weight := 1 + a.random.IntN(min(limit, 3))
	if limit == unlimited {
		weight = 1
	}
	return a.hold(ctx, holdRequest{
		name:    name,
		mode:    lockMode{weight: weight, limit: limit},
		length:  a.holdTime(),
		maxWait: a.upTo(300 * time.Millisecond),
	})
}

// holdAndDowngrade reports an exclusive hold, and then a shared one that begins at the very moment at which the first ends.
func (a *agent) holdAndDowngrade(ctx context.Context) error {
	return a.store.Do(ctx, a.pickName(mixedNames), func(ctx context.Context, lock *dblock.Lock) error {
		hold, held := a.reportHold(lock, exclusive, a.holdTime())
		if !held {
			return nil
		}
		if a.oneIn(2) {
			_ = a.transact(func(tx appTx) error { return insertGuardedRow(tx, lock) }) // the table says whether it has committed
		}

		// The lock is at least shared whatever Downgrade returns, for as long as its context lives.
		err := lock.Downgrade(ctx)
		hold.ID = a.newID()
		hold.Value = history.Downgraded
		hold.Limit = unlimited
		hold.From = hold.To + 1
		a.reportWhileLive(lock.Context(), &hold, time.Duration(now()-hold.From)+a.upTo(30*time.Millisecond))
		return err
	}, dblock.MaxWait(300*time.Millisecond))
}

// holdGroup takes two names at once. They may be the same.
func (a *agent) holdGroup(ctx context.Context) error {
	first := a.pickName(mixedNames)
	second := a.pickName(mixedNames)
	group, err := a.store.AcquireAll(ctx, []string{first, second}, dblock.MaxWait(200*time.Millisecond))
	if err != nil {
		return err
	}

	a.reportHold(group.Lock(first), exclusive, a.holdTime())
	if second != first {
		a.reportHold(group.Lock(second), exclusive, 0)
	}
	return group.Release(ctx)
}

// misuseLock holds a lock to the very end of its lease, or goes on using one that was taken from it.
func (a *agent) misuseLock(ctx context.Context, name string) error {
	lock, err := a.store.TryAcquire(ctx, name, dblock.NoRenew(), dblock.TTL(400*time.Millisecond))
	if err != nil {
		return err
	}

	if a.oneIn(2) {
		a.reportHold(lock, exclusive, time.Second)
	} else {
		a.renewAfterRemoval(ctx, lock)
	}
	return lock.Release(ctx)
}

// renewAfterRemoval removes a lock without its handle's knowing, leaves others time to take the name, and then renews it.
func (a *agent) renewAfterRemoval(ctx context.Context, lock *dblock.Lock) {
	hold, held := a.reportHold(lock, exclusive, 0)
	if !held {
		return
	}
	if err := a.store.ForceRelease(ctx, lock.Name(), lock.Fence()); err != nil {
		return
	}
	time.Sleep(a.upTo(200 * time.Millisecond))

	// A renewal that succeeds says that the lock has been held all along, and the checker holds it to that.
	hold.To = now()
	if err := lock.Renew(ctx); err == nil {
		a.report(hold)
	}
}

// writeUnderGuard adds a row, with its lock's fence, in a guarded transaction.
func (a *agent) writeUnderGuard(ctx context.Context) error {
	return a.store.Do(ctx, a.pickName(mixedNames), func(_ context.Context, lock *dblock.Lock) error {
		_, held := a.reportHold(lock, exclusive, a.holdTime())
		if held && a.oneIn(10) {
			// The holder is removed without its knowing, so only the guard stands in its way.
			if err := a.store.ForceRelease(ctx, lock.Name(), lock.Fence()); err != nil {
				return err
			}
			time.Sleep(a.upTo(100 * time.Millisecond))
		}
		return a.transact(func(tx appTx) error { return insertGuardedRow(tx, lock) })
	}, dblock.MaxWait(300*time.Millisecond))
}

func insertGuardedRow(tx appTx, lock *dblock.Lock) error {
	if err := lock.Guard(tx.ctx, tx.sql); err != nil {
		return err
	}
	// The counter's row stays locked until the commit, so n is in commit order.
	if err := tx.exec(`UPDATE turns SET n = n + 1 WHERE name = ?`, lock.Name()); err != nil {
		return err
	}
	insert := fmt.Sprintf(`INSERT INTO writes (name, n, fence) SELECT name, n, %d FROM turns WHERE name = ?`, lock.Fence())
	return tx.exec(insert, lock.Name())
}
