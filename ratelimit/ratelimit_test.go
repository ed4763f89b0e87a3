package ratelimit_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dblocktest"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/ratelimit"
)

func TestMain(m *testing.M) { harness.Main(m) }

var hourly = ratelimit.Limit{Events: 1, Per: time.Hour, Burst: 3}

func open(env *harness.Env, store *dblock.Store) *ratelimit.Limiter {
	limiter, err := ratelimit.Open(env.Ctx, store)
	env.NoError(err)
	return limiter
}

func allow(env *harness.Env, limiter *ratelimit.Limiter, key string, limit ratelimit.Limit, n int) ratelimit.Result {
	env.T.Helper()
	result, err := limiter.AllowN(env.Ctx, key, limit, n)
	env.NoError(err)
	return result
}

func TestABucketEmptiesRefillsAndIsReaped(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		a, b := open(env, env.A), open(env, env.B)
		env.Equal(ratelimit.Result{Allowed: true, Remaining: 1}, allow(env, a, "k", hourly, 2))
		refused := allow(env, b, "k", hourly, 2)
		env.False(refused.Allowed)
		env.Equal(1, refused.Remaining)
		env.InDelta(time.Hour, refused.RetryAfter, float64(time.Minute))
		env.Equal(ratelimit.Result{Allowed: true}, allow(env, b, "k", hourly, 1))

		env.True(allow(env, a, "K", hourly, 3).Allowed, "another key")
		env.True(allow(env, a, "k", ratelimit.Limit{Events: 1, Per: time.Hour}, 1).Allowed, "another limit")
		env.False(allow(env, a, "k", ratelimit.Limit{Events: 1, Per: time.Hour, Burst: 1}, 1).Allowed, "a burst of 0 is 1")

		env.Advance(2 * time.Hour)
		env.Reap()
		env.Equal(2, env.CountRows("dblock_rate_buckets"))
		env.Equal(ratelimit.Result{Allowed: true, Remaining: 1}, allow(env, a, "k", hourly, 1))
		env.Advance(3 * time.Hour)
		env.Reap()
		env.Zero(env.CountRows("dblock_rate_buckets"))
	})
}

func TestRacingCallersGetExactlyTheBurst(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		var limiters []*ratelimit.Limiter
		for _, store := range env.Stores(4) {
			limiters = append(limiters, open(env, store))
		}
		var allowed [5]atomic.Int64
		env.NoError(harness.Concurrently(40, func(i int) error {
			for round := range 25 {
				key := (i + round) % len(allowed)
				result, err := limiters[i%4].Allow(env.Ctx, fmt.Sprint(key), ratelimit.Limit{Events: 1, Per: time.Hour, Burst: 120})
				if err != nil {
					return err
				}
				if result.Allowed {
					allowed[key].Add(1)
				}
			}
			return nil
		}))
		for key := range allowed {
			env.EqualValues(120, allowed[key].Load())
		}
	})
}

func TestCallersShareStatements(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		limiter := open(env, store)
		tap.Statements.Store(0)
		tap.Intercept(func(s faults.Statement) error {
			time.Sleep(5 * time.Millisecond)
			return s.Run()
		})
		env.NoError(harness.Concurrently(200, func(i int) error { return limiter.Wait(env.Ctx, fmt.Sprint(i), hourly) }))
		env.Less(tap.Statements.Load(), int64(100))
	})
}

func TestACommitInDoubtAllowsNothingAndIsNotRepeated(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		limiter := open(env, store)
		tap.Once(faults.DropReply)
		result, err := limiter.Allow(env.Ctx, "k", hourly)
		env.ErrorIs(err, dblock.ErrUnknownOutcome)
		env.Zero(result)
		env.Equal(1, allow(env, limiter, "k", hourly, 1).Remaining)
	})
}

func TestLimitsThatCannotWorkAreRefused(t *testing.T) {
	limiter, err := ratelimit.Open(t.Context(), dblocktest.New(t))
	require.NoError(t, err)
	for _, limit := range []ratelimit.Limit{
		{}, {Events: 1}, {Events: -1, Per: 1}, {Events: 1, Per: -1}, {Events: 1, Per: 1, Burst: -1},
		{Events: math.MaxInt, Per: time.Second}, {Events: 1, Per: math.MaxInt64}, {Events: 1, Per: time.Second, Burst: math.MaxInt},
	} {
		require.ErrorIs(t, limiter.Wait(t.Context(), "k", limit), dblock.ErrInvalid, limit)
		_, err := limiter.Middleware(limit, (*http.Request).UserAgent)
		require.ErrorIs(t, err, dblock.ErrInvalid, limit)
	}
	for _, n := range []int{-1, 0, 4} {
		_, err := limiter.AllowN(t.Context(), "k", hourly, n)
		require.ErrorIs(t, err, dblock.ErrInvalid, n)
	}
}

func TestWaitFollowsATestsClock(t *testing.T) {
	store := dblocktest.New(t)
	limiter, err := ratelimit.Open(t.Context(), store)
	require.NoError(t, err)
	daily := ratelimit.Limit{Events: 1, Per: 24 * time.Hour}
	require.NoError(t, limiter.Wait(t.Context(), "k", daily))

	impatient, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, limiter.Wait(impatient, "k", daily), context.DeadlineExceeded)

	waited := make(chan error, 2)
	for range 2 {
		go func() { waited <- limiter.Wait(t.Context(), "k", daily) }()
	}
	dblocktest.Advance(t, store, 24*time.Hour)
	require.NoError(t, <-waited)
	require.NoError(t, store.Close())
	require.ErrorIs(t, <-waited, dblock.ErrClosed)
}

func TestTheMiddleware(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		limiter := open(env, env.Store())
		limit := ratelimit.Limit{Events: 1, Per: time.Hour}
		limited, err := limiter.Middleware(limit, (*http.Request).UserAgent)
		env.NoError(err)
		ask := func(key string) *httptest.ResponseRecorder {
			request := httptest.NewRequestWithContext(env.Ctx, http.MethodGet, "/", nil)
			request.Header.Set("User-Agent", key)
			response := httptest.NewRecorder()
			limited(http.NotFoundHandler()).ServeHTTP(response, request)
			return response
		}

		for _, key := range []string{"ada", "", "\xff\x00"} {
			env.Equal(http.StatusNotFound, ask(key).Code)
			refused := ask(key)
			env.Equal(http.StatusTooManyRequests, refused.Code)
			env.Regexp(`^(3600|35\d\d)$`, refused.Header().Get("Retry-After"))
		}
		direct, err := limiter.Allow(env.Ctx, "ada", limit)
		env.NoError(err)
		env.False(direct.Allowed, "a key has one bucket")

		env.Exec(`DROP TABLE dblock_rate_buckets`)
		env.Equal(http.StatusServiceUnavailable, ask("bob").Code)
		env.Logged("a rate limit could not be checked")
	})
}

func TestStoredBucketsOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "ratelimit1"))
		limiter := open(env, env.B)
		env.False(allow(env, limiter, "spent", hourly, 1).Allowed)
		env.True(allow(env, limiter, "rested", hourly, 3).Allowed)
	})
}

func TestTheLimiterUnderUnusualSessions(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.EachSessionSetting(func(env *harness.Env) {
			limiter := open(env, env.A)
			for remaining := 2; remaining >= 0; remaining-- {
				env.Equal(ratelimit.Result{Allowed: true, Remaining: remaining}, allow(env, limiter, "k", hourly, 1))
			}
			env.False(allow(env, limiter, "k", hourly, 1).Allowed)
		})
	})
}
