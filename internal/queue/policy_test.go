package queue

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
)

var errBoom = errors.New("boom")

func TestOnlyARowsOwnFaultMakesItDead(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		policy := Policy{
			Retry:           retry.Policy{Delays: make([]time.Duration, rapid.IntRange(0, 3).Draw(t, "delays"))},
			Endless:         rapid.Bool().Draw(t, "endless"),
			IsolateSuspects: true,
		}
		row := store.Row{
			Header:    store.Header{Crashes: rapid.Int64Range(0, 4).Draw(t, "crashes")},
			Attempts:  rapid.Int64Range(1, 6).Draw(t, "attempts"),
			Solo:      rapid.SampledFrom([]store.Solo{store.Together, store.OwnBatch, store.Alone, store.OnTrial}).Draw(t, "solo"),
			Completed: rapid.Bool().Draw(t, "completed"),
		}
		attempt := result{
			ending:  rapid.SampledFrom([]ending{succeeded, failed, interrupted, crashed}).Draw(t, "ending"),
			Outcome: Outcome{Err: rapid.SampledFrom([]error{errBoom, errs.Permanent(errBoom)}).Draw(t, "error")},
			batched: policy.Endless && row.Solo == store.Together && rapid.Bool().Draw(t, "batched"),
		}
		change := policy.decide(row, attempt, 0)

		require.Equal(t, row.Completed || attempt.ending == succeeded, change.Action == store.Finish)
		if change.Action != store.Finish {
			require.Equal(t, attempt.ending == interrupted, change.Attempts < row.Attempts)
		}
		if change.Action == store.GiveUp {
			require.NotEmpty(t, change.Failure)
			require.False(t, attempt.batched)
			exhausted := row.Attempts > int64(len(policy.Retry.Delays)) && !policy.Endless
			crashedAlone := attempt.ending == crashed && row.Solo == store.Alone
			failedForGood := attempt.ending == failed && (errs.IsPermanent(attempt.Err) || exhausted)
			require.True(t, crashedAlone || failedForGood)
		}
	})
}

func TestWhatFollowsAnAttempt(t *testing.T) {
	oneRetry := retry.Policy{Delays: []time.Duration{time.Minute}}
	consumer := Policy{Retry: oneRetry, IsolateSuspects: true}
	relay := Policy{Retry: oneRetry, IsolateSuspects: true, Endless: true}
	saga := Policy{}

	first := store.Row{Attempts: 1}
	last := store.Row{Attempts: 2}
	failure := result{ending: failed, Outcome: Outcome{Err: errBoom}}
	crash := result{ending: crashed}

	tests := []struct {
		name    string
		policy  Policy
		row     store.Row
		attempt result
		want    store.Change
	}{
		{"a first failure", consumer, first, failure,
			store.Change{Action: store.Retry, Delay: time.Minute, Attempts: 1, Failure: "boom"}},
		{"the last failure", consumer, last, failure,
			store.Change{Action: store.GiveUp, Attempts: 2, Failure: "boom"}},
		{"a relay goes on", relay, last, failure,
			store.Change{Action: store.Retry, Delay: time.Minute, Attempts: 2, Failure: "boom"}},
		{"a batch fails for good", relay, first, result{ending: failed, Outcome: Outcome{Err: errs.Permanent(errBoom)}, batched: true},
			store.Change{Action: store.Retry, Attempts: 1, Solo: store.OwnBatch, Failure: "boom"}},
		{"a stop", consumer, last, result{ending: interrupted},
			store.Change{Action: store.Release, Attempts: 1}},
		{"a crash beside other rows", consumer, last, crash,
			store.Change{Action: store.Release, Attempts: 2, Crashes: 1, Failure: crashText}},
		{"a crash on trial", consumer, store.Row{Attempts: 2, Solo: store.OnTrial}, crash,
			store.Change{Action: store.Retry, Delay: time.Minute, Attempts: 2, Crashes: 1, Failure: crashText}},
		{"the last crash while alone", consumer, store.Row{Attempts: 2, Solo: store.Alone}, crash,
			store.Change{Action: store.GiveUp, Attempts: 2, Crashes: 1, Failure: crashText}},
		{"a crash after the handler's commit", consumer, store.Row{Attempts: 1, Completed: true}, crash,
			store.Change{Action: store.Finish, Attempts: 1}},
		{"a saga's fourth crash", saga, store.Row{Header: store.Header{Crashes: 3}}, crash,
			store.Change{Action: store.Retry, Delay: 2 * time.Second, Crashes: 4, Failure: crashText}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			require.Equal(t, test.want, test.policy.decide(test.row, test.attempt, 0))
		})
	}
}
