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

type order struct{ Steps []string }

func (n *node) openServices(ctx context.Context) (err error) {
	if n.box, err = outbox.Open(ctx, n.store); err != nil {
		return err
	}
	if n.sender, err = webhook.Open(ctx, n.store); err != nil {
		return err
	}
	if n.barrier, err = barrier.Open(ctx, n.store); err != nil {
		return err
	}
	n.orders, err = saga.Open(ctx, n.store, "order", []saga.Step[order]{
		{Name: "accept", Local: true, Do: n.local("accept"), Undo: n.local("cancel")},
		{Name: "charge", Do: n.remote("charge", n.barrier.Do), Undo: n.remote("refund", n.barrier.Cancel)},
		{Name: "ship", Local: true, Await: true, Do: n.local("ship")},
	})
	return err
}

// record adds an effect. The names are the test's own, and need no quoting.
func (n *node) record(ctx context.Context, tx *sql.Tx, subject, effect string) error {
	_, err := tx.ExecContext(ctx, fmt.Sprintf(`INSERT INTO effects VALUES ('%s', '%s', %d)`, subject, effect, time.Now().UnixNano()))
	return err
}

func (n *node) hangIfAsked() {
	if n.hung != nil {
		n.hung <- struct{}{}
		select {}
	}
}

func (n *node) local(effect string) func(context.Context, *saga.Call[order]) error {
	return func(ctx context.Context, c *saga.Call[order]) error {
		c.State.Steps = append(c.State.Steps, effect)
		return n.record(ctx, c.Tx, c.ID, effect)
	}
}

// remote plays a participant. If it hangs, that is after its commit, so whoever takes over must find the barrier's row.
func (n *node) remote(effect string, pass func(context.Context, dblock.Tx, string) (bool, error)) func(context.Context, *saga.Call[order]) error {
	return func(ctx context.Context, c *saga.Call[order]) error {
		c.State.Steps = append(c.State.Steps, effect)
		err := n.commit(ctx, func(tx *sql.Tx) error {
			first, err := pass(ctx, tx, c.Key)
			if !first {
				return err
			}
			return n.record(ctx, tx, c.ID, effect)
		})
		n.hangIfAsked()
		return err
	}
}

// serve URL [hang] starts a consumer, a deliverer that posts to URL, and a worker for sagas.
func (n *node) serve(_ context.Context, args []string) (string, error) {
	if len(args) > 1 {
		n.hung = make(chan struct{})
	}
	ctx := context.Background()
	handle := func(ctx context.Context, d *outbox.Delivery) error {
		n.hangIfAsked()
		return n.commit(ctx, func(tx *sql.Tx) error {
			return errors.Join(n.record(ctx, tx, d.Key, d.ID), d.Complete(ctx, tx))
		})
	}
	lookup := func(context.Context, string) (webhook.Endpoint, error) {
		n.hangIfAsked()
		return webhook.Endpoint{URL: args[0], Secrets: []string{"whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"}}, nil
	}
	go func() { log.Print(n.box.Consume(ctx, "events", "effects", handle)) }()
	go func() {
		log.Print(n.sender.Deliver(ctx, lookup, webhook.AllowPrivate(), webhook.Timeout(time.Minute), webhook.Backoff(time.Second)))
	}()
	go func() { log.Print(n.orders.Work(ctx)) }()
	return "done", nil
}

// awaitHung N waits until N handlers hang.
func (n *node) awaitHung(ctx context.Context, args []string) (string, error) {
	count, err := strconv.Atoi(args[0])
	for range count {
		select {
		case <-n.hung:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	return "done", err
}

// publish KEY ID publishes a message.
func (n *node) publish(ctx context.Context, args []string) (string, error) {
	return "done", n.commit(ctx, func(tx *sql.Tx) error {
		return n.box.Publish(ctx, tx, outbox.Message{Topic: "events", Key: args[0], ID: args[1]})
	})
}

// send ID stores a notice.
func (n *node) send(ctx context.Context, args []string) (string, error) {
	return "done", n.commit(ctx, func(tx *sql.Tx) error {
		return n.sender.Send(ctx, tx, webhook.Notice{Endpoint: "merchant", ID: args[0], Body: []byte("{}")})
	})
}

// delivered ID says whether a notice has been delivered.
func (n *node) delivered(ctx context.Context, args []string) (string, error) {
	status, err := n.sender.Status(ctx, "merchant", args[0])
	return fmt.Sprint(status.Delivered), err
}

// start ID starts a saga.
func (n *node) start(ctx context.Context, args []string) (string, error) {
	return "done", n.commit(ctx, func(tx *sql.Tx) error { return n.orders.Start(ctx, tx, args[0], order{}) })
}

// signal ID lets a saga go on to its last step.
func (n *node) signal(ctx context.Context, args []string) (string, error) {
	return "done", n.orders.Signal(ctx, args[0], "ship", []byte("paid"))
}

// abort ID has a saga rolled back.
func (n *node) abort(ctx context.Context, args []string) (string, error) {
	return "done", n.orders.Abort(ctx, args[0])
}

// wait ID waits for a saga's end, and gives its state or "aborted".
func (n *node) wait(ctx context.Context, args []string) (string, error) {
	state, err := n.orders.Wait(ctx, args[0])
	if errors.Is(err, saga.ErrAborted) {
		return "aborted", nil
	}
	return fmt.Sprint(state.Steps), err
}
