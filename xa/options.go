package xa

import (
	"time"

	"github.com/dblock/dblock/internal/check"
)

const defaultTimeout = time.Minute

// An Option configures [Open].
type Option interface{ apply(*Coordinator) error }

type option func(*Coordinator) error

func (o option) apply(c *Coordinator) error { return o(c) }

// Timeout limits the time from the start of a transaction to its decision. The default is 60 seconds.
// No single database can see a deadlock that spans two, so this limit is what ends such a deadlock.
func Timeout(d time.Duration) Option {
	return option(func(c *Coordinator) error {
		c.timeout = d
		return check.Positive("Timeout", d)
	})
}

// TTL sets how long the transactions of a process that has died stay in doubt, as [dblock.TTL] does for a lock.
// The default is the store's TTL.
func TTL(d time.Duration) Option {
	return option(func(c *Coordinator) error {
		c.locks.TTL = d
		return check.TTL(d)
	})
}
