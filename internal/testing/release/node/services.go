package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
)

// services are a node's opt-in packages. Their work adds rows to the table "effects", which the test has made.
type services struct {
	box     *outbox.Box
	sender  *webhook.Sender
	barrier *barrier.Barrier
	orders  *saga.Saga[order]
	// hung is nil unless the node's handlers are to hang. Each then sends on it first.
	hung chan struct{}
}

// An order is the state of a saga. It lists the steps that have been taken.
type order struct{ Steps []string }

type (
	// A stepFunc is a step's Do or Undo.
	stepFunc = func(context.Context, *saga.Call[order]) error
	// A barrierFunc is a method of a Barrier. It reports whether a request's work is to be done.
	barrierFunc = func(ctx context.Context, tx dblock.Tx, key string) (bool, error)
)

func (n *node) openServices(ctx context.Context) error {
	var err error
	n.box, err = outbox.Open(ctx, n.store)
	if err != nil {
		return err
	}
	n.sender, err = webhook.Open(ctx, n.store)
	if err != nil {
		return err
	}
	n.barrier, err = barrier.Open(ctx, n.store)
	if err != nil {
		return err
	}

	n.orders, err = saga.Open(ctx, n.store, "order", []saga.Step[order]{
		{Name: "accept", Local: true, Do: n.localCall("accept"), Undo: n.localCall("cancel")},
		{Name: "charge", Do: n.remoteCall("charge", n.barrier.Do), Undo: n.remoteCall("refund", n.barrier.Cancel)},
		{Name: "ship", Local: true, Await: true, Do: n.localCall("ship")},
	})
	return err
}

// insertEffect notes what was done for a message's key or for a saga. The names are the test's own, and need no quoting.
func insertEffect(ctx context.Context, tx *sql.Tx, subject, effect string) error {
	insert := fmt.Sprintf(`INSERT INTO effects VALUES ('%s', '%s', %d)`, subject, effect, time.Now().UnixNano())
	_, err := tx.ExecContext(ctx, insert)
	return err
}

// hangIfAsked never returns if the node was told to serve with "hang".
func (n *node) hangIfAsked() {
	if n.hung != nil {
		n.hung <- struct{}{}
		select {}
	}
}

// localCall returns a function that has its effect in the saga's own transaction.
func (n *node) localCall(effect string) stepFunc {
	return func(ctx context.Context, call *saga.Call[order]) error {
		call.State.Steps = append(call.State.Steps, effect)
		return insertEffect(ctx, call.Tx, call.ID, effect)
	}
}

// remoteCall returns a function that plays another service, behind a barrier. If the function hangs, that is after its commit,
// so the node that takes the saga over must find the barrier's row.
func (n *node) remoteCall(effect string, passBarrier barrierFunc) stepFunc {
	return func(ctx context.Context, call *saga.Call[order]) error {
		call.State.Steps = append(call.State.Steps, effect)
		err := n.transact(ctx, func(tx *sql.Tx) error {
			proceed, err := passBarrier(ctx, tx, call.Key)
			if !proceed {
				return err
			}
			return insertEffect(ctx, tx, call.ID, effect)
		})
		n.hangIfAsked()
		return err
	}
}

func (n *node) handleMessage(ctx context.Context, delivery *outbox.Delivery) error {
	n.hangIfAsked()
	return n.transact(ctx, func(tx *sql.Tx) error {
		effectErr := insertEffect(ctx, tx, delivery.Key, delivery.ID)
		completeErr := delivery.Complete(ctx, tx)
		return errors.Join(effectErr, completeErr)
	})
}

// serve URL [hang] starts a consumer, a deliverer that posts to URL, and a worker for sagas. They outlive the command.
func (n *node) serve(_ context.Context, args []string) (string, error) {
	url := args[0]
	if len(args) > 1 {
		n.hung = make(chan struct{})
	}

	findEndpoint := func(ctx context.Context, _ string) (webhook.Endpoint, error) {
		n.hangIfAsked()
		return webhook.Endpoint{URL: url, Secrets: []string{"whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"}}, ctx.Err()
	}

	ctx := context.Background()
	go func() {
		log.Print(n.box.Consume(ctx, "events", "effects", n.handleMessage))
	}()
	go func() {
		err := n.sender.Deliver(ctx, findEndpoint, webhook.AllowPrivate(), webhook.Timeout(time.Minute), webhook.Backoff(time.Second))
		log.Print(err)
	}()
	go func() {
		log.Print(n.orders.Work(ctx))
	}()
	return done, nil
}

// awaitHung N waits until N handlers hang.
func (n *node) awaitHung(ctx context.Context, args []string) (string, error) {
	count, err := strconv.Atoi(args[0])
	if err != nil {
		return "", err
	}

	for range count {
		select {
		case <-n.hung:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	return done, nil
}

// publish KEY ID publishes a message.
func (n *node) publish(ctx context.Context, args []string) (string, error) {
	message := outbox.Message{Topic: "events", Key: args[0], ID: args[1]}
	return done, n.transact(ctx, func(tx *sql.Tx) error { return n.box.Publish(ctx, tx, message) })
}

// sendNotice ID stores a webhook's notice.
func (n *node) sendNotice(ctx context.Context, args []string) (string, error) {
	notice := webhook.Notice{Endpoint: "merchant", ID: args[0], Body: []byte("{}")}
	return done, n.transact(ctx, func(tx *sql.Tx) error { return n.sender.Send(ctx, tx, notice) })
}

// noticeIsDelivered ID answers whether a notice has been delivered.
func (n *node) noticeIsDelivered(ctx context.Context, args []string) (string, error) {
	status, err := n.sender.Status(ctx, "merchant", args[0])
	return fmt.Sprint(status.Delivered), err
}

// startSaga ID starts a saga.
func (n *node) startSaga(ctx context.Context, args []string) (string, error) {
	return done, n.transact(ctx, func(tx *sql.Tx) error { return n.orders.Start(ctx, tx, args[0], order{}) })
}

// signalSaga ID lets a saga go on to its last step.
func (n *node) signalSaga(ctx context.Context, args []string) (string, error) {
	return done, n.orders.Signal(ctx, args[0], "ship", []byte("paid"))
}

// abortSaga ID has a saga rolled back.
func (n *node) abortSaga(ctx context.Context, args []string) (string, error) {
	return done, n.orders.Abort(ctx, args[0])
}

// waitForSaga ID waits for a saga's end, and answers with its steps or with "aborted".
func (n *node) waitForSaga(ctx context.Context, args []string) (string, error) {
	state, err := n.orders.Wait(ctx, args[0])
	if errors.Is(err, saga.ErrAborted) {
		return "aborted", nil
	}
	return fmt.Sprint(state.Steps), err
}
