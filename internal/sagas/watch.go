package sagas

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas/sagastore"
	"github.com/dblock/dblock/internal/sqldb"
)

// A call is looked at after firstWatch, and then less often, up to lastWatch. One that returns sooner costs only a timer.
const (
	firstWatch = 250 * time.Millisecond
	lastWatch  = time.Second
)

// watch ends an attempt's context if the saga is aborted, and reports the saga as stuck if the attempt hangs. It goes on until stop is called.
func (d *driver) watch(a *attempt, now optin.Now) (stop func()) {
	w := watcher{Runner: d.Runner, attempt: a, id: d.row.ID, amendments: d.row.Amendments, began: now(), now: now}
	// The attempt's own context will not do, since a call that ignores its timeout must still be reported.
	ctx, cancel := context.WithCancel(d.leaseCtx)
	timer := time.AfterFunc(firstWatch, func() { w.run(ctx) })
	return func() {
		timer.Stop()
		cancel()
	}
}

// A watcher runs beside one attempt. It shares nothing with the driver but the attempt.
type watcher struct {
	*Runner
	attempt *attempt
	id      string
	// amendments counts those that have been looked into.
	amendments int64
	began      sqldb.Time
	now        optin.Now
}

func (w *watcher) run(ctx context.Context) {
	p := w.attempt.from
	allowance := sagastore.CallAllowance(w.codeOf(p).Timeout)
	reported := p.Stuck != ""

	for interval := firstWatch; ; interval = min(2*interval, lastWatch) {
		if p.MayRollBack() && w.attempt.ctx.Err() == nil && w.isAborted(ctx) {
			w.attempt.aborted.Store(true)
			w.attempt.cancel()
		}
		lasted := w.now().Sub(w.began)
		if !reported && lasted >= allowance && ctx.Err() == nil {
			reported = true
			w.reportStuck(w.id, hangText(p.Current().Name, lasted))
		}
		if !async.Sleep(ctx, untilGridPoint(interval)) {
			return
		}
	}
}

// isAborted reports false if the row cannot be read, since the next look tries again.
func (w *watcher) isAborted(ctx context.Context) bool {
	summary, err := w.store.Summary(ctx, w.refOf(w.id))
	if err != nil || summary.Amendments == w.amendments {
		return false
	}
	saga, err := w.store.Record(ctx, w.refOf(w.id))
	if err != nil {
		return false
	}
	w.amendments = saga.Amendments
	return saga.AbortRequested
}
