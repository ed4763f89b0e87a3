package retry_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
)

func TestAPolicyAllowsOneAttemptMoreThanItHasDelays(t *testing.T) {
	policy := retry.Policy{Delays: []time.Duration{time.Second, time.Minute}}
	require.False(t, policy.Exhausted(2))
	require.True(t, policy.Exhausted(3))
	require.True(t, retry.Policy{}.Exhausted(1))
}

func TestDelayAfter(t *testing.T) {
	boom := errors.New("boom")
	policy := retry.Policy{Delays: []time.Duration{10 * time.Second, time.Minute}, Jitter: 0.1}
	tests := []struct {
		name     string
		err      error
		failures int
		random   float64
		want     time.Duration
	}{
		{"the first failure", boom, 1, 0, 10 * time.Second},
		{"the most jitter", boom, 1, 1, 9 * time.Second},
		{"past the last delay", boom, 7, 0, time.Minute},
		{"a shorter delay is asked for", retry.After(time.Second, boom), 2, 1, time.Second},
		{"the request is wrapped", fmt.Errorf("sending: %w", retry.After(time.Second, boom)), 2, 1, time.Second},
		{"a negative delay is asked for", retry.After(-time.Hour, boom), 1, 0, 0},
		{"too long a delay is asked for", retry.After(math.MaxInt64, boom), 1, 0, retry.LongestDelay},
		{"a minimum below the policy's delay", retry.NotBefore(time.Second, boom), 2, 0, time.Minute},
		{"a minimum above the policy's delay", retry.NotBefore(time.Hour, boom), 2, 0, time.Hour},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			require.Equal(t, test.want, policy.DelayAfter(test.err, test.failures, test.random))
			require.ErrorIs(t, test.err, boom)
		})
	}
}

func TestDoublingStopsAtTheLongestDelay(t *testing.T) {
	require.Equal(t, []time.Duration{1, 2, 4, 5, 5}, retry.Doubling(1, 5, 5))
	require.Equal(t, time.Hour, retry.Exponential(time.Second, time.Hour, 1000))
}

func TestJitterLeavesAtLeastHalf(t *testing.T) {
	for range 100 {
		require.InDelta(t, 75, int64(retry.Jittered(100)), 25)
	}
}

func TestDelaysOutOfRangeAreRefused(t *testing.T) {
	require.NoError(t, retry.CheckDelays([]time.Duration{0, time.Hour}))
	require.ErrorIs(t, retry.CheckDelays([]time.Duration{-1}), errs.ErrInvalid)
	require.ErrorIs(t, retry.CheckDelays([]time.Duration{400 * 24 * time.Hour}), errs.ErrInvalid)
}
