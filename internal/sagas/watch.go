package sagas

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sagas/progress"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// A driver's saga is looked at after firstWatch, and then less often, up to lastWatch. A call that returns sooner costs only a timer.
const (
	firstWatch = 250 * time.Millisecond
	lastWatch  = time.Second
)

// A watcher runs while its driver is waiting for calls. A driver that writes needs none, since an amendment makes the write fail.
//
// The watcher interrupts the calls if the saga is aborted, and reports the saga as stuck if a call hangs.
type watcher struct {
	*Runner
	calls *runningCalls
	id    string
	// amendments counts those that have been looked into. amended gets a value when there is a new one.
	amendments int64
	amended    chan struct{}
	now        optin.Now
}

// watch starts a watcher, which goes on until stop is called.
func (d *driver) watch(now optin.Now) (amended <-chan struct{}, stop func()) {
	w := &watcher{Runner: d.Runner, calls: d.calls, id: d.row.ID, amendments: d.row.Amendments, amended: make(chan struct{}, 1), now: now}
	ctx, cancel := context.WithCancel(d.leaseCtx)
	timer := time.AfterFunc(firstWatch, func() { w.run(ctx) })
	return w.amended, func() {
		timer.Stop()
		cancel()
	}
}

func (w *watcher) run(ctx context.Context) {
	for interval := firstWatch; ; interval = min(2*interval, lastWatch) {
		w.lookForAmendments(ctx)
		if ctx.Err() == nil {
			w.reportHangs()
		}
		if !async.Sleep(ctx, untilGridPoint(interval)) {
			return
		}
	}
}

// lookForAmendments does nothing if the row cannot be read, since the next look tries again.
func (w *watcher) lookForAmendments(ctx context.Context) {
	summary, err := w.store.Summary(ctx, w.refOf(w.id))
	if err != nil || summary.Amendments == w.amendments {
		return
	}
	saga, err := w.store.Record(ctx, w.refOf(w.id))
	if err != nil {
		return
	}
	w.amendments = saga.Amendments
	if saga.AbortRequested {
		w.calls.interrupt(progress.Do)
	}
	select {
	case w.amended <- struct{}{}:
	default:
	}
}

func (w *watcher) reportHangs() {
	for _, a := range w.calls.list() {
		lasted := w.now().Sub(a.began)
		hangs := lasted >= sagastore.CallAllowance(a.code.Timeout)
		alreadyStuck := a.from.Branch(a.id).Stuck != ""
		if hangs && !alreadyStuck && !a.reported.Swap(true) {
			w.reportStuck(w.id, hangText(a.from.Describe(a.id), lasted))
		}
	}
}
