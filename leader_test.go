package dblock_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestLead(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		terms := make(chan *dblock.Lock)
		campaign := func(store *dblock.Store) <-chan error {
			return env.Go(func() error {
				return store.Lead(env.Ctx, "leader", func(ctx context.Context, lock *dblock.Lock) error {
					terms <- lock
					<-ctx.Done()
					return context.Cause(ctx)
				})
			})
		}

		leader := func() string {
			holders, err := env.B.Holders(env.Ctx, "leader")
			env.NoError(err)
			env.Len(holders, 1)
			return holders[0].Owner
		}
		campaignA := campaign(env.A)
		first := harness.Await(env, terms)
		campaignB := campaign(env.B)
		env.Until("b campaigns", func() bool { return len(env.Claims("")) == 2 })
		env.Equal("a", leader())

		expireClaim(env, first)
		env.ErrorIs(first.Renew(env.Ctx), dblock.ErrLost)
		harness.Await(env, terms)
		env.Equal("b", leader())

		env.NoError(env.B.Shutdown(env.Ctx))
		env.ErrorIs(harness.Await(env, campaignB), dblock.ErrClosed)
		env.B = env.Store()
		harness.Await(env, terms)
		env.Equal("a", leader())
		env.NoError(env.A.Close())
		env.ErrorIs(harness.Await(env, campaignA), dblock.ErrClosed)

		env.Equal(errBoom, env.B.Lead(env.Ctx, "leader", func(context.Context, *dblock.Lock) error { return errBoom }))
		env.ErrorIs(env.B.Lead(env.Ctx, "leader", doNothing, dblock.NoRenew()), dblock.ErrInvalid)
		drop := `DROP TABLE dblock_locks`
		if env.OnServer() {
			drop += ` CASCADE`
		}
		env.Exec(drop)
		env.ErrorIs(env.B.Lead(env.Ctx, "leader", doNothing), dblock.ErrSchema)
	})
}

func TestALeaderThatFailsCanCampaignAgain(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		terms := 0
		lead := func(context.Context, *dblock.Lock) error {
			terms++
			if terms == 4 {
				return dblock.Permanent(errBoom)
			}
			return errBoom
		}
		env.Equal(errBoom, env.A.Lead(env.Ctx, "x", lead))
		env.Logged("campaigns no more")
		env.ErrorIs(env.A.Lead(env.Ctx, "x", lead, dblock.KeepCampaigning()), errBoom)
		env.Equal(4, terms)
		env.Logged("will campaign again")
		env.ErrorIs(env.A.Do(env.Ctx, "x", doNothing, dblock.KeepCampaigning()), dblock.ErrInvalid)
	})
}

func TestFollowersLearnOfEachLeader(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, disconnect := disconnectableStore(env)
		leaders := make(chan string, 10)
		watching := env.Go(func() error {
			return store.WatchHolders(env.Ctx, "x", func(holders []dblock.Claim) {
				if len(holders) == 0 {
					leaders <- ""
					return
				}
				leaders <- holders[0].Owner
			})
		})
		env.Empty(harness.Await(env, leaders))
		first := env.MustAcquire(env.A, "x")
		env.Equal("a", harness.Await(env, leaders))

		restore := disconnect()
		env.NoError(first.Renew(env.Ctx))
		env.MustRelease(first)
		env.MustAcquire(env.B, "x")
		restore()
		leader := harness.Await(env, leaders)
		if leader != "b" { // a read may have been out when the link was cut
			env.Equal([]string{"", "b"}, []string{leader, harness.Await(env, leaders)})
		}
		env.NoError(store.Close())
		env.ErrorIs(harness.Await(env, watching), dblock.ErrClosed)
		env.Empty(leaders)
	})
}

// The leader is cut off until it has lost the lock and failed to campaign. It must be elected again once the database is back.
func TestLeadOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		store, disconnect := disconnectableStore(env)
		var restore func()
		terms := 0
		env.NoError(store.Lead(env.Ctx, "x", func(ctx context.Context, _ *dblock.Lock) error {
			terms++
			if terms == 1 {
				restore = disconnect()
				<-ctx.Done()
				go func() {
					for !strings.Contains(env.Log(), "the database failed") && env.Ctx.Err() == nil {
						time.Sleep(10 * time.Millisecond)
					}
					restore()
				}()
			}
			return nil
		}, dblock.TTL(time.Second)))
		env.Equal(2, terms)
	})
}
