package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

const (
	relayedMessages = 5000
	freshMessages   = 20
	// crashPatience is how long the fresh messages are waited for.
	crashPatience = 5 * time.Second
)

// measureCrash shows what the messages of a consumer that has crashed cost its successor.
func measureCrash(ctx context.Context, l *lab) (table, error) {
	header := []string{
		"server", "a relay's calls for 5,000", "after a crash", "of 20 messages, handled beside a recovered one that hangs", "in ms",
	}
	return l.rowPerDatabase(ctx, header, crashRow)
}

func crashRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	var cells []string
	for _, inCrash := range []int{0, 1000} { // a relay holds ten batches of 100
		box, err := l.openCrashedBox(ctx, database, relayedMessages, inCrash)
		if err != nil {
			return nil, err
		}
		calls, err := box.countRelayCalls(ctx)
		if err != nil {
			return nil, err
		}
		cells = append(cells, fmt.Sprint(calls))
	}

	box, err := l.openCrashedBox(ctx, database, 1, 1)
	if err != nil {
		return nil, err
	}
	handled, took, err := box.handleBesideAHang(ctx)
	return append(cells, fmt.Sprint(handled), millis(took)), err
}

// openCrashedBox returns an outbox that has so many messages, the first of which were held by a process that has crashed.
func (l *lab) openCrashedBox(ctx context.Context, database testdb.Database, messages, inCrash int) (subscribedBox, error) {
	box, err := l.openFilledBox(ctx, database, backlog{messages: messages})
	if err != nil || inCrash == 0 {
		return box, err
	}
	victim, err := l.openBox(ctx, database, box.tablePrefix)
	if err != nil {
		return subscribedBox{}, err
	}

	held := make(chan struct{}, messages)
	hold := func(ctx context.Context, batch []outbox.Message) error {
		for range batch {
			held <- struct{}{}
		}
		<-ctx.Done()
		return ctx.Err()
	}
	var crashed atomic.Bool
	relay := func(ctx context.Context) error {
		err := victim.Relay(ctx, topic, consumerGroup, hold, outbox.TTL(time.Second))
		if crashed.Load() { // the error is that of the closed pool
			return nil
		}
		return err
	}
	// Without its pool the relay can hand nothing back, and its lease expires.
	return box, whileRunning(ctx, relay, func(ctx context.Context) error {
		if err := awaitValues(ctx, held, inCrash); err != nil {
			return err
		}
		crashed.Store(true)
		return victim.db.Close()
	})
}

func (b subscribedBox) countRelayCalls(ctx context.Context) (int64, error) {
	var calls atomic.Int64
	relayed := make(chan struct{}, relayedMessages)
	relay := func(ctx context.Context) error {
		return b.Relay(ctx, topic, consumerGroup, func(_ context.Context, batch []outbox.Message) error {
			calls.Add(1)
			for range batch {
				relayed <- struct{}{}
			}
			return nil
		})
	}
	err := whileRunning(ctx, relay, func(ctx context.Context) error { return awaitValues(ctx, relayed, relayedMessages) })
	return calls.Load(), err
}

// handleBesideAHang publishes fresh messages once the handler of a recovered one hangs. It returns how many were handled, and how soon.
func (b subscribedBox) handleBesideAHang(ctx context.Context) (handled int, took time.Duration, err error) {
	hanging := make(chan struct{})
	noteHang := sync.OnceFunc(func() { close(hanging) })
	fresh := make(chan struct{}, freshMessages)
	consume := func(ctx context.Context) error {
		return b.Consume(ctx, topic, consumerGroup, func(ctx context.Context, delivery *outbox.Delivery) error {
			if delivery.Key != "" {
				fresh <- struct{}{}
				return nil
			}
			noteHang()
			<-ctx.Done()
			return ctx.Err()
		})
	}

	err = whileRunning(ctx, consume, func(ctx context.Context) error {
		if err := awaitValues(ctx, hanging, 1); err != nil {
			return err
		}
		began := time.Now()
		if err := b.publishBacklog(ctx, backlog{messages: freshMessages, keys: freshMessages}); err != nil {
			return err
		}
		patient, cancel := context.WithTimeout(ctx, crashPatience)
		defer cancel()
		for handled < freshMessages && awaitValues(patient, fresh, 1) == nil {
			handled++
		}
		took = time.Since(began)
		return nil
	})
	return handled, took, err
}
