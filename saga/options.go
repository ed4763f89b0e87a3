package saga

import (
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sagas"
)

// An Option shapes [Open].
type Option interface{ apply(*sagas.Definition) error }

type option func(*sagas.Definition) error

func (o option) apply(def *sagas.Definition) error { return o(def) }

// Deadline rolls back a saga that is not done d after its start, if it still can, and
// ends the context of a Do that is under way then. A saga keeps the deadline that it started with. By default there is none.
func Deadline(d time.Duration) Option {
	return option(func(def *sagas.Definition) error {
		def.Deadline = min(d, retry.LongestDelay)
		return check.Positive("Deadline", d)
	})
}

// KeepFor sets how long a saga is remembered after it ends. The default is 30 days.
func KeepFor(d time.Duration) Option {
	return option(func(def *sagas.Definition) error {
		def.KeepFor = min(d, retry.LongestDelay)
		return check.Positive("KeepFor", d)
	})
}

// Workers sets the most sagas that one call of [Saga.Work] drives at once, up to 10,000. The default is 10. It does not limit [Saga.Run].
func Workers(n int) Option {
	return option(func(def *sagas.Definition) error {
		def.Workers = n
		return queue.CheckCount("Workers", n)
	})
}

// TTL sets how long the sagas of a process that has died stay held, as [dblock.TTL]
// does for a lock. It does not limit how long a step may take,
// except that on SQLite a Local step keeps the lock from being renewed. The default is the store's.
func TTL(d time.Duration) Option {
	return option(func(def *sagas.Definition) error {
		def.TTL = d
		return check.TTL(d)
	})
}
