package lease

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// statementTimeout bounds one statement for a lease of this length, and leaves
// time to try another connection. It is far below storage.Grace.
func statementTimeout(lease time.Duration) time.Duration {
	return min(max(lease/4, 250*time.Millisecond), 5*time.Second)
}

// A receipt is what is known of a request that may have been sent more than once. A copy that got no answer may
// have been applied, or may be applied yet. The receipt tells the caller when a lease can have begun, and whether
// a failure can have left a row behind.
type receipt struct {
	// firstSent is a moment before any copy that may have been applied was sent.
	firstSent time.Time
	// lastSent is a moment before the copy that was answered was sent.
	lastSent time.Time

	// otherCopy is the most that a copy other than the answered one may have done.
	otherCopy copyFate
	// inFlight is not nil if a copy was in flight when the caller's context ended. It is closed when that copy returns.
	inFlight <-chan struct{}
}

// A copyFate is what may have become of a copy of a request. Each value includes the doubts of those before it.
type copyFate int

const (
	// notApplied means that there was no such copy, or that it certainly did nothing.
	notApplied copyFate = iota
	// sentInBatch means that the copy was in a batch that was split, or that skipped it. The batch did not report
	// that it may have applied the copy. Only a batch of releases is exact about that, so only a release relies on it.
	sentInBatch
	// maybeApplied means that the copy's batch reported that it may have applied the copy.
	maybeApplied
	// unanswered means that the copy got no answer. It may have been applied, and it may still be on its way.
	unanswered
)

func fateOf[Q, R any](call *batch.Call[Q, R]) copyFate {
	switch {
	case sqldb.KindOf(call.Err).InDoubt():
		return unanswered
	case call.Doubtful:
		return maybeApplied
	case call.Repeated:
		return sentInBatch
	}
	return notApplied
}

// send repeats a request until it is answered, it fails for good, or ctx ends.
// The length of the lease that depends on the request sets the time limit of each copy.
func send[Q, R any](
	ctx context.Context, sender *batch.Sender[Q, R], key storage.Key, lease time.Duration, request Q,
) (R, receipt, error) {
	var result R
	var sent receipt
	alone := false

	err := sqldb.Retry(ctx, func() error {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		answered := make(chan struct{})
		call := &batch.Call[Q, R]{
			Request: request,
			Key:     key,
			Timeout: statementTimeout(lease),
			Alone:   alone,
			Done:    func() { close(answered) },
		}
		sender.Submit(call)

		select {
		case <-answered:
		case <-ctx.Done():
			if !sender.Withdraw(call) {
				sent.otherCopy = unanswered
				sent.inFlight = answered
			}
			return ctx.Err()
		}

		sent.lastSent = call.Sent
		if sent.otherCopy == notApplied {
			sent.firstSent = call.Sent // no earlier copy can have been applied
		}
		sent.otherCopy = max(sent.otherCopy, fateOf(call))
		alone = alone || mayBlockBatch(call)
		result = call.Result
		return call.Err
	})
	return result, sent, err
}

// mayBlockBatch reports whether a request is best sent alone next time. That is so if its batch had to
// send it again alone, or if it failed because another transaction had locked one of the batch's rows.
func mayBlockBatch[Q, R any](call *batch.Call[Q, R]) bool {
	kind := sqldb.KindOf(call.Err)
	return call.Repeated || kind == sqldb.Busy || kind == sqldb.Stalled
}

// sendWrite is send for a write that shares no statement.
func (c *Client) sendWrite(ctx context.Context, name storage.Name, lease time.Duration, do write) (receipt, error) {
	_, sent, err := send(ctx, &c.writes, storage.Key{Name: name}, lease, do)
	return sent, err
}

// readWithRetry is send for a query that shares no statement. A query leaves nothing behind, so it needs no receipt.
func readWithRetry[T any](ctx context.Context, lease time.Duration, query func(context.Context) (T, error)) (T, error) {
	var value T
	err := sqldb.Retry(ctx, func() (err error) {
		value, err = sqldb.CallWithTimeout(ctx, statementTimeout(lease), query)
		return err
	})
	return value, err
}
