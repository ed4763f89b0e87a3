package ratelimit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/gcra"
)

// A bucket is the primary key of a row. It is a hash, so that a row is small, and so that a key such as an API token is not stored.
type bucket [16]byte

// bucketOf returns the bucket of a key under a limit. The hash is part of the stored format.
func bucketOf(key string, limit Limit) bucket {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %s", limit.Events, int64(limit.Per), cmp.Or(limit.Burst, 1), key))
	return bucket(sum[:len(bucket{})])
}

func compareBuckets(a, b bucket) int { return bytes.Compare(a[:], b[:]) }

// A demand is one caller's request for events.
type demand struct {
	bucket bucket
	limit  gcra.Limit
	events int64
}

// decide answers demands in their order, from the times at which their buckets are full.
// It returns the new times of the buckets that have changed.
func decide(demands []demand, fullAt map[bucket]gcra.Time, now gcra.Time) (results []Result, changed map[bucket]gcra.Time) {
	results = make([]Result, len(demands))
	changed = map[bucket]gcra.Time{}
	for i, d := range demands {
		current := max(fullAt[d.bucket], changed[d.bucket])
		available := d.limit.Available(current, now)
		if available < d.events {
			// The database's clock counts microseconds, so a shorter wait might not show on it.
			wait := max(d.limit.Wait(current, now, d.events), time.Microsecond)
			results[i] = Result{Remaining: int(available), RetryAfter: wait}
			continue
		}
		changed[d.bucket] = d.limit.Take(current, now, d.events)
		results[i] = Result{Allowed: true, Remaining: int(available - d.events)}
	}
	return results, changed
}
