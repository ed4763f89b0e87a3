package gcra_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/gcra"
)

// Callers read the clock a little before they get the bucket, and ask for several events at once.
func TestNoWindowHasMoreThanTheBound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		events, burst := 1+random.IntN(7), 1+random.IntN(5)
		limit, err := gcra.NewLimit(events, time.Microsecond, burst)
		require.NoError(t, err)

		var allowed []gcra.Time
		var fullAt gcra.Time
		for clock := gcra.Time(1000); clock < 9000; clock += gcra.Time(random.IntN(200)) {
			now := clock - gcra.Time(random.IntN(300))
			n := 1 + random.Int64N(limit.Burst)
			if limit.Available(fullAt, now) < n {
				due := now + gcra.Time(limit.Wait(fullAt, now, n))
				require.GreaterOrEqual(t, limit.Available(fullAt, due), n)
				require.Less(t, limit.Available(fullAt, due-1), n)
				continue
			}
			fullAt = limit.Take(fullAt, now, n)
			for range n {
				allowed = append(allowed, now)
			}
		}

		require.NotEmpty(t, allowed)
		for _, from := range allowed {
			for _, to := range allowed {
				if count := countBetween(allowed, from, to); to >= from && count > burst+int(to-from)*events/1000 {
					t.Fatalf("%d events from %d to %d, under %+v", count, from, to, limit)
				}
			}
		}
	}
}

func countBetween(times []gcra.Time, from, to gcra.Time) (count int) {
	for _, at := range times {
		if from <= at && at <= to {
			count++
		}
	}
	return count
}
