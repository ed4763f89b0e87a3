package jobs

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/storage"
)

// Nothing stores a run's retry delay or a tick's jitter. Each node works them out, and
// nodes of different releases must agree. So the values that this file gives can never change.

// A run's retry delay doubles from the first to the longest, before jitter takes off up to half.
const (
	firstRetryDelay   = 100 * time.Millisecond
	longestRetryDelay = 30 * time.Second
)

// RetryDelayLeft returns how long after it was read a run must still wait before its next attempt.
// That depends on the row alone, so every caller waits until the same time on the database's clock.
func RetryDelayLeft(row storage.Run) time.Duration {
	if row.State != storage.Retrying || isRevived(row) {
		return 0
	}
	delay := retry.Exponential(firstRetryDelay, longestRetryDelay, row.Failures-1)
	delay -= stableJitter(delay/2, row.Job.Text, row.Fence)
	due := row.Finished.Add(delay)
	return max(due.Sub(row.Now), 0)
}

// stableJitter returns a time below limit that looks random, but is the same on every node for one job and seed.
func stableJitter(limit time.Duration, job string, seed int64) time.Duration {
	if limit <= 0 {
		return 0
	}
	sum := sha256.Sum256(fmt.Append(nil, seed, " ", job))
	return time.Duration(binary.BigEndian.Uint64(sum[:]) % uint64(limit))
}
