package sqldb

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhenRetryGivesUp(t *testing.T) {
	for name, test := range map[string]struct {
		// failures are the kinds with which the attempts fail. The attempt after those would succeed.
		failures     []Kind
		wantAttempts int
	}{
		"a rejection is final":          {[]Kind{Rejected}, 1},
		"contention is waited out":      {[]Kind{Busy, Starved, Stalled, Busy, Busy}, 6},
		"four silences are an outage":   {[]Kind{Unknown, Unreached, Unknown, Unknown}, 4},
		"contention restarts the count": {[]Kind{Unknown, Unknown, Unknown, Busy, Unknown}, 6},
	} {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			err := Retry(t.Context(), func() error {
				attempts++
				if attempts > len(test.failures) {
					return nil
				}
				return WithKind(test.failures[attempts-1], io.EOF)
			})
			assert.Equal(t, test.wantAttempts, attempts, name)
			assert.Equal(t, attempts > len(test.failures), err == nil, name)
		})
	}
}

func TestWithinDoesNotWaitForADriverThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := make(chan struct{})
		defer close(hang)

		began := time.Now()
		_, err := CallWithTimeout(t.Context(), time.Second, func(context.Context) (int, error) {
			<-hang
			return 0, nil
		})
		assert.Equal(t, time.Second+HungDriverWait, time.Since(began))
		assert.Equal(t, Unknown, KindOf(err))
	})
}

func TestWithinsLimitDoesNotLookLikeTheCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := CallWithTimeout(t.Context(), time.Second, func(ctx context.Context) (int, error) {
			<-ctx.Done()
			return 0, WithKind(Starved, ctx.Err())
		})
		assert.Equal(t, Starved, KindOf(err))
		assert.NotErrorIs(t, err, context.DeadlineExceeded)
	})
}
