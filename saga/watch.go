package saga

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// A call is looked at after firstWatch, and then less often, up to lastWatch. One that returns sooner costs only a timer.
const firstWatch, lastWatch = 250 * time.Millisecond, time.Second

// watch ends an attempt's context if the saga is aborted, and reports the saga as stuck if the attempt hangs. It goes on until stop is called.
func (d *driver) watch(a *attempt, now optin.Now) (stop func()) {
	w := watcher{kind: d.kind, attempt: a, id: d.row.id, mail: d.row.mail, now: now}
	began := now()
	// The attempt's own context will not do, since a call that ignores its timeout must still be reported.
	ctx, cancel := context.WithCancel(d.held)
	timer := time.AfterFunc(firstWatch, func() { w.run(ctx, began) })
	return func() {
		timer.Stop()
		cancel()
	}
}

// A watcher runs beside one attempt. It shares nothing with the driver but the attempt.
type watcher struct {
	*kind
	attempt *attempt
	id      string
	// mail is the count of signals and aborts that has been looked into.
	mail int64
	now  optin.Now
}

func (w *watcher) run(ctx context.Context, began sqldb.Time) {
	p := w.attempt.from
	name := p.Steps[p.At].Name
	reported := p.Stuck != ""
	for interval := firstWatch; ; interval = min(2*interval, lastWatch) {
		if p.mayRollBack() && w.attempt.ctx.Err() == nil && w.aborted(ctx) {
			w.attempt.aborted.Store(true)
			w.attempt.cancel()
		}
		if lasted := w.now().Sub(began); !reported && lasted >= allowance(w.steps[name].timeout) && ctx.Err() == nil {
			reported = true
			w.reportStuck(w.id, hangText(name, lasted.Truncate(time.Minute)))
		}
		// Rests end on a grid, so that watchers share their reads.
		if !async.Sleep(ctx, time.Until(time.Now().Truncate(interval).Add(interval))) {
			return
		}
	}
}

// aborted reports false if the row cannot be read, since the next look tries again.
func (w *watcher) aborted(ctx context.Context) bool {
	key := refOf(w.name, w.id)
	g, err := fetch(ctx, &w.glances, key)
	if err != nil || g.mail == w.mail {
		return false
	}
	r, err := fetch(ctx, &w.records, key)
	if err != nil {
		return false
	}
	w.mail = r.mail
	return r.aborted
}
