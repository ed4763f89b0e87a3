package webhook

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/internal/queue"
)

// keepAttemptsFor is how long an attempt stays in the log.
const keepAttemptsFor = 7 * 24 * time.Hour

// An Attempt is one try at sending a notice.
type Attempt struct {
	// ID is the notice's. Number counts from 1, and starts again after [Sender.Redrive] or [Sender.Resend].
	ID     string
	Number int
	// Ended is by the database's clock.
	Ended    time.Time
	Duration time.Duration
	// Code is the HTTP status, or 0 if there was no answer. Error is empty after a success.
	Code  int
	Error string
}

// Attempts returns up to limit of an endpoint's attempts in the last seven days, newest first.
// An attempt is missing if its process died, or was stopped, before the attempt had ended.
func (s *Sender) Attempts(ctx context.Context, endpoint string, limit int, opts ...dblock.ListOption) ([]Attempt, error) {
	return onEndpoint(s, endpoint, "listing attempts", func() ([]Attempt, error) {
		page, err := paging.Open[int64]("attempts", limit, opts)
		if err != nil {
			return nil, err
		}
		before := int64(math.MaxInt64)
		if page.After != nil {
			before = *page.After
		}
		logged, err := s.storage.attempts(ctx, endpoint, before, limit)
		if err != nil {
			return nil, err
		}
		page.Close(len(logged), limit, func(i int) int64 { return logged[i].seq })

		var attempts []Attempt
		for _, entry := range logged {
			attempts = append(attempts, entry.Attempt)
		}
		return attempts, nil
	})
}

// A pauseRule is what [PauseFailing] has asked for. In the zero value no endpoint is paused.
type pauseRule struct {
	failures int
	length   time.Duration
}

// check snoozes a notice while its endpoint is paused. A pause is not stored, but follows from the log, which every process shares.
func (r pauseRule) check(ctx context.Context, s storage, endpoint string) error {
	if r.failures == 0 {
		return nil
	}
	latest, err := s.attempts(ctx, endpoint, math.MaxInt64, r.failures)
	if err != nil {
		// The receiver is not at fault, so the notice keeps its attempt.
		return fmt.Errorf("%w: reading the endpoint's attempts: %w", queue.Snooze(time.Second), err)
	}
	anySuccess := slices.ContainsFunc(latest, func(entry loggedAttempt) bool { return entry.Error == "" })
	if len(latest) < r.failures || anySuccess || latest[0].age >= r.length {
		return nil
	}
	return queue.Snooze(r.length - latest[0].age)
}
