//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/saga"
)

type (
	// A transfer is the state of a saga. It is empty, since the ledger has all that matters.
	transfer = struct{}
	// A stepFunc is a step's Do, Confirm or Undo.
	stepFunc = func(context.Context, *saga.Call[transfer]) error
	// A barrierFunc is a method of a Barrier. It reports whether a request's work is to be done.
	barrierFunc = func(ctx context.Context, tx dblock.Tx, key string) (bool, error)
)

var stepRetryDelays = []time.Duration{10 * time.Millisecond}

// openSagas makes transfers in two ways: by steps that have compensations, and by Try-Confirm-Cancel. It also makes bookings.
func (w *worker) openSagas(ctx context.Context) (workload, error) {
	gate, err := barrier.Open(ctx, w.store)
	if err != nil {
		return workload{}, err
	}
	inspector, err := saga.Inspect(ctx, w.store)
	if err != nil {
		return workload{}, err
	}

	options := []saga.Option{saga.Workers(3), saga.Deadline(5 * time.Second)}
	plain, err := saga.Open(ctx, w.store, "plain", w.compensatedSteps(gate), options...)
	if err != nil {
		return workload{}, err
	}
	tcc, err := saga.Open(ctx, w.store, "tcc", w.tryConfirmCancelSteps(gate), options...)
	if err != nil {
		return workload{}, err
	}

	bookings, err := saga.Open(ctx, w.store, bookingName, w.bookingSteps(gate), options...)
	if err != nil {
		return workload{}, err
	}

	makeTransfer := func(a *agent) {
		beginSaga(a, pick(a, plain, tcc), transfer{})
		time.Sleep(a.upTo(300 * time.Millisecond))
	}
	makeBooking := func(a *agent) {
		beginSaga(a, bookings, a.newBooking())
		time.Sleep(a.upTo(time.Second))
	}
	return workload{
		loops:       []func(context.Context) error{plain.Work, tcc.Work, bookings.Work},
		steps:       []func(*agent){makeTransfer, makeBooking},
		unfinished:  func(ctx context.Context) (string, error) { return unfinishedSaga(ctx, inspector) },
		finalReport: func(ctx context.Context) error { return w.reportBookings(ctx, inspector, bookings) },
	}, nil
}

// compensatedSteps pay, freeze a fee, and then credit the payee and unfreeze the fee.
func (w *worker) compensatedSteps(gate *barrier.Barrier) []saga.Step[transfer] {
	return []saga.Step[transfer]{
		{
			Name:    "debit",
			Backoff: stepRetryDelays,
			Do:      w.remoteCall(history.ActionDo, gate.Do, move{paid: -amount}),
			Undo:    w.remoteCall(history.ActionUndo, gate.Cancel, move{paid: amount}),
		},
		{
			Name:    "fee",
			Backoff: stepRetryDelays,
			Local:   true,
			Do:      w.localCall(history.ActionDo, move{frozen: 1}),
			Undo:    w.localCall(history.ActionUndo, move{frozen: -1}),
		},
		{
			Name:    "credit",
			Backoff: stepRetryDelays,
			Do:      w.remoteCall(history.ActionDo, gate.Do, move{credited: amount, frozen: -1}),
			Undo:    w.remoteCall(history.ActionUndo, gate.Cancel, move{credited: -amount, frozen: 1}),
		},
	}
}

// tryConfirmCancelSteps freeze the amount, and move it only when they are confirmed.
func (w *worker) tryConfirmCancelSteps(gate *barrier.Barrier) []saga.Step[transfer] {
	return []saga.Step[transfer]{
		{
			Name:    "payer",
			Backoff: stepRetryDelays,
			Do:      w.remoteCall(history.ActionDo, gate.Try, move{frozen: amount}),
			Confirm: w.remoteCall(history.ActionConfirm, gate.Confirm, move{paid: -amount, frozen: -amount}),
			Undo:    w.remoteCall(history.ActionUndo, gate.Cancel, move{frozen: -amount}),
		},
		{
			Name:    "payee",
			Backoff: stepRetryDelays,
			Do:      w.remoteCall(history.ActionDo, gate.Try, move{}),
			Confirm: w.remoteCall(history.ActionConfirm, gate.Confirm, move{credited: amount}),
			Undo:    w.remoteCall(history.ActionUndo, gate.Cancel, move{}),
		},
	}
}

// beginSaga runs a saga, or else starts one for any worker to run and sometimes aborts it.
// It ignores what those calls return, since the ledger and the events are what count.
func beginSaga[S any](a *agent, definition *saga.Saga[S], state S) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()

	id := a.newID()
	if a.oneIn(2) {
		_, _ = definition.Run(ctx, id, state)
		return
	}

	err := a.transact(func(tx appTx) error { return definition.Start(tx.ctx, tx.sql, id, state) })
	if err == nil && a.oneIn(4) {
		time.Sleep(a.upTo(50 * time.Millisecond))
		_ = definition.Abort(ctx, id)
	}
}

// unfinishedSaga needs to read only one saga, since the list has those that are unfinished first.
func unfinishedSaga(ctx context.Context, inspector *saga.Inspector) (string, error) {
	first, err := inspector.List(ctx, "", "", 1)
	if len(first) == 0 || first[0].Standing == saga.Done || first[0].Standing == saga.Aborted {
		return "", err
	}
	return fmt.Sprint(first), err
}

// reportSagaEnd is the store's observer.
func (w *worker) reportSagaEnd(event dblock.Event) {
	if event.Kind == dblock.EventSaga && event.State != dblock.RunRetrying && event.Name != bookingName {
		w.report(history.Event{Kind: history.Ended, Name: event.Run, From: now(), Refused: event.State == dblock.RunFailed})
	}
}

// reportCall reports a step's call unless its context has ended, and says whether it did.
func (w *worker) reportCall(ctx context.Context, transferID, action string) bool {
	event := history.Event{Kind: history.Call, Name: transferID, Value: action, From: now()} // the clock is read before the context
	if ctx.Err() != nil {
		return false
	}
	w.report(event)
	return true
}

// localCall returns a function that records a move in the saga's own transaction, and then sometimes fails.
func (w *worker) localCall(action string, m move) stepFunc {
	return func(ctx context.Context, call *saga.Call[transfer]) error {
		w.reportCall(ctx, call.ID, action)
		if _, err := call.Tx.ExecContext(ctx, m.insertSQL(call.ID)); err != nil {
			return err
		}
		if w.misbehaves(10) {
			return errOnPurpose
		}
		return nil
	}
}

// remoteCall returns a function that plays a request to another service, which records a move if its barrier lets it.
// The service sometimes refuses a Do.
func (w *worker) remoteCall(action string, passBarrier barrierFunc, m move) stepFunc {
	return func(ctx context.Context, call *saga.Call[transfer]) error {
		if w.reportCall(ctx, call.ID, action) {
			time.Sleep(rand.N(20 * time.Millisecond))
		}
		if err := ctx.Err(); err != nil {
			return err
		}

		if action == history.ActionDo && w.misbehaves(15) {
			return saga.Refuse(errOnPurpose)
		}
		return w.sendUnreliably(func() error { return w.execBehindBarrier(passBarrier, call.Key, m.insertSQL(call.ID)) })
	}
}

// execBehindBarrier serves a request, whose work is one statement.
func (w *worker) execBehindBarrier(passBarrier barrierFunc, key, statement string) error {
	return w.transact(func(tx appTx) error {
		proceed, err := passBarrier(tx.ctx, tx.sql, key)
		if !proceed {
			return err
		}
		return tx.exec(statement)
	})
}

// sendUnreliably plays a network that loses, repeats and delays requests, so that they also come out of order.
func (w *worker) sendUnreliably(serve func() error) error {
	if !w.misbehaves(3) {
		return serve()
	}

	serveLater := func() {
		time.AfterFunc(rand.N(ttl/2), func() { _ = serve() })
	}
	switch rand.IntN(4) {
	case 0: // the request is lost
		return errOnPurpose
	case 1: // the request is late
		serveLater()
		return errOnPurpose
	case 2: // the reply is lost
		return errors.Join(serve(), errOnPurpose)
	default: // the request comes twice
		serveLater()
		return serve()
	}
}
