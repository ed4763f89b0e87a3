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
	"github.com/dblock/dblock/outbox"
)

// measureOldSnapshot keeps messages flowing on Postgres, while a transaction that stays open keeps the server from clearing
// their dead rows.
func measureOldSnapshot(ctx context.Context, l *lab) (table, error) {
	result := table{{"when", "messages/s", "median ms to a handler", "99th percentile", "tables, MB"}}
	postgres, ok := l.postgres()
	if !ok {
		return result, nil
	}
	box, err := l.openNewBox(ctx, postgres)
	if err != nil {
		return nil, err
	}

	snapshot, err := box.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return nil, err
	}
	defer func() { _ = snapshot.Rollback() }()
	if _, err := snapshot.ExecContext(ctx, `SELECT 1`); err != nil { // the first statement takes the snapshot
		return nil, err
	}

	during, stop := context.WithCancelCause(ctx)
	group, during := errgroup.WithContext(during)
	traffic := &steadyTraffic{box: box}
	group.Go(func() error { return traffic.consume(during) })
	group.Go(func() error { return traffic.publish(during) })

	rows, watchErr := traffic.watch(during, snapshot)
	stop(errTimeIsUp)
	trafficErr := group.Wait()
	if !errors.Is(context.Cause(during), errTimeIsUp) {
		return nil, trafficErr
	}
	return append(result, rows...), watchErr
}

// steadyTraffic is 500 messages a second, for one consumer with the default settings.
type steadyTraffic struct {
	box subscribedBox
	// delays gets the time from each message's publishing to its handler.
	delays delayLog
}

func (s *steadyTraffic) consume(ctx context.Context) error {
	return s.box.Consume(ctx, topic, consumerGroup, func(_ context.Context, delivery *outbox.Delivery) error {
		s.delays.add(time.Since(delivery.Published))
		return nil
	})
}

// publish goes on until it fails, as it does once ctx has ended.
func (s *steadyTraffic) publish(ctx context.Context) error {
	batch := make([]outbox.Message, 25)
	ticker := time.NewTicker(50 * time.Millisecond)
	defer ticker.Stop()

	for {
		for i := range batch {
			batch[i] = outbox.Message{Topic: topic, Key: fmt.Sprint(rand.IntN(1000)), Payload: make([]byte, 200)}
		}
		if err := s.box.PublishNow(ctx, batch...); err != nil {
			return err
		}
		<-ticker.C
	}
}

// reportedTenths has the labels of the periods that get a row, by their numbers. A period is a tenth of the snapshot's life.
var reportedTenths = map[int]string{
	1:  "the first tenth",
	5:  "the fifth",
	10: "the last",
	12: "two tenths after the snapshot has ended",
}

// watch measures the traffic for twelve periods, and ends the snapshot after ten.
func (s *steadyTraffic) watch(ctx context.Context, snapshot *sql.Tx) ([][]string, error) {
	const sizeQuery = `SELECT sum(pg_total_relation_size(relid)) / 1e6 FROM pg_stat_user_tables WHERE relname LIKE '%outbox%'`
	period := *steadyLength / 10

	var rows [][]string
	for number := 1; number <= 12; number++ {
		if !async.Sleep(ctx, period) {
			return nil, ctx.Err()
		}
		delays := s.delays.take()
		var megabytes float64
		if err := s.box.db.QueryRowContext(ctx, sizeQuery).Scan(&megabytes); err != nil {
			return nil, err
		}

		if label, ok := reportedTenths[number]; ok {
			rate := float64(len(delays)) / period.Seconds()
			row := []string{label, rounded(rate), millis(median(delays)), millis(quantile(delays, 0.99)), rounded(megabytes)}
			rows = append(rows, row)
		}
		if number == 10 {
			if err := snapshot.Rollback(); err != nil {
				return nil, err
			}
		}
	}
	return rows, nil
}
