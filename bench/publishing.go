package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

// measurePublishing times a transaction that only publishes, and the way from a commit to its handler.
// It also counts the statements of consumers that have nothing to do.
func measurePublishing(ctx context.Context, l *lab) (table, error) {
	header := []string{
		"server", "a transaction, ms", "÷ River's", "to a handler here, ms", "in another store, ms", "idle statements/s, 100 groups",
	}
	return l.rowPerDatabase(ctx, header, publishingRow)
}

func publishingRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	publisher, err := l.openNewBox(ctx, database)
	if err != nil {
		return nil, err
	}
	cells, err := transactionCells(ctx, l, database, publisher)
	if err != nil {
		return nil, err
	}

	inAnotherStore, err := l.openBox(ctx, database, publisher.tablePrefix)
	if err != nil {
		return nil, err
	}
	for _, consumer := range []subscribedBox{publisher, inAnotherStore} {
		latency, err := deliveryLatency(ctx, publisher, consumer)
		if err != nil {
			return nil, err
		}
		cells = append(cells, millis(latency))
	}

	idleRate, err := idleStatementRate(ctx, l, database)
	if err != nil {
		return nil, err
	}
	return append(cells, fmt.Sprintf("%.1f", idleRate)), nil
}

// publishOne commits a transaction that publishes one empty message.
func (b subscribedBox) publishOne(ctx context.Context) error {
	return inTransaction(ctx, b.db, func(tx *sql.Tx) error { return b.Publish(ctx, tx, outbox.Message{Topic: topic}) })
}

// transactionCells times publishOne. On Postgres it compares that with River's insert on the same pool.
func transactionCells(ctx context.Context, l *lab, database testdb.Database, box subscribedBox) ([]string, error) {
	hasRiver := database.Engine == testdb.Postgres
	transactions := []func() error{func() error { return box.publishOne(ctx) }}
	if hasRiver {
		insertJob, err := l.riverInserter(ctx, database, box.db)
		if err != nil {
			return nil, err
		}
		transactions = append(transactions, insertJob)
	}

	times, err := medianTimes(1001, transactions...)
	if err != nil {
		return nil, err
	}
	againstRiver := ""
	if hasRiver {
		againstRiver = ratio(times[0], times[1])
	}
	return []string{millis(times[0]), againstRiver}, nil
}

// deliveryLatency returns the median time from a commit to its handler, for messages that come about 20 ms apart.
func deliveryLatency(ctx context.Context, publisher, consumer subscribedBox) (time.Duration, error) {
	const messages = 101
	if _, err := consumer.Purge(ctx, topic, consumerGroup); err != nil {
		return 0, err
	}

	during, stop := context.WithCancel(ctx)
	defer stop()
	group, during := errgroup.WithContext(during)

	handledAt := make(chan time.Time, 1)
	group.Go(func() error {
		return consumer.Consume(during, topic, consumerGroup, func(context.Context, *outbox.Delivery) error {
			handledAt <- time.Now()
			return nil
		})
	})

	var delays []time.Duration
	group.Go(func() error {
		defer stop()
		for len(delays) < messages && async.Sleep(during, rand.N(40*time.Millisecond)) {
			if err := publisher.publishOne(ctx); err != nil {
				return err
			}
			committed := time.Now()
			select {
			case handled := <-handledAt:
				delays = append(delays, handled.Sub(committed))
			case <-during.Done():
			}
		}
		return nil
	})

	// Consume returns context.Canceled when the publisher has finished.
	if err := group.Wait(); !errors.Is(err, context.Canceled) {
		return 0, err
	}
	return median(delays), ctx.Err()
}

// idleStatementRate returns the statements a second of a store that consumes 100 topics, none of which gets a message.
func idleStatementRate(ctx context.Context, l *lab, database testdb.Database) (float64, error) {
	const (
		warmUpTime = 5 * time.Second
		watchTime  = 10 * time.Second
	)
	store, tap, err := l.openTappedStore(ctx, database)
	if err != nil {
		return 0, err
	}
	box, err := outbox.Open(ctx, store)
	if err != nil {
		return 0, err
	}

	during, stop := context.WithTimeoutCause(ctx, warmUpTime+watchTime+time.Second, errTimeIsUp)
	defer stop()
	group, during := errgroup.WithContext(during)
	doNothing := func(context.Context, *outbox.Delivery) error { return nil }
	for i := range 100 {
		group.Go(func() error { return box.Consume(during, fmt.Sprint(i), consumerGroup, doNothing) })
	}

	async.Sleep(during, warmUpTime)
	tap.Statements.Store(0)
	async.Sleep(during, watchTime)
	rate := float64(tap.Statements.Load()) / watchTime.Seconds()

	err = group.Wait()
	if !errors.Is(context.Cause(during), errTimeIsUp) {
		return 0, err
	}
	return rate, nil
}
