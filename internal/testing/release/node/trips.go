package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/saga"
)

// trips are two more kinds of saga. A parcel is a straight saga that a node can leave in any state. A tour is a workflow on today's code.
type trips struct {
	sagas     map[string]*saga.Saga[order]
	inspector *saga.Inspector
	// troubled is set if each parcel is to meet the trouble that its id names.
	troubled bool
}

func (n *node) openTrips(ctx context.Context) error {
	var err error
	n.inspector, err = saga.Inspect(ctx, n.store)
	if err != nil {
		return err
	}
	n.sagas = map[string]*saga.Saga[order]{}
	for name, steps := range map[string][]saga.Step[order]{"parcel": n.parcelSteps(), "tour": n.tourSteps()} {
		n.sagas[name], err = saga.Open(ctx, n.store, name, steps, saga.Workers(50))
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *node) parcelSteps() []saga.Step[order] {
	hour := []time.Duration{time.Hour}
	return []saga.Step[order]{
		{Name: "hold", Backoff: hour, Do: n.parcelCall("hold"), Undo: n.parcelCall("free"), Confirm: n.parcelCall("keep")},
		{Name: "note", Backoff: hour, Local: true, Do: n.parcelCall("note"), Undo: n.parcelCall("erase")},
		{Name: "pay", Backoff: hour, Await: true, Do: n.parcelCall("pay")},
		{Name: "ship", Backoff: hour, Pivot: true, Do: n.parcelCall("ship")},
		{Name: "mail", Backoff: hour, Do: n.parcelCall("mail")},
	}
}

// parcelCall returns a function that notes its name in the state. An id such as "fail-pay" or "hang-free" names the trouble of one call.
func (n *node) parcelCall(name string) stepFunc {
	return func(_ context.Context, call *saga.Call[order]) error {
		call.State.Steps = append(call.State.Steps, name)
		trouble, where, _ := strings.Cut(call.ID, "-")
		if !n.troubled || where != name {
			return nil
		}
		switch trouble {
		case "hang":
			n.hangIfAsked()
		case "stick":
			return dblock.Permanent(errors.New("stuck on purpose"))
		}
		return errors.New("failed on purpose")
	}
}

// work NAME [troubled] starts a worker for parcels or for tours. It outlives the command.
func (n *node) work(_ context.Context, args []string) (string, error) {
	if len(args) > 1 {
		n.troubled = true
		n.hung = make(chan struct{})
	}
	go func() { log.Print(n.sagas[args[0]].Work(context.Background())) }()
	return done, nil
}

// trip VERB NAME ID does one thing with a parcel or a tour.
func (n *node) trip(ctx context.Context, args []string) (string, error) {
	verb, name, id := args[0], args[1], args[2]
	definition := n.sagas[name]
	switch verb {
	case "start":
		return done, n.transact(ctx, func(tx *sql.Tx) error { return definition.Start(ctx, tx, id, order{}) })
	case "signal":
		return done, definition.Signal(ctx, id, "pay", nil)
	case "abort":
		return done, definition.Abort(ctx, id)
	case "retry":
		return done, n.inspector.Retry(ctx, name, id)
	case "show":
		info, _, err := n.inspector.History(ctx, name, id)
		return fmt.Sprint(info.Standing, " ", info.Action, " ", info.Step, " ", info.Attempts), err
	case "run":
		return describeEnd(definition.Run(ctx, id, order{}))
	default:
		return describeEnd(definition.Wait(ctx, id))
	}
}

func describeEnd(state order, err error) (string, error) {
	if errors.Is(err, saga.ErrAborted) {
		return fmt.Sprint("aborted ", state.Steps), nil
	}
	return fmt.Sprint(state.Steps), err
}
