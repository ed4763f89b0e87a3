//go:build linux

package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/saga"
)

const bookingName = "booking"

// A booking is the state of a workflow. Its branches change Kept and Sum only through Update.
type booking struct {
	Rooms []string
	Car   bool
	// Padding makes some states large, since those are saved in another way.
	Padding string
	// Kept counts each branch's stored successes, less its compensations. Sum is the price of those.
	Kept map[string]int
	Sum  int64
}

type (
	bookingCall = saga.Call[booking]
	bookingFunc = func(context.Context, *bookingCall) error
)

// required returns the branches that a booking must have kept if it is done.
func (b booking) required() []string {
	branches := []string{"flight", "deposit", "reminder"}
	for _, room := range b.Rooms {
		branches = append(branches, "rooms/"+room, "taxes/"+room)
	}
	if b.Car {
		branches = append(branches, "car")
	}
	return branches
}

// bookingSteps have a step of every shape.
func (w *worker) bookingSteps(gate *barrier.Barrier) []saga.Step[booking] {
	rooms := func(b *booking) []string { return b.Rooms }

	eachRoom := w.remoteBranch(gate, "rooms")
	eachRoom.ForEach = rooms
	eachRoom.Width = 2
	taxes := w.localBranch("taxes")
	taxes.ForEach = rooms
	car := w.remoteBranch(gate, "car")
	car.If = func(b *booking) bool { return b.Car }
	seats := w.remoteBranch(gate, "seats")
	seats.ForEach = func(*booking) []string { return []string{"a", "b"} }
	seats.Optional = true
	reminder := w.remoteBranch(gate, "reminder")
	reminder.NotBefore = func(*booking) time.Time { return time.Now().Add(50 * time.Millisecond) }

	return []saga.Step[booking]{
		{Name: "travel", Parallel: []saga.Step[booking]{w.remoteBranch(gate, "flight"), w.localBranch("deposit"), eachRoom, car}},
		seats,
		{Name: "tour", Optional: true, Parallel: []saga.Step[booking]{w.remoteBranch(gate, "bus"), w.localBranch("guide")}},
		taxes,
		reminder,
	}
}

// A booker has the effect of one call, which is to run a statement.
type booker func(ctx context.Context, call *bookingCall, action, statement string) error

// remoteBranch returns a step that plays requests to another service, as remoteCall does.
func (w *worker) remoteBranch(gate *barrier.Barrier, name string) saga.Step[booking] {
	barriers := map[string]barrierFunc{history.ActionDo: gate.Try, history.ActionConfirm: gate.Confirm, history.ActionUndo: gate.Cancel}
	return w.bookingStep(name, func(ctx context.Context, call *bookingCall, action, statement string) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if action == history.ActionDo && w.misbehaves(20) {
			return saga.Refuse(errOnPurpose)
		}
		err := w.sendUnreliably(func() error { return w.execBehindBarrier(barriers[action], call.Key, statement) })
		// The reply takes a while, so that faults often come between an effect and the record of it.
		time.Sleep(rand.N(40 * time.Millisecond))
		return err
	})
}

func (w *worker) localBranch(name string) saga.Step[booking] {
	step := w.bookingStep(name, func(ctx context.Context, call *bookingCall, _, statement string) error {
		if _, err := call.Tx.ExecContext(ctx, statement); err != nil {
			return err
		}
		if w.misbehaves(10) {
			return errOnPurpose
		}
		return nil
	})
	step.Local = true
	return step
}

func (w *worker) bookingStep(name string, book booker) saga.Step[booking] {
	function := func(action string) bookingFunc {
		return func(ctx context.Context, call *bookingCall) error {
			branch := strings.TrimSuffix(name+"/"+call.Item, "/")
			w.reportCall(ctx, call.ID+" "+branch, action)
			if action != history.ActionConfirm {
				call.Update(func(b *booking) { b.count(branch, action) })
			}
			statement := fmt.Sprintf(`INSERT INTO bookings (name, branch, called) VALUES ('%s', '%s', '%s')`, call.ID, branch, action)
			return book(ctx, call, action, statement)
		}
	}
	return saga.Step[booking]{
		Name:    name,
		Backoff: []time.Duration{10 * time.Millisecond, 10 * time.Millisecond},
		Do:      function(history.ActionDo),
		Confirm: function(history.ActionConfirm),
		Undo:    function(history.ActionUndo),
	}
}

// count takes in the success of a call. An Undo may follow a Do whose success was never stored.
func (b *booking) count(branch, action string) {
	switch {
	case action == history.ActionDo:
		b.Kept[branch]++
		b.Sum += history.PriceOf(branch)
	case action == history.ActionUndo && b.Kept[branch] > 0:
		b.Kept[branch]--
		b.Sum -= history.PriceOf(branch)
	}
}

func (a *agent) newBooking() booking {
	state := booking{Car: a.oneIn(2), Kept: map[string]int{}, Padding: strings.Repeat("x", pick(a, 0, 2000))}
	for room := range pick(a, 0, 1, 3) {
		state.Rooms = append(state.Rooms, fmt.Sprint(room))
	}
	return state
}

// reportBookings reports how each booking has ended, by its stored state.
func (w *worker) reportBookings(ctx context.Context, inspector *saga.Inspector, bookings *saga.Saga[booking]) error {
	const all = 1_000_000
	infos, err := inspector.List(ctx, bookingName, "", all)
	if err != nil {
		return err
	}
	for _, info := range infos {
		state, _, err := bookings.Get(ctx, info.ID)
		if err != nil {
			return err
		}
		maps.DeleteFunc(state.Kept, func(_ string, count int) bool { return count == 0 })
		w.report(history.Event{
			Kind:    history.BookingEnded,
			Name:    info.ID,
			ID:      "end of " + info.ID,
			Refused: info.Standing == saga.Aborted,
			Expect:  strings.Join(state.required(), " "),
			Value:   strings.Join(slices.Sorted(maps.Keys(state.Kept)), " "),
			Paid:    state.Sum,
		})
	}
	return nil
}
