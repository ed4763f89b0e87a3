//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/outbox"
)

// The workload has one topic, with three consumer groups.
const (
	topic = "events"
	// effectsGroup writes a row for each message, in the transaction that completes it.
	effectsGroup = "effects"
	// relayGroup passes messages on in batches, as to a broker.
	relayGroup = "broker"
	// lateGroup is a relay that joins once the first messages have been delivered.
	lateGroup = "latecomer"
)

func (w *worker) openMessages(ctx context.Context) (workload, error) {
	box, err := outbox.Open(ctx, w.store)
	if err != nil {
		return workload{}, err
	}
	if err := errors.Join(box.Subscribe(ctx, topic, effectsGroup), box.Subscribe(ctx, topic, relayGroup)); err != nil {
		return workload{}, err
	}

	w.box = box

	// There are so many retries that no message becomes a dead letter.
	retryDelays := slices.Repeat([]time.Duration{20 * time.Millisecond}, 1000)
	options := []outbox.Option{outbox.Workers(3), outbox.BatchSize(10), outbox.Backoff(retryDelays...)}

	consume := func(ctx context.Context) error {
		return box.Consume(ctx, topic, effectsGroup, w.handle, options...)
	}
	relay := func(ctx context.Context) error {
		return box.Relay(ctx, topic, relayGroup, w.reportBatchAs(history.Relayed), options...)
	}
	relayLate := func(ctx context.Context) error {
		w.awaitFirstDeliveries(ctx)
		return box.Relay(ctx, topic, lateGroup, w.reportBatchAs(history.RelayedLate), options...)
	}
	publish := func(a *agent) {
		_ = a.publishSome(box) // the table "published" says which have committed
		time.Sleep(a.upTo(200 * time.Millisecond))
	}

	remind, err := w.openReminders(ctx, options)
	if err != nil {
		return workload{}, err
	}
	return workload{
		loops:      append(remind, consume, relay, relayLate),
		steps:      []func(*agent){publish, (*agent).publishAndCancel},
		unfinished: func(ctx context.Context) (string, error) { return undeliveredMessages(ctx, box) },
	}, nil
}

func undeliveredMessages(ctx context.Context, box *outbox.Box) (string, error) {
	// The late group's backlog counts too, even if its relay has yet to start.
	if err := box.Subscribe(ctx, topic, lateGroup); err != nil {
		return "", err
	}

	groups, err := box.Stats(ctx)
	hasBacklog := func(group outbox.Stats) bool { return group.Pending+group.Dead > 0 }
	if slices.ContainsFunc(groups, hasBacklog) {
		return fmt.Sprint(groups), err
	}
	return "", err
}

// publishSome publishes up to three messages in one transaction, which is sometimes slow and sometimes rolled back.
func (a *agent) publishSome(box *outbox.Box) error {
	key := pick(a, "", "key0", "key1", "key2", "key3", "key4")
	return a.transact(func(tx appTx) error {
		count := 1 + a.random.IntN(3)
		for range count {
			if err := a.publishOne(tx, box, key); err != nil {
				return err
			}
		}

		if a.oneIn(20) {
			time.Sleep(a.upTo(100 * time.Millisecond)) // so that later messages commit first
		}
		if a.oneIn(8) {
			return errOnPurpose
		}
		return nil
	})
}

// publishOne publishes a message whose payload is its place in its key's order, and notes it in the table "published".
func (a *agent) publishOne(tx appTx, box *outbox.Box, key string) error {
	place, err := nextPlace(tx, key)
	if err != nil {
		return err
	}

	message := outbox.Message{Topic: topic, Key: key, ID: a.newID(), Payload: fmt.Append(nil, place)}
	if a.oneIn(30) {
		message.Delay = a.upTo(200 * time.Millisecond)
	}
	if err := box.Publish(tx.ctx, tx.sql, message); err != nil {
		return err
	}
	return tx.exec(`INSERT INTO published (name, n, message) VALUES (?, ?, ?)`, key, place, message.ID)
}

// nextPlace numbers a key's messages. The counter's row stays locked until the commit, so the numbers are in commit order,
// with no gap. Messages that have no key have no order, and all get 0.
func nextPlace(tx appTx, key string) (int64, error) {
	if key == "" {
		return 0, nil
	}
	if err := tx.exec(`UPDATE turns SET n = n + 1 WHERE name = ?`, key); err != nil {
		return 0, err
	}
	var place int64
	err := tx.sql.QueryRowContext(tx.ctx, tx.engine.Rebind(`SELECT n FROM turns WHERE name = ?`), key).Scan(&place)
	return place, err
}

func messageEvent(kind history.Kind, message outbox.Message) history.Event {
	place, _ := strconv.ParseInt(string(message.Payload), 10, 64) // a damaged payload shows as a message out of order
	return history.Event{Kind: kind, Name: message.Key, Value: message.ID, Fence: place, From: now()}
}

// handle is the handler of effectsGroup. It is sometimes slow, and sometimes rolls back after Complete.
func (w *worker) handle(ctx context.Context, delivery *outbox.Delivery) error {
	event := messageEvent(history.Handle, delivery.Message)
	event.ID = w.newID()
	var workTime time.Duration
	if w.misbehaves(60) {
		workTime = rand.N(ttl)
	}
	if !w.reportWhileLive(ctx, &event, workTime) {
		return ctx.Err()
	}

	calledComplete := false
	err := w.transact(func(tx appTx) error {
		const insert = `INSERT INTO consumed (name, n, message) VALUES (?, ?, ?)`
		if err := tx.exec(insert, event.Name, event.Fence, delivery.ID); err != nil {
			return err
		}
		calledComplete = true
		if err := delivery.Complete(tx.ctx, tx.sql); err != nil {
			return err
		}
		if w.misbehaves(15) {
			return errOnPurpose
		}
		return nil
	})

	// What a handler returns after Complete must not matter, so now and then it has nothing to do with the commit.
	if calledComplete && w.misbehaves(10) {
		if rand.IntN(2) == 0 {
			return nil
		}
		return errOnPurpose
	}
	return err
}

// reportBatchAs returns a relay's function, which reports each message as an event of this kind. It sometimes fails part way.
func (w *worker) reportBatchAs(kind history.Kind) func(context.Context, []outbox.Message) error {
	return func(ctx context.Context, batch []outbox.Message) error {
		for _, message := range batch {
			event := messageEvent(kind, message) // the clock is read before the context
			if ctx.Err() != nil || w.misbehaves(30) {
				return errOnPurpose
			}
			w.report(event)
		}
		return nil
	}
}

// handledBeforeLateJoin is how many messages effectsGroup has handled before lateGroup joins.
const handledBeforeLateJoin = 30

// awaitFirstDeliveries returns once it is time for lateGroup to join. The worker that drains does not wait.
func (w *worker) awaitFirstDeliveries(ctx context.Context) {
	if w.draining {
		return
	}
	for async.Sleep(ctx, 100*time.Millisecond) {
		handled, err := w.countHandled(ctx)
		if err == nil && handled >= handledBeforeLateJoin {
			return
		}
	}
}

func (w *worker) countHandled(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, ttl)
	defer cancel()
	var handled int
	err := w.db.QueryRowContext(ctx, `SELECT COUNT(*) FROM consumed`).Scan(&handled)
	return handled, err
}
