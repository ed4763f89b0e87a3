package outbox

import (
	"slices"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/retry"
)

const (
	defaultBatchSize = 100
	defaultRetries   = 19
	jitter           = 0.1
)

// These are the default retry delays.
var (
	consumeDelays = retry.Doubling(time.Second, 4*time.Hour, defaultRetries)
	relayDelays   = retry.Doubling(time.Second, 30*time.Second, defaultRetries)
)

// An Option shapes [Box.Consume] or [Box.Relay].
type Option interface{ apply(*settings) error }

type option func(*settings) error

func (o option) apply(s *settings) error { return o(s) }

type settings struct {
	config    queue.Config
	batchSize int
	hasRate   bool
}

func newSettings(defaultDelays []time.Duration, opts []Option) (*settings, error) {
	set := &settings{batchSize: defaultBatchSize}
	set.config.Workers = queue.DefaultWorkers
	set.config.Retry = retry.Policy{Delays: defaultDelays, Jitter: jitter}
	set.config.IsolateSuspects = true
	return set, check.Options(opts, set, Option.apply)
}

// Workers sets the most calls of the function at once, in this process, up to 10,000. The default is 10.
func Workers(n int) Option {
	return option(func(s *settings) error {
		s.config.Workers = n
		return queue.CheckCount("Workers", n)
	})
}

// Backoff lists the delays between attempts, so there is one attempt more than there are delays.
// Each is shortened by up to a tenth, at random. By default they double from a second to four
// hours, and add up to about a day. [Box.Relay] has shorter defaults, and repeats the last delay.
func Backoff(delays ...time.Duration) Option {
	delays = slices.Clone(delays)
	return option(func(s *settings) error {
		s.config.Retry.Delays = delays
		return retry.CheckDelays(delays)
	})
}

// Timeout ends the function's context after d. The message and its key stay held until the function returns. By default there is none.
func Timeout(d time.Duration) Option {
	return option(func(s *settings) error {
		s.config.Timeout = d
		return check.Positive("Timeout", d)
	})
}

// TTL sets how long the messages of a process that has died stay held, as [dblock.TTL]
// does for a lock. It does not limit how long the function may take. The default is the store's.
func TTL(d time.Duration) Option {
	return option(func(s *settings) error {
		s.config.TTL = d
		return check.TTL(d)
	})
}

// BatchSize sets the most messages in one of Relay's batches, which also has at most 4 MiB.
// For Consume it is the most messages that are fetched ahead of the workers, while those are
// quick. Under [Rate], Consume fetches none ahead. The default is 100, and the limit 10,000.
func BatchSize(n int) Option {
	return option(func(s *settings) error {
		s.batchSize = n
		return queue.CheckCount("BatchSize", n)
	})
}

// Rate limits a group to starting at most events messages in any period of length per, across
// all processes, and spaces them evenly. Every attempt counts. A message that waits for its turn
// stays in the database, and takes no worker. Give each consumer of the group the same Rate.
func Rate(events int, per time.Duration) Option {
	return option(func(s *settings) (err error) {
		s.hasRate = true
		s.config.Rate, err = queue.NewRate(events, per)
		return err
	})
}
