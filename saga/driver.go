package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// A driver takes one saga as far as it can go for now. It makes no call until the progress that
// leads to that is stored, and each of its writes is conditional on the row being as it last saw it.
type driver struct {
	*kind
	// held is the context of calls. writes outlasts it a little, so that a driver that is stopped can say how far it came.
	held, writes context.Context
	// row is as it is stored, and signals are at least those that its mail counts.
	row     record
	signals map[string][]byte
	// ended is the last call, until that has been stored.
	ended *ending
	// suspect is set until it has stored that an earlier driver may have made the next call.
	suspect, fits bool
	// committed is set with suspect, if that earlier driver's Local step had committed its own transaction.
	committed bool
	// warnedOf is the path of the last value of the state that was reported as lost.
	warnedOf *string
}

// lastWrites is how long a driver that has been stopped goes on trying to store its progress.
const lastWrites = 2 * time.Second

var errTakenOver = errors.New("another driver has the saga")

func (k *kind) newDriver(held context.Context) (*driver, context.CancelFunc) {
	writes, cancel := async.Linger(held, lastWrites)
	return &driver{kind: k, held: held, writes: writes}, cancel
}

func (k *kind) work(ctx context.Context) error {
	k.working.Add(1)
	defer k.working.Add(-1)
	w := &work.Worker{Engine: k.engine, Queue: k.queue, Name: k.name, Workers: k.workers, CallSize: 1, Ahead: k.workers, TTL: k.ttl}
	w.Opaque = true
	w.Prepare = func(ctx context.Context) error { return k.addQueue(ctx, k.queue) }
	w.Handle = func(ctx context.Context, jobs []*work.Job) work.Outcome {
		d, cancel := k.newDriver(ctx)
		defer cancel()
		d.row = record{name: k.name, id: jobs[0].ID}
		d.row.holder, d.row.claims = jobs[0].Holder, jobs[0].Claims
		err := d.reload()
		if err == nil {
			err = d.drive()
		}
		if err != nil && !errors.Is(err, errTakenOver) {
			return work.Outcome{Err: err}
		}
		return work.Outcome{Ending: work.Released}
	}
	return w.Run(ctx)
}

// patiently calls op until it succeeds, or there is no point in going on.
func (d *driver) patiently(op func() error) error {
	for pause, warned := loop.OutagePauses(), false; ; warned = true {
		err := op()
		if err == nil || sqldb.IsBadSetup(err) || !pause.Sleep(d.writes) {
			return err
		}
		if !warned && !sqldb.KindOf(err).Contention() {
			d.pacer.Warn("dblock: the database failed, and will be tried again", "name", d.name, "error", err)
		}
	}
}

// read returns the saga's row as it is now, and reads its signals if that has had new mail.
func (d *driver) read() (r record, err error) {
	err = d.patiently(func() (err error) {
		if r, err = fetch(d.writes, &d.records, d.row.ref()); err == nil && r.mail > 0 && (d.signals == nil || r.mail != d.row.mail) {
			d.signals, err = sqldb.Fetch(d.writes, func(ctx context.Context) (map[string][]byte, error) { return d.readSignals(ctx, r.nonce) })
		}
		return err
	})
	return r, err
}

// reload takes in the row as it is now, if that is still this driver's.
func (d *driver) reload() error {
	r, err := d.read()
	if err != nil {
		return err
	}
	return d.adopt(r)
}

func (d *driver) adopt(r record) error {
	if r.slot != work.Running || r.holder != d.row.holder || r.claims != d.row.claims {
		return errTakenOver
	}
	if r.version != d.row.version { // a write has applied, although it got no answer
		d.ended, d.suspect = nil, false
	}
	d.row = r
	return nil
}

// write makes a save, and goes on until it has an answer. If that is false, an earlier copy may have applied all the same.
func (d *driver) write(s save) (applied bool, err error) {
	alone := false
	err = d.patiently(func() (err error) {
		applied, err = d.save(s, alone)
		alone = err != nil
		return err
	})
	return applied, err
}

// drive returns nil once it has given the row up, for good or until that is next due.
func (d *driver) drive() error {
	for d.suspect = d.row.crashes > 0; d.row.slot == work.Running; {
		var now optin.Now
		if err := d.patiently(func() (err error) { now, err = d.clock.Start(d.writes); return err }); err != nil {
			return err
		}
		var err error
		if p := d.row.progress; d.suspect && p.inStep() && p.Steps[p.At].Local {
			if d.committed, err = d.markerCommitted(p); err != nil {
				return err
			}
		}
		to := d.plan(d.ended, now())
		if d.announces(to) {
			err = d.call(to.progress, now)
		} else {
			err = d.store(save{&d.row.stamp, to})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// announces reports whether the stored row already says all that it must before the call that to is at.
func (d *driver) announces(to record) bool {
	if to.slot != work.Running || d.ended != nil || d.suspect || d.row.obstacle != "" {
		return false
	}
	return to.progress.sameCall(d.row.progress) && d.row.timesFit(to)
}

func (d *driver) store(s save) error {
	if s.from != nil {
		s.from = new(*s.from) // the statement may be left behind while it runs
	}
	applied, err := d.write(s)
	if err != nil {
		return err
	}
	if !applied {
		r, err := d.read()
		if err != nil {
			return err
		}
		// Unless an earlier copy has applied. A Local call that got no answer leaves the same
		// stamp, with other progress. Any mail that has come since then stops the next write.
		sent := s.to.stamp
		if sent.mail = r.mail; r.stamp != sent || r.nonce != s.to.nonce || !reflect.DeepEqual(r.progress, s.to.progress) {
			return d.adopt(r)
		}
	}
	d.stored(s.to)
	return nil
}

// plan returns the row that is to follow a call, or with none, to follow the row as it is. That is still running if a call is to come next.
func (d *driver) plan(ended *ending, now sqldb.Time) record {
	to := d.row
	w := world{
		now: now, started: to.started, aborted: to.aborted, committed: d.committed,
		signalled:    func(step string) bool { _, came := d.signals[step]; return came },
		awaitTimeout: d.awaitTimeout,
	}
	to.version, to.obstacle = to.version+1, ""
	if ended != nil {
		p := ended.from
		if to.progress, to.crashes = p.after(ended.result, d.steps[p.Steps[p.At].Name].pauses, now), 0; ended.outcome == Succeeded {
			to.state = ended.state
		}
	} else if err := d.fit(); err != nil {
		// It is offered again soon, and then less and less often. Whoever can drive it finds the crashes as they were.
		to.blocked, to.obstacle = min(cmp.Or(to.blocked, now), now), work.Describe(err)
		to.slot, to.holder, to.due = work.Ready, 0, now.Add(min(max(now.Sub(to.blocked)/8, 100*time.Millisecond), time.Minute))
		return to
	} else {
		to.progress.Steps = d.withAwaitTimeouts(d.row)
		if d.suspect {
			to.progress = to.progress.interrupted(w, to.crashes)
		}
	}

	var m move
	to.progress, m = to.progress.next(w)
	switch to.blocked = 0; {
	case m.call && d.pacer.Halted(d.held) == nil:
		return to.calling(now, d.steps[to.progress.Steps[to.progress.At].Name].timeout)
	case m.call:
		to.slot, to.due = work.Ready, now
	case to.progress.over():
		to.slot, to.due, to.expires = work.Done, 0, now.Add(d.keepFor)
	case m.until == 0:
		to.slot = work.Parked
	default:
		to.slot, to.due = work.Ready, m.until
	}
	to.holder, to.crashes = 0, 0
	return to
}

// fit says why this process cannot drive the saga, if it cannot. It needs to look only once.
func (d *driver) fit() (err error) {
	if !d.fits {
		err = cmp.Or(d.row.damage, d.lacks(d.row))
		d.fits = err == nil
	}
	return err
}

// stored takes in a write that has applied, and tells of it.
func (d *driver) stored(to record) {
	from, ended := d.row, d.ended
	d.row, d.ended, d.suspect = to, nil, false
	if gaveUp(from, to, ended) {
		d.pacer.Warn("dblock: a saga is rolling back", "name", d.name, "id", to.id, "cause", to.progress.Cause)
	}
	if ended != nil {
		p := ended.from
		d.engine.Host.Emit(dblock.Event{
			Kind: dblock.EventStep, Name: d.name, Run: to.id, Step: p.Steps[p.At].Name, Action: string(p.action()), Attempt: p.Calls + 1,
			State: ended.runState(to.progress), Duration: ended.took, Err: ended.err,
		})
	}
	event := dblock.Event{Kind: dblock.EventSaga, Name: d.name, Run: to.id}
	switch standing := to.standing(); {
	case standing == Done:
		event.State, event.Duration = dblock.RunSucceeded, to.expires.Add(-d.keepFor).Sub(to.started)
	case standing == Aborted:
		event.State, event.Duration = dblock.RunFailed, to.expires.Add(-d.keepFor).Sub(to.started)
		event.Err = fmt.Errorf("%w: %s", ErrAborted, to.progress.Cause)
	case standing == Stuck && from.standing() != Stuck:
		d.reportStuck(to.id, to.trouble())
	}
	if event.State != "" {
		d.engine.Host.Emit(event)
	}
	if to.slot != work.Running {
		d.ring(to.ref())
	}
}

// gaveUp reports whether a write has turned a saga round because something went wrong. A refusal and an abort are somebody's decision.
func gaveUp(from, to record, ended *ending) bool {
	turned := from.progress.Phase == doing && (to.progress.Phase == undoing || to.progress.Phase == undone)
	refused := ended != nil && ended.outcome == Refused
	return turned && !refused && !to.aborted
}

func (k *kind) reportStuck(id, why string) {
	err := errors.New(why)
	k.pacer.Warn("dblock: a saga is stuck", "name", k.name, "id", id, "error", err)
	k.engine.Host.Emit(dblock.Event{Kind: dblock.EventSaga, Name: k.name, Run: id, State: dblock.RunRetrying, Err: err})
}
