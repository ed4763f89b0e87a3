package ratelimit

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// A requestQueue lets concurrent callers share a transaction. A lone request is sent at once, and
// those that come while it is in flight are sent together when it returns. Nothing is kept for a key between requests.
type requestQueue struct {
	host optin.Host

	mu      sync.Mutex
	waiting []*request
	sending bool
}

type request struct {
	demand
	// The answer is set before answered is closed.
	answered chan struct{}
	result   Result
	err      error
}

// ask waits for the answer to a demand. If ctx ends first, a demand that has not been sent is withdrawn.
func (q *requestQueue) ask(ctx context.Context, d demand) (Result, error) {
	r := &request{demand: d, answered: make(chan struct{})}
	q.add(r)
	select {
	case <-r.answered:
		return r.result, r.err
	case <-ctx.Done():
		q.withdraw(r)
		return Result{}, ctx.Err()
	}
}

func (q *requestQueue) add(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, r)
	if !q.sending {
		q.sending = true
		go q.sendAll(q.host.BeginOwnWork())
	}
}

func (q *requestQueue) withdraw(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting, r); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
}

// take returns the next batch. If there is none, its caller must end.
func (q *requestQueue) take() []*request {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := slices.Clone(q.waiting[:min(len(q.waiting), sqldb.PageSize)])
	q.waiting = slices.Delete(q.waiting, 0, len(batch))
	q.sending = len(batch) > 0
	return batch
}

func (q *requestQueue) sendAll(done func()) {
	defer done()
	for batch := q.take(); len(batch) > 0; batch = q.take() {
		q.send(batch)
		// The callers that have just been answered often ask again at once. This lets them into the next batch.
		runtime.Gosched()
	}
}

// send answers a batch. A transaction is repeated only while it is known not to have committed.
func (q *requestQueue) send(batch []*request) {
	demands := make([]demand, len(batch))
	for i, r := range batch {
		demands[i] = r.demand
	}

	ctx, cancel := context.WithTimeout(q.host.Pacer().Closed, sqldb.Timeout)
	defer cancel()
	results, err := settle(ctx, q.host.DB(), demands)
	if err != nil && ctx.Err() != nil {
		err = q.explainCutoff(err)
	}

	for i, r := range batch {
		r.err = err
		if err == nil {
			r.result = results[i]
		}
		close(r.answered)
	}
}

// explainCutoff keeps a caller from taking the end of the batch's context for the end of its own.
func (q *requestQueue) explainCutoff(err error) error {
	if closed := q.host.Err(); closed != nil {
		return closed
	}
	return sqldb.TimedOut(sqldb.Timeout, err)
}
