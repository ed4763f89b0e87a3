package saga

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/loop"
	work "github.com/dblock/dblock/internal/queue"
)

const (
	// A caller that waits reads the saga after firstLook, and then less often, up to lastLook.
	firstLook, lastLook = 4 * time.Millisecond, 256 * time.Millisecond
)

// A flight is one driver's end.
type flight struct {
	row record
	err error
	// sent is set if it may have written anything.
	sent bool
}

// follow waits for a saga's end. With a start, it also starts the saga if need be, and drives it whenever it is due and nobody else does.
func (k *kind) follow(ctx context.Context, id string, first *start) (record, error) {
	if err := ctx.Err(); err != nil {
		return record{}, err
	}
	f := follower{kind: k, id: id, first: first, absent: first != nil && first.loss == nil}
	defer func() {
		if f.responsible && f.row.slot != work.Done && ctx.Err() != nil {
			k.abandon(ctx, id)
		}
	}()
	bell, leave := k.attend(refOf(k.name, id))
	defer leave()
	for interval, pause := firstLook, loop.OutagePauses(); ; interval = min(2*interval, lastLook) {
		changed, advanced := bell.Next(), k.pacer.Wakeups.Next()
		k.pacer.Underway.Add()
		rest, err := f.look(ctx, interval)
		k.pacer.Underway.Done()
		switch {
		case f.row.slot == work.Done:
			return f.row, nil
		case errors.Is(err, errs.ErrConflict), errors.Is(err, errs.ErrNotFound), err != nil && first != nil && !f.sent && !f.seen:
			return record{}, err
		case err != nil:
			if err := k.pacer.BackOff(ctx, &pause, k.name, err); err != nil {
				return record{}, err
			}
			continue
		}
		pause = loop.OutagePauses()
		timer := time.NewTimer(rest)
		select {
		case <-timer.C:
		case <-changed:
			interval = firstLook
		case <-advanced:
		case <-ctx.Done():
		case <-k.pacer.Stopping.Done():
		}
		if timer.Stop(); k.pacer.Halted(ctx) != nil {
			return record{}, k.pacer.Halted(ctx)
		}
	}
}

// A follower is one call of Run or Wait.
type follower struct {
	*kind
	id    string
	first *start
	// absent spares the first look its read. seen is set once the saga is known to be this call's, and sent once it may have been started.
	absent, seen, sent bool
	// responsible is set once this call of Run has tried to drive the saga, or has joined it.
	responsible bool
	row         record
}

// look does what the saga needs of this caller now, and returns how long to rest.
func (f *follower) look(ctx context.Context, interval time.Duration) (rest time.Duration, err error) {
	// Rests end on a grid, so that callers share their reads.
	rest, key := time.Until(time.Now().Truncate(interval).Add(interval)), refOf(f.name, f.id)
	var g glance
	if !f.absent {
		if g, err = fetch(ctx, &f.glances, key); err != nil {
			return 0, err
		}
	}
	switch f.absent = false; {
	case !g.exists && (f.first == nil || f.seen):
		return 0, errNoSaga(f.name, f.id)
	case !g.exists && f.first.loss != nil:
		return 0, f.first.errLoss()
	case !g.exists:
		return f.fly(ctx, save{to: f.first.record}, rest)
	}

	free := false
	if f.first != nil && g.slot == work.Ready {
		now, err := f.clock.Start(ctx)
		if err != nil {
			return 0, err
		}
		free, rest = g.due <= now(), min(rest, g.due.Sub(now())+time.Millisecond)
	} else if f.first != nil && g.slot == work.Running && interval == lastLook {
		if free, err = fetch(ctx, &f.gone, g.holder); err != nil {
			return 0, err
		}
	}
	if !free && g.slot != work.Done && (f.seen || f.first == nil) {
		return rest, nil
	}
	r, err := fetch(ctx, &f.records, key)
	if err != nil || r.glance != g {
		return 0, err
	}
	if joined := f.seen && r.nonce == f.row.nonce; f.first != nil && !joined {
		if err := f.join(f.first, f.first.repeats(r)); err != nil {
			return 0, err
		}
		f.responsible = true
	}
	if f.seen, f.row = true, r; !free {
		return rest, nil
	}
	return f.fly(ctx, takeOver(r), max(rest, firstLook))
}

// takeOver returns the save by which a driver takes a row that is due, or whose holder has gone.
func takeOver(r record) save {
	from := r.stamp
	if r.slot == work.Running {
		r.crashes++
	}
	return save{&from, r}
}

// fly has a driver make the save, as its own, and go on from there. If another call has a driver on the saga, it only returns rest.
func (f *follower) fly(ctx context.Context, s save, rest time.Duration) (time.Duration, error) {
	f.responsible = true
	landed := f.launch(ctx, s)
	if landed == nil {
		return rest, nil
	}
	select {
	case end := <-landed:
		if f.sent = f.sent || end.sent; end.row.exists {
			f.seen, f.row = true, end.row
		}
		if errors.Is(end.err, errTakenOver) {
			return 0, nil
		}
		return 0, end.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// launch returns nil if the saga has a driver here already. Drivers share a holder, so two could not tell whose a row was.
func (k *kind) launch(values context.Context, s save) <-chan flight {
	key := s.to.ref()
	if _, driving := k.driving.LoadOrStore(key, nil); driving {
		return nil
	}
	lease, landed := k.shared.Join(), make(chan flight, 1)
	k.pacer.Underway.Go(func() {
		end := flight{err: errors.New("a step ended its goroutine"), sent: true}
		defer func() {
			k.driving.Delete(key)
			lease.Leave()
			landed <- end
		}()
		if err := lease.Wait(context.Background()); err != nil {
			end = flight{err: err}
		} else {
			end = k.fly(withValues{lease.Context, values}, lease.Holder, s)
		}
	})
	return landed
}

func (k *kind) fly(held context.Context, holder int64, s save) flight {
	d, cancel := k.newDriver(held)
	defer cancel()
	now, err := k.clock.Start(held)
	if held.Err() != nil { // the caller is to look again, with another lock
		err = errTakenOver
	}
	if err = cmp.Or(context.Cause(k.pacer.Stopping), err); err != nil {
		return flight{err: err}
	}
	s.to.slot, s.to.holder, s.to.claims, s.to.exists = work.Running, holder, s.to.claims+1, true
	if s.from == nil {
		s.to.started, s.to.due, d.fits = now(), now(), true
	}
	d.row = s.to
	d.row.exists = false // until it is known to be this driver's
	if err = d.store(s); err == nil && s.to.mail > 0 {
		err = d.reload() // for its signals
	}
	if err == nil {
		err = d.drive()
	}
	return flight{d.row, err, true}
}

// withValues lets steps see the values of Run's context.
type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any {
	if value := c.Context.Value(key); value != nil {
		return value
	}
	return c.values.Value(key)
}
