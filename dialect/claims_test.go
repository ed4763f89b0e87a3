package dialect_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// claimStorage lets a test play the network, by sending a request of its own making.
func claimStorage(env *harness.Env) storage.Claims {
	prefix, err := sqldb.ParsePrefix(sqldb.DefaultPrefix)
	env.NoError(err)
	d := storage.Handle(env.Engine.Dialect()).Dialect()
	db, err := sqldb.Open(env.Ctx, env.DB, d.Engine(), prefix)
	env.NoError(err)
	env.T.Cleanup(db.Close)
	return d.Tables(db).Claims
}

// A copy of the request that gave a waiter its ticket arrives after that waiter has held the lock and been forced out.
func TestALateDrawDoesNotReviveAForcedOutHolder(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		first := env.MustAcquire(env.B, "x")
		waiter := env.StartWaiter(env.Ctx, env.A, "x")
		env.MustRelease(first)
		holder := env.AwaitGrant(waiter)
		key := storage.Key{Name: storage.Name{Text: "x"}, Slot: env.Number(`SELECT MAX(slot) FROM dblock_locks`)}
		env.NoError(env.B.ForceRelease(env.Ctx, "x", holder.Fence()))
		env.MustAcquire(env.B, "x")

		env.NoError(claimStorage(env).Draw(env.Ctx, storage.Claim{
			Ref:   storage.Ref{Key: key, Token: holder.Token()},
			Terms: storage.Terms{TTL: time.Hour, Weight: 1, Limit: 1},
			State: storage.Waiting,
			Lease: time.Hour,
		}))
		env.ErrorIs(holder.Renew(env.Ctx), dblock.ErrLost)
	})
}

// The network may repeat any request, or deliver it late. The test sends such copies straight to the claim storage.
func TestRepeatsAndLateCopiesChangeNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		claimStore := claimStorage(env)
		claim := func(slot int64, token string, state storage.State) storage.Claim {
			return storage.Claim{
				Ref:   storage.Ref{Key: storage.Key{Name: storage.Name{Text: "x"}, Slot: slot}, Token: token},
				Terms: storage.Terms{TTL: time.Hour, Weight: 1, Limit: 1},
				State: state,
				Lease: time.Hour,
			}
		}

		take := func(claim storage.Claim) {
			_, err := claimStore.Take(env.Ctx, []storage.Claim{claim})
			env.NoError(err)
		}
		extend := func(claim storage.Claim, lease time.Duration) storage.Outcome {
			results, err := claimStore.Extend(env.Ctx, []storage.Extension{{Ref: claim.Ref, Lease: lease}})
			env.NoError(err)
			return results[0].Outcome
		}
		release := func(claim storage.Claim) {
			_, err := claimStore.Release(env.Ctx, []storage.Release{{Ref: claim.Ref}})
			env.NoError(err)
		}

		gone := claim(0, "gone", storage.Holding)
		take(gone)
		release(gone)
		take(gone)
		env.Equal(storage.Refused, extend(gone, time.Hour))
		env.Empty(env.Claims(""))

		holder := claim(0, "holder", storage.Holding)
		first := claim(9, "first", storage.Waiting)
		second := claim(3, "second", storage.Waiting)
		take(holder)
		alone := env.Claims("")
		take(holder)
		env.Equal(alone, env.Claims(""))
		env.NoError(claimStore.Draw(env.Ctx, first))
		env.NoError(claimStore.Draw(env.Ctx, second))
		before := env.Claims("")
		env.Len(before, 3)

		first.Lease = time.Second
		holder.Lease = time.Second
		env.NoError(claimStore.Draw(env.Ctx, first))
		take(holder)
		take(gone)
		release(gone)
		env.Equal(before, env.Claims(""))
		env.Equal(storage.Done, extend(first, time.Second))
		env.False(env.Claims("")[1].Expires.Before(before[1].Expires), "a late heartbeat shortens nothing")

		// The first waiter is evicted, and then a late copy of its draw lands.
		release(first)
		env.NoError(claimStore.Draw(env.Ctx, first))
		for _, group := range [][]storage.Extension{nil, {{Ref: second.Ref, Lease: time.Hour}}} {
			results, err := claimStore.Extend(env.Ctx, append(group, storage.Extension{
				Ref:    first.Ref,
				Lease:  time.Hour,
				Ticket: before[1].Fence,
			}))
			env.NoError(err)
			env.NotEqual(storage.Done, results[len(group)].Outcome, "it was promoted on its old ticket")
		}
	})
}

func TestTicketsThatAreDrawnTogetherKeepTheirOrder(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		claimStore := claimStorage(env)
		holder := env.MustAcquire(env.A, "x")
		draw := func(slots ...int64) {
			var claims []storage.Claim
			for _, slot := range slots {
				claims = append(claims, storage.Claim{
					Ref:   storage.Ref{Key: storage.Key{Name: storage.Name{Text: "x"}, Slot: slot}, Token: fmt.Sprint("token", slot)},
					Terms: storage.Terms{TTL: time.Hour, Weight: 1, Limit: 1, Owner: fmt.Sprint(slot)},
					State: storage.Waiting,
					Lease: time.Hour,
				})
			}
			env.NoError(claimStore.Draw(env.Ctx, claims...))
		}

		// With the counter ahead of the clock, only the counter can keep the tickets apart.
		env.NoError(claimStore.Pin(env.Ctx, storage.Name{Text: "x"}, time.Hour))
		draw(9, 3, 7)
		draw(1)
		draw(8, 2)
		draw(3, 5, 8) // two of these are repeats
		draw(4)

		claims := env.Claims("")
		env.Equal(holder.Fence(), claims[0].Fence)
		var owners []string
		for i, claim := range claims[1:] {
			env.Greater(claim.Fence, claims[i].Fence)
			owners = append(owners, claim.Owner)
		}
		env.Equal([]string{"9", "3", "7", "1", "8", "2", "5", "4"}, owners)
		env.NoError(holder.Renew(env.Ctx))
	})
}

// With the counter ahead of the clock, only the lock on the key row keeps the tickets of two statements apart.
func TestLoadDrawsThatRaceGetDistinctTicketsUnderAnySettings(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		for i, parameters := range env.Engine.UnusualSessions() {
			name := storage.Name{Text: fmt.Sprint("name", i)}
			env.MustAcquire(env.A, name.Text)
			env.NoError(claimStorage(env).Pin(env.Ctx, name, time.Hour))
			claimStore := claimStorage(harness.New(env.T, env.Database.WithParameters(parameters)))

			const draws, together = 12, 3
			env.NoError(harness.Concurrently(draws, func(draw int) error {
				claims := make([]storage.Claim, together)
				for n := range claims {
					claims[n] = storage.Claim{
						Ref:   storage.Ref{Key: storage.Key{Name: name, Slot: int64(1 + draw*together + n)}, Token: "token"},
						Terms: storage.Terms{TTL: time.Hour, Weight: 1, Limit: 1},
						State: storage.Waiting,
						Lease: time.Hour,
					}
				}
				return sqldb.Retry(env.Ctx, func() error { return claimStore.Draw(env.Ctx, claims...) })
			}), parameters)

			fences := map[int64]bool{}
			for _, claim := range env.Claims("") {
				if claim.Name == name.Text {
					fences[claim.Fence] = true
				}
			}
			env.Len(fences, 1+draws*together, parameters)
		}
	})
}

// A group's statement is not a lone request's, and a store forms groups only by
// chance. So these tests hand the dialect whole lists, and the same requests singly.

// sendGroup sends a group, and then alone each request that it skipped.
func sendGroup[Q any](env *harness.Env, send func(context.Context, []Q) ([]storage.Result, error), group ...Q) []storage.Result {
	env.T.Helper()
	results, err := send(env.Ctx, group)
	env.NoError(err)
	for i, result := range results {
		if result.Outcome == storage.Skipped {
			results[i] = sendGroup(env, send, group[i])[0]
		}
	}
	return results
}

func claimsOn(token string, n int) []storage.Claim {
	claims := make([]storage.Claim, n)
	for i := range claims {
		claims[i] = storage.Claim{
			Ref:   storage.Ref{Key: storage.Key{Name: storage.Name{Text: fmt.Sprint(i)}}, Token: fmt.Sprint(token, i)},
			Terms: storage.Terms{TTL: time.Hour, Weight: 1, Limit: 1, Owner: token},
			State: storage.Holding,
			Lease: time.Hour,
		}
	}
	return claims
}

// sendSingly sends each request alone.
func sendSingly[Q any](env *harness.Env, send func(context.Context, []Q) ([]storage.Result, error), requests ...Q) (results []storage.Result) {
	env.T.Helper()
	for _, q := range requests {
		results = append(results, sendGroup(env, send, q)...)
	}
	return results
}

func TestAGroupTakesOnlyTheRowsThatAreFree(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		claimStore := claimStorage(env)
		requireOnlyFreeRowsTaken(env, claimStore, func(claims []storage.Claim) []storage.Result {
			return sendGroup(env, claimStore.Take, claims...)
		})
	})
}

func TestALoneRequestTakesOnlyARowThatIsFree(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for _, database := range env.Database.Variants() {
			env.DB = database.Open(env.T)
			for _, familiar := range []bool{false, true} {
				env.Exec(`DELETE FROM dblock_locks`)
				claimStore := claimStorage(env)
				for _, claim := range claimsOn("first", 7)[1:] {
					if familiar {
						sendSingly(env, claimStore.Take, claim)
						sendSingly(env, claimStore.Release, storage.Release{Ref: claim.Ref})
					}
				}
				requireOnlyFreeRowsTaken(env, claimStorage(env), func(claims []storage.Claim) []storage.Result {
					return sendSingly(env, claimStore.Take, claims...)
				})
			}
		}
	})
}

// requireOnlyFreeRowsTaken has backend leave a row of each kind, and checks what take makes of them.
func requireOnlyFreeRowsTaken(env *harness.Env, claimStore storage.Claims, take func([]storage.Claim) []storage.Result) {
	const absent, released, expired, ahead, held, queued, late = 0, 1, 2, 3, 4, 5, 6
	old := claimsOn("old", 7)
	claims := claimsOn("new", 7)
	old[late] = claims[late]
	sendGroup(env, claimStore.Take, old[released:]...)
	sendGroup(env, claimStore.Release, storage.Release{Ref: old[released].Ref}, storage.Release{Ref: old[ahead].Ref},
		storage.Release{Ref: old[late].Ref})
	env.Exec(`UPDATE dblock_locks SET expires = 1 WHERE name = ?`, []byte(old[expired].Text))
	env.Exec(`UPDATE dblock_locks SET expires = 1, queued = 1 WHERE name = ?`, []byte(old[queued].Text))
	env.Exec(`UPDATE dblock_locks SET counter = ? WHERE name = ?`, int64(1)<<52, []byte(old[ahead].Text))
	column := func(name string, i int) int64 {
		return env.Number(`SELECT COALESCE(MAX(`+name+`), 0) FROM dblock_locks WHERE name = ?`, []byte(claims[i].Text))
	}
	counters := make([]int64, len(claims))
	expiries := make([]int64, len(claims))
	for i := range claims {
		counters[i] = column("counter", i)
		expiries[i] = column("expires", i)
	}

	for i, result := range take(claims) {
		if i >= held {
			env.Equal(storage.Refused, result.Outcome, i)
			env.Equal([]int64{counters[i], expiries[i]}, []int64{column("counter", i), column("expires", i)}, i)
			continue
		}
		fence := column("fence", i)
		expires := column("expires", i)
		env.Greater(fence, counters[i], i)
		env.Equal([]int64{fence, time.Hour.Microseconds()}, []int64{column("counter", i), expires - column("since", i)}, i)

		if i == ahead && result.Outcome == storage.Refused {
			continue // MySQL can report only a fence that is the time, and leaves this one to be read from the wait queue
		}
		env.Equal(storage.Done, result.Outcome, i)
		env.Equal(fence, result.Fence, i)
		env.LessOrEqual(int64(result.Expires), expires, i)
		env.Greater(int64(result.Expires), expires-2*time.Second.Microseconds(), i)
	}

	var owners []string
	for _, claim := range env.Claims("") {
		owners = append(owners, claim.Owner)
	}
	env.Equal([]string{absent: "new", released: "new", expired: "new", ahead: "new", held: "old"}, owners)
}

func TestAGroupReleasesOnlyItsOwnRows(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		claimStore := claimStorage(env)
		mine := claimsOn("mine", 4)
		theirs := claimsOn("theirs", 4)
		sendGroup(env, claimStore.Take, mine[0], mine[1], theirs[2])
		results := sendGroup(env, claimStore.Release, storage.Release{Ref: mine[0].Ref},
			storage.Release{Ref: mine[1].Ref, Hold: time.Minute},
			storage.Release{Ref: mine[2].Ref}, storage.Release{Ref: mine[3].Ref})
		env.Equal([]storage.Outcome{storage.Done, storage.Done}, []storage.Outcome{results[0].Outcome, results[1].Outcome})

		left := env.Claims("")
		env.Len(left, 2)
		env.Equal(time.Minute, left[0].Expires.Sub(left[0].Since), "the minimum hold")
		env.Equal(time.Hour, left[1].Expires.Sub(left[1].Since), "another's claim")
		env.Equal(storage.Done,
			sendGroup(env, claimStore.Extend, storage.Extension{Ref: theirs[2].Ref, Lease: time.Hour})[0].Outcome)
		env.Equal(storage.Refused,
			sendGroup(env, claimStore.Extend, storage.Extension{Ref: mine[1].Ref, Lease: time.Hour})[0].Outcome)
		env.MustAcquire(env.A, "0")
		env.MustAcquire(env.A, "3")
	})
}

func TestALoneReleaseSaysWhetherItFoundItsClaim(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for _, database := range env.Database.Variants() {
			env.DB = database.Open(env.T)
			env.Exec(`DELETE FROM dblock_locks`)
			claimStore := claimStorage(env)
			mine := claimsOn("mine", 4)
			theirs := claimsOn("theirs", 4)
			sendGroup(env, claimStore.Take, mine[0], mine[1], theirs[2])
			for _, want := range [][]storage.Outcome{
				{storage.Done, storage.Done, storage.Refused, storage.Refused},
				{storage.Refused, storage.Refused, storage.Refused, storage.Refused},
			} {
				for i, result := range sendSingly(env, claimStore.Release, storage.Release{Ref: mine[0].Ref},
					storage.Release{Ref: mine[1].Ref, Hold: time.Minute},
					storage.Release{Ref: mine[2].Ref}, storage.Release{Ref: mine[3].Ref}) {
					env.Equal(want[i], result.Outcome, "%d on %s", i, database.URL)
				}
			}

			left := env.Claims("")
			env.Len(left, 2)
			env.Equal(time.Minute, left[0].Expires.Sub(left[0].Since), "the minimum hold")
			env.Equal(time.Hour, left[1].Expires.Sub(left[1].Since), "another's claim")
			env.Equal(storage.Refused,
				sendSingly(env, claimStore.Extend, storage.Extension{Ref: mine[1].Ref, Lease: time.Hour})[0].Outcome)
			env.MustRelease(env.MustAcquire(env.A, "0"), env.MustAcquire(env.A, "3"))
		}
	})
}

func TestAGroupDoesNotWaitForALockedRow(t *testing.T) {
	t.Parallel()
	// SQLite has no row locks.
	harness.Servers(t, func(env *harness.Env) {
		env.OpenStores()
		claimStore := claimStorage(env)
		claims := claimsOn("mine", 3)
		releases := []storage.Release{{Ref: claims[0].Ref}, {Ref: claims[1].Ref}, {Ref: claims[2].Ref}}
		env.MustRelease(env.MustAcquire(env.A, "1"))
		_, err := env.Begin().ExecContext(env.Ctx,
			env.Engine.Rebind(`UPDATE dblock_locks SET ttl = 1 WHERE space = 0 AND name = ? AND slot = 0`), []byte("1"))
		env.NoError(err)

		// Either the whole group is turned back, or it passes over that row.
		results, err := claimStore.Take(env.Ctx, claims)
		if err != nil {
			env.Equal(sqldb.Busy, sqldb.KindOf(err), err)
			env.Empty(env.Claims(""))
			return
		}
		env.Equal([]storage.Outcome{storage.Done, storage.Skipped, storage.Done}, []storage.Outcome{
			results[0].Outcome,
			results[1].Outcome,
			results[2].Outcome,
		})
		env.Len(env.Claims(""), 2)

		_, err = claimStore.Release(env.Ctx, releases)
		env.NoError(err)
		env.Empty(env.Claims(""))
	})
}

func TestAReleaseIsAnnouncedOnlyIfSomebodyWaits(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		ctx, stop := context.WithCancel(env.Ctx)
		defer stop()
		claimStore := claimStorage(env)
		woken := make(chan storage.Mark, 16)
		listener := env.Go(func() error { return claimStore.Listen(ctx, func(mark storage.Mark) { woken <- mark }) })
		env.Zero(harness.Await(env, woken))

		env.MustRelease(env.MustAcquire(env.A, "unwanted"))
		const name = "it's 100% \\ naïve"
		holder := env.MustAcquire(env.A, name)
		second := env.StartWaiter(env.Ctx, env.B, name)
		third := env.StartWaiter(env.Ctx, env.B, name)
		env.MustRelease(holder) // from the key row
		env.EqualValues(holder.Fence(), harness.Await(env, woken))

		next := env.AwaitGrant(second)
		slot := env.Number(`SELECT slot FROM dblock_locks WHERE fence = ?`, next.Fence())
		env.MustRelease(next) // from a ticket's row
		env.EqualValues(slot, harness.Await(env, woken))
		env.MustRelease(env.AwaitGrant(third))

		env.Exec(`NOTIFY dblock_wake, '0 78'`) // as an earlier release announces the name "x"
		env.Equal(storage.AnyMark, harness.Await(env, woken), "the last in the wait queue was announced to nobody")

		stop()
		env.NoError(harness.Await(env, listener))
	}, testdb.Postgres)
}

// LISTEN takes a connection of the pool, and must give it up when the application needs it.
func TestAListenerGivesWayToTheApplication(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		env.DB.SetMaxOpenConns(3)
		claimStore := claimStorage(env)
		woken := make(chan storage.Mark, 2)
		listen := func() error { return claimStore.Listen(env.Ctx, func(mark storage.Mark) { woken <- mark }) }
		listener := env.Go(listen)
		harness.Await(env, woken)

		env.Begin()
		second := env.Begin()
		env.ErrorContains(harness.Await(env, listener), "no spare connection")
		env.NoError(second.Rollback())
		env.ErrorContains(listen(), "no spare connection", "with two left")
	}, testdb.Postgres)
}
