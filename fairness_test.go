package dblock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestFirstComeFirstServed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		holder := env.MustAcquire(env.A, "x")
		stores := []*dblock.Store{env.B, env.A, env.Store(), env.B, env.A, env.A}
		var waitQueue []<-chan harness.AcquireResult
		for _, store := range stores {
			waitQueue = append(waitQueue, env.StartWaiter(env.Ctx, store, "x"))
		}
		claims := env.Claims("x")
		env.Len(claims, 7)
		for i, waiter := range waitQueue {
			env.True(claims[i+1].Waiting)
			env.MustRelease(holder)
			env.MustRefuse(env.A, "x")
			holder = env.AwaitGrant(waiter)
			env.Equal(claims[i+1].Fence, holder.Fence())
			holders, err := env.B.Holders(env.Ctx, "x")
			env.NoError(err)
			env.Len(holders, 1)
			env.Equal(claims[i+1].Note, holders[0].Note)
		}
	})
}

// A holder releases and at once acquires again. The waiter must be served in between.
func TestALoopDoesNotPassAWaiter(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		holder := env.MustAcquire(env.A, "x")
		for range 5 {
			var served atomic.Bool
			done := env.Go(func() error {
				return env.B.Do(env.Ctx, "x", func(context.Context, *dblock.Lock) error {
					served.Store(true)
					return nil
				})
			})

			env.Until("b waits", func() bool { return len(env.Claims("x")) == 2 })
			env.MustRelease(holder)
			var err error
			holder, err = env.A.Acquire(env.Ctx, "x")
			env.NoError(err)
			env.True(served.Load())
			env.NoError(harness.Await(env, done))
		}
	})
}

func TestAWaiterThatGivesUpLeaves(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		reader := env.MustAcquire(env.A, "x", dblock.Shared())
		ctx, cancel := context.WithCancel(env.Ctx)
		writer := env.StartWaiter(ctx, env.B, "x")
		env.MustRefuse(env.A, "x", dblock.Shared())
		behind := env.StartWaiter(env.Ctx, env.A, "x", dblock.Shared())
		cancel()
		env.ErrorIs(harness.Await(env, writer).Err, context.Canceled)
		env.MustRelease(env.AwaitGrant(behind), reader)
		env.Equal(1, env.CountRows("dblock_locks"), "only the key row")
	})
}

// A waiter's row has a short lease, which is renewed while it waits, and becomes the full TTL with the grant.
func TestAWinnerGetsAFullLeaseAndKeepsItsPlace(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		holder := env.MustAcquire(env.A, "x")
		waiter := env.StartWaiter(env.Ctx, env.B, "x", dblock.TTL(time.Hour))
		ticket := env.Claims("x")[1]
		env.LessOrEqual(ticket.Expires.Sub(ticket.Since), 5*time.Second)

		env.Until("its first lease has passed", func() bool {
			return env.Claims("x")[1].Expires.Sub(ticket.Expires) > 4*time.Second
		})
		env.MustRelease(holder)
		env.Equal(ticket.Fence, env.AwaitGrant(waiter).Fence())
		won := env.Claims("x")[0]
		env.WithinDuration(won.Since.Add(time.Hour), won.Expires, time.Millisecond)
		env.True(won.Since.After(ticket.Expires))
	})
}

func TestAWaiterWhoseRowIsGoneDrawsAgain(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		holder := env.MustAcquire(env.A, "x")
		waiter := env.StartWaiter(env.Ctx, env.B, "x")
		old := env.Claims("x")[1].Fence
		env.NoError(env.A.ForceRelease(env.Ctx, "x", old))
		env.Until("it is back", func() bool { return len(env.Claims("x")) == 2 })
		env.Empty(waiter)
		env.MustRelease(holder)
		env.Greater(env.AwaitGrant(waiter).Fence(), old)
	})
}

func TestReadersAndWriters(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		first := env.MustAcquire(env.A, "x", dblock.Shared())
		second := env.MustAcquire(env.B, "x", dblock.Shared())
		env.MustRefuse(env.A, "x")
		writer := env.StartWaiter(env.Ctx, env.B, "x")
		third := env.StartWaiter(env.Ctx, env.A, "x", dblock.Shared())
		fourth := env.StartWaiter(env.Ctx, env.B, "x", dblock.Shared())
		var shape []string
		for _, claim := range env.Claims("x") {
			shape = append(shape, fmt.Sprint(claim.Shared, claim.Waiting, claim.Limit))
		}
		env.Equal([]string{"true false 0", "true false 0", "false true 1", "true true 0", "true true 0"}, shape)

		env.MustRelease(second, first)
		writeLock := env.AwaitGrant(writer)
		env.Greater(writeLock.Fence(), second.Fence())
		env.Empty(third)
		env.MustRelease(writeLock)
		env.MustRelease(env.AwaitGrant(fourth), env.AwaitGrant(third))
	})
}

func TestSemaphore(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		five := dblock.Limit(5)
		three := env.MustAcquire(env.A, "x", five, dblock.Weight(3))
		env.MustRefuse(env.B, "x", five, dblock.Weight(3))
		env.MustRefuse(env.B, "x", dblock.Limit(3))

		two := env.MustAcquire(env.B, "x", five, dblock.Weight(2))
		env.MustRefuse(env.A, "x", five)
		four := env.StartWaiter(env.Ctx, env.A, "x", five, dblock.Weight(4))
		env.MustRelease(three)
		env.MustRefuse(env.B, "x", five)
		env.MustRelease(two)
		env.AwaitGrant(four)
		env.MustAcquire(env.B, "x", five)
	})
}

func TestLoadRacingTriesFillThePermits(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		stores := env.Stores(6)
		for round := range 8 {
			env.Equal(5, countWinners(env, stores, 5+2*round, fmt.Sprint("even", round), dblock.Limit(5)))

			// Tries that cannot fit come and go, and must not cost one that can its permit.
			name := fmt.Sprint("uneven", round)
			var used atomic.Int64
			env.NoError(harness.Concurrently(12, func(i int) error {
				weight := 1 + 2*min(i%3, 1)
				_, err := stores[i%6].TryAcquire(env.Ctx, name, dblock.Limit(5), dblock.Weight(weight))
				if err == nil {
					used.Add(int64(weight))
				} else if !errors.Is(err, dblock.ErrHeld) {
					return err
				}
				return nil
			}))
			env.Contains([]int64{4, 5}, used.Load())
			if used.Load() == 4 {
				for _, claim := range env.Claims(name) {
					env.Equal(1, claim.Weight, "a permit is left only if all four light tries got theirs")
				}
			}
		}
	})
}

// Sixty-four readers take a shared lock without a break. A long-lived reader must keep its lease, and a writer must get in.
func TestLoadReadersStarveNobody(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		stores := env.Stores(4)
		ctx, stop := context.WithCancel(env.Ctx)
		defer stop()
		var reading, grants atomic.Int64
		// It is renewed through the whole storm.
		steady := env.MustAcquire(env.A, "x", dblock.Shared(), dblock.TTL(3*time.Second))
		readers := env.Go(func() error {
			return harness.Concurrently(64, func(i int) error {
				for ctx.Err() == nil {
					lock, err := stores[i%4].Acquire(env.Ctx, "x", dblock.Shared())
					if err != nil {
						return err
					}
					reading.Add(1)
					time.Sleep(time.Millisecond)
					reading.Add(-1)
					grants.Add(1)
					if err := lock.Release(env.Ctx); err != nil {
						return err
					}
				}
				return nil
			})
		})

		first := env.Claims("x")[0].Expires
		env.Until("it has outlived its first lease", func() bool { return env.Claims("x")[0].Expires.Sub(first) > 3*time.Second })
		env.MustRelease(steady)
		for range 3 {
			writer := env.StartWaiter(env.Ctx, env.B, "x")
			before := grants.Load()
			lock := env.AwaitGrant(writer)
			env.Zero(reading.Load())
			env.LessOrEqual(grants.Load()-before, int64(64), "only the readers already in the wait queue go first")
			env.MustRelease(lock)
		}

		stop()
		env.NoError(harness.Await(env, readers))
		env.Empty(env.Log())
	})
}

// The waiters of one store must poll together, whether they wait for one name or for many.
func TestLoadAThousandWaitersShareTheirQueries(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		waiters := env.Scaled(1000)
		for _, names := range []int{1, waiters / 5} {
			store, tap := env.TappedStore()
			holders := make([]*dblock.Lock, names)
			env.NoError(harness.Concurrently(names, func(i int) (err error) {
				holders[i], err = env.A.Acquire(env.Ctx, fmt.Sprint(i))
				return err
			}))
			// The first tenth are served, and the rest then give up.
			ctx, giveUp := context.WithCancel(env.Ctx)
			var grants atomic.Int64
			served := env.Go(func() error {
				return harness.Concurrently(waiters, func(i int) error {
					err := store.Do(ctx, fmt.Sprint(i%names), doNothing)
					if err == nil && int(grants.Add(1)) == waiters/10 {
						giveUp()
					}
					if errors.Is(err, context.Canceled) {
						return nil
					}
					return err
				})
			})
			env.Until("all wait", func() bool {
				return env.Number(`SELECT COUNT(*) FROM dblock_locks WHERE state = 2 AND fence > 0`) == int64(waiters)
			})

			time.Sleep(500 * time.Millisecond) // the polls of the newest slow down
			// On SQLite a group is one transaction with a statement for each row.
			var trips atomic.Int64
			tap.Intercept(countTrips(&trips))
			began := time.Now()
			time.Sleep(2 * time.Second)
			env.Less(float64(trips.Load())/time.Since(began).Seconds(), 60.0)
			tap.Intercept(nil)

			env.MustRelease(holders...)
			env.NoError(harness.Await(env, served))
			env.NoError(store.Close())
			env.Empty(env.Claims(""))
		}
	})
}

// A modelClaim is a place in the model's wait queue.
type modelClaim struct {
	id            string
	weight, limit int // a limit of 0 is shared
	lock          *dblock.Lock
	result        chan harness.AcquireResult
	giveUp        context.CancelFunc
}

// admits reports whether all the claims can be inside at once.
func admits(claims []*modelClaim) bool {
	total := 0
	for _, claim := range claims {
		total += claim.weight
	}
	return !slices.ContainsFunc(claims, func(c *modelClaim) bool { return c.limit != 0 && total > c.limit })
}

// A modelMachine drives real stores on one name, beside a model that is only a slice.
type modelMachine struct {
	env       *harness.Env
	name      string
	serial    int
	waitQueue []*modelClaim
	past      []*modelClaim // every grant
}

// draw chooses the terms of a new claim, and the store that is to make it.
func (m *modelMachine) draw(t *rapid.T) (*modelClaim, *dblock.Store, []dblock.LockOption) {
	m.serial++
	claim := &modelClaim{id: fmt.Sprint(m.serial), weight: 1, limit: rapid.IntRange(0, 3).Draw(t, "limit")}
	opts := []dblock.LockOption{dblock.Note(claim.id), dblock.TTL(time.Hour), dblock.Shared()}
	if claim.limit > 0 {
		claim.weight = rapid.IntRange(1, claim.limit).Draw(t, "weight")
		opts = append(opts[:2], dblock.Limit(claim.limit), dblock.Weight(claim.weight))
	}
	if rapid.Bool().Draw(t, "b") {
		return claim, m.env.B, opts
	}
	return claim, m.env.A, opts
}

func (m *modelMachine) acquire(t *rapid.T) {
	c, store, opts := m.draw(t)
	ctx, cancel := context.WithCancel(m.env.Ctx)
	c.result = make(chan harness.AcquireResult, 1)
	c.giveUp = cancel
	go func() {
		lock, err := store.Acquire(ctx, m.name, opts...)
		c.result <- harness.AcquireResult{Lock: lock, Err: err}
	}()
	m.waitQueue = append(m.waitQueue, c)
	m.env.Until("it is listed", func() bool {
		return slices.ContainsFunc(m.env.Claims(m.name), func(claim dblock.Claim) bool { return claim.Note == c.id })
	})
}

func (m *modelMachine) try(t *rapid.T) {
	claim, store, opts := m.draw(t)
	lock, err := store.TryAcquire(m.env.Ctx, m.name, opts...)
	if !admits(append(slices.Clip(m.waitQueue), claim)) {
		require.ErrorIs(t, err, dblock.ErrHeld)
		return
	}
	require.NoError(t, err)
	m.waitQueue = append(m.waitQueue, claim)
	m.grant(t, claim, lock)
}

// grant records a grant, whose fence must be above that of every earlier grant that it conflicts with.
func (m *modelMachine) grant(t *rapid.T, claim *modelClaim, lock *dblock.Lock) {
	for _, earlier := range m.past {
		if !admits([]*modelClaim{earlier, claim}) {
			require.Greater(t, lock.Fence(), earlier.lock.Fence())
		}
	}
	claim.lock = lock
	m.past = append(m.past, claim)
}

// downgrade makes an exclusive holder a shared one, in its place.
func (m *modelMachine) downgrade(t *rapid.T) {
	i := slices.IndexFunc(m.waitQueue, func(c *modelClaim) bool { return isHolding(c) && c.weight == c.limit })
	if i < 0 {
		t.Skip("there is none")
	}
	claim := m.waitQueue[i]
	require.NoError(t, claim.lock.Downgrade(m.env.Ctx))
	m.past = append(m.past, new(*claim)) // later fences must still be above that of its exclusive time
	claim.weight = 1
	claim.limit = 0
}

func isHolding(c *modelClaim) bool { return c.lock != nil }

func isWaiting(c *modelClaim) bool { return c.lock == nil }

// remove takes a random one of the eligible claims out of the model.
func (m *modelMachine) remove(t *rapid.T, eligible func(*modelClaim) bool) *modelClaim {
	candidates := slices.DeleteFunc(slices.Clone(m.waitQueue), func(c *modelClaim) bool { return !eligible(c) })
	if len(candidates) == 0 {
		t.Skip("there is none")
	}
	chosen := candidates[rapid.IntRange(0, len(candidates)-1).Draw(t, "which")]
	m.waitQueue = slices.DeleteFunc(m.waitQueue, func(c *modelClaim) bool { return c == chosen })
	return chosen
}

// check waits for the grants that the model expects, and then compares the wait queues.
func (m *modelMachine) check(t *rapid.T) {
	var want []string
	for i, claim := range m.waitQueue {
		if claim.lock == nil && admits(m.waitQueue[:i+1]) {
			m.grant(t, claim, m.env.AwaitGrant(claim.result))
		}
		require.Empty(t, claim.result, "granted out of turn")
		want = append(want, fmt.Sprint(claim.id, claim.lock == nil, claim.weight, claim.limit))
	}

	var got []string
	for _, claim := range m.env.Claims(m.name) {
		got = append(got, fmt.Sprint(claim.Note, claim.Waiting, claim.Weight, claim.Limit))
	}
	require.Equal(t, want, got)
}

// Random acquires, downgrades, releases, expiries and reaps go to two stores and to a model, whose wait queues must stay the same.
func TestLoadStoresAgreeWithAModel(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		runs := 0
		rapid.Check(env.T, func(t *rapid.T) {
			runs++
			model := &modelMachine{env: env, name: fmt.Sprintf("%d.", runs)}
			t.Repeat(map[string]func(*rapid.T){
				"":          model.check,
				"acquire":   model.acquire,
				"try":       model.try,
				"downgrade": model.downgrade,
				"release":   func(t *rapid.T) { require.NoError(t, model.remove(t, isHolding).lock.Release(env.Ctx)) },
				"expire":    func(t *rapid.T) { expireClaim(env, model.remove(t, isHolding).lock) },
				"give up": func(t *rapid.T) {
					claim := model.remove(t, isWaiting)
					claim.giveUp()
					require.ErrorIs(t, harness.Await(env, claim.result).Err, context.Canceled)
					env.Until("it has left", func() bool { return len(env.Claims(model.name)) == len(model.waitQueue) })
				},
				"reap": func(*rapid.T) {
					env.Exec(`UPDATE dblock_locks SET counter = counter - 120000000, expires = 1 WHERE slot = 0 AND state = 0 AND queued = 0`)
					env.Reap()
				},
			})
			for _, claim := range model.waitQueue {
				if claim.lock == nil {
					claim.giveUp()
				}
			}
		})
	})
}
