//go:build linux

package main

import (
	"context"
	"database/sql"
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

var errOnPurpose = errors.New("a failure on purpose")

// unlucky reports true once in n calls, unless the work is being drained.
func (w *worker) unlucky(n int) bool { return !w.calm && rand.IntN(n) == 0 }

// messages has three groups on one topic: one writes a row under Complete, one is a relay, and one is a relay that joins late.
func (w *worker) messages() (load, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	box, err := outbox.Open(ctx, w.store)
	if err == nil {
		err = errors.Join(box.Subscribe(ctx, "events", "effects"), box.Subscribe(ctx, "events", "broker"))
	}
	opts := []outbox.Option{outbox.Workers(3), outbox.BatchSize(10), outbox.Backoff(slices.Repeat([]time.Duration{20 * time.Millisecond}, 1000)...)}
	return load{
		servers: []func(context.Context) error{
			func(ctx context.Context) error { return box.Consume(ctx, "events", "effects", w.handle, opts...) },
			func(ctx context.Context) error {
				return box.Relay(ctx, "events", "broker", w.relay(history.Relayed), opts...)
			},
			func(ctx context.Context) error {
				w.awaitDeliveries(ctx)
				return box.Relay(ctx, "events", "latecomer", w.relay(history.RelayedLate), opts...)
			},
		},
		agents: 1,
		step: func(a *agent, _ int) {
			_ = a.publish(box)
			time.Sleep(a.upTo(200 * time.Millisecond))
		},
		left: func(ctx context.Context) (string, error) {
			if err := box.Subscribe(ctx, "events", "latecomer"); err != nil {
				return "", err
			}
			stats, err := box.Stats(ctx)
			if slices.ContainsFunc(stats, func(s outbox.Stats) bool { return s.Pending+s.Dead > 0 }) {
				return fmt.Sprint(stats), err
			}
			return "", err
		},
	}, err
}

// publish numbers a key's messages by a row that stays locked until the commit, so the numbers are in commit order, with no gap.
func (a *agent) publish(box *outbox.Box) error {
	key := []string{"", "key0", "key1", "key2", "key3", "key4"}[a.IntN(6)]
	return a.transact(func(ctx context.Context, tx *sql.Tx, exec func(string, ...any) error) error {
		for range 1 + a.IntN(3) {
			var n int64
			if key != "" {
				if err := exec(`UPDATE turns SET n = n + 1 WHERE name = ?`, key); err != nil {
					return err
				}
				if err := tx.QueryRowContext(ctx, a.engine.Rebind(`SELECT n FROM turns WHERE name = ?`), key).Scan(&n); err != nil {
					return err
				}
			}
			m := outbox.Message{Topic: "events", Key: key, ID: a.id(), Payload: fmt.Append(nil, n)}
			if a.IntN(30) == 0 {
				m.Delay = a.upTo(200 * time.Millisecond)
			}
			if err := box.Publish(ctx, tx, m); err != nil {
				return err
			}
			if err := exec(`INSERT INTO published (name, n, message) VALUES (?, ?, ?)`, key, n, m.ID); err != nil {
				return err
			}
		}
		if a.IntN(20) == 0 { // so that later messages commit first
			time.Sleep(a.upTo(100 * time.Millisecond))
		}
		if a.IntN(8) == 0 {
			return errOnPurpose
		}
		return nil
	})
}

func eventOf(kind history.Kind, m outbox.Message) history.Event {
	n, _ := strconv.ParseInt(string(m.Payload), 10, 64) // anything else is out of order
	return history.Event{Kind: kind, Name: m.Key, Value: m.ID, Fence: n, From: now()}
}

func (w *worker) handle(ctx context.Context, d *outbox.Delivery) error {
	e, span := eventOf(history.Handle, d.Message), time.Duration(0)
	if w.unlucky(60) {
		span = rand.N(ttl)
	}
	if e.ID = w.id(); !w.watchContext(ctx, &e, span) {
		return ctx.Err()
	}
	completing := false
	err := w.transact(func(ctx context.Context, tx *sql.Tx, exec func(string, ...any) error) error {
		if err := exec(`INSERT INTO consumed (name, n, message) VALUES (?, ?, ?)`, e.Name, e.Fence, d.ID); err != nil {
			return err
		}
		completing = true
		if err := d.Complete(ctx, tx); err != nil || !w.unlucky(15) {
			return err
		}
		return errOnPurpose
	})
	if completing && w.unlucky(10) { // what a handler returns after Complete must not matter
		return []error{nil, errOnPurpose}[rand.IntN(2)]
	}
	return err
}

// relay returns a relay's function, which reports each message as an event of this kind.
func (w *worker) relay(kind history.Kind) func(context.Context, []outbox.Message) error {
	return func(ctx context.Context, batch []outbox.Message) error {
		for _, m := range batch {
			e := eventOf(kind, m)
			if ctx.Err() != nil || w.unlucky(30) {
				return errOnPurpose
			}
			w.report(e)
		}
		return nil
	}
}

// lateAfter is how many messages the first group has handled before the last one joins.
const lateAfter = 30

// awaitDeliveries returns once it is time for the late group to join. The worker that drains does not wait.
func (w *worker) awaitDeliveries(ctx context.Context) {
	for !w.calm && async.Sleep(ctx, 100*time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, ttl)
		var handled int
		err := w.db.QueryRowContext(bounded, `SELECT COUNT(*) FROM consumed`).Scan(&handled)
		cancel()
		if err == nil && handled >= lateAfter {
			return
		}
	}
}
