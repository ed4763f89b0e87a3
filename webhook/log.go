package webhook

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/paging"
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

// timeLeft returns for how long an endpoint is still paused. A pause is not stored, but follows from the log, which every process shares.
func (r pauseRule) timeLeft(ctx context.Context, s storage, endpoint string) time.Duration {
	if r.failures == 0 {
		return 0
	}
	// If the log cannot be read, the notice is sent. Whatever is wrong with the database is reported when that attempt is recorded.
	latest, err := s.attempts(ctx, endpoint, math.MaxInt64, r.failures)
	anySuccess := slices.ContainsFunc(latest, func(entry loggedAttempt) bool { return entry.Error == "" })
	if err != nil || len(latest) < r.failures || anySuccess {
		return 0
	}
	return max(r.length-latest[0].age, 0)
}
