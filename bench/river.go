package main

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// River is a job queue for Postgres, and the peer with which the outbox is compared.

type emptyJob struct{}

func (emptyJob) Kind() string { return "empty" }

// openRiverPool makes River's tables if need be, and returns a new pool.
func (l *lab) openRiverPool(ctx context.Context, postgres testdb.Database) (*pgxpool.Pool, error) {
	pool, err := pgxpool.New(ctx, pgxPoolURL(postgres))
	if err != nil {
		return nil, err
	}
	l.onClose(pool.Close)

	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return pool, err
}

// riverBacklogRate is backlogRate for River.
func riverBacklogRate(ctx context.Context, l *lab, postgres testdb.Database) (float64, error) {
	pool, err := l.openRiverPool(ctx, postgres)
	if err != nil {
		return 0, err
	}

	var handled atomic.Int64
	allHandled := make(chan struct{})
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[emptyJob]) error {
		if handled.Add(1) == backlogSize {
			close(allHandled)
		}
		return nil
	}))
	client, err := river.NewClient[pgx.Tx](riverpgxv5.New(pool), &river.Config{
		Workers:           workers,
		Queues:            map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: backlogWorkers}},
		FetchCooldown:     time.Millisecond,
		FetchPollInterval: 5 * time.Millisecond,
		Logger:            slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return 0, err
	}

	// River keeps its finished jobs, so those of the last round are still there.
	if _, err := pool.Exec(ctx, `TRUNCATE river_job`); err != nil {
		return 0, err
	}
	if _, err := client.InsertManyFast(ctx, slices.Repeat([]river.InsertManyParams{{Args: emptyJob{}}}, backlogSize)); err != nil {
		return 0, err
	}

	began := time.Now()
	if err := client.Start(ctx); err != nil {
		return 0, err
	}
	select {
	case <-allHandled:
	case <-ctx.Done():
	}
	if err := client.Stop(ctx); err != nil {
		return 0, err
	}
	return backlogSize / time.Since(began).Seconds(), nil
}

// riverInserter returns a function that inserts one job, in a transaction on db.
func (l *lab) riverInserter(ctx context.Context, postgres testdb.Database, db *sql.DB) (func() error, error) {
	if _, err := l.openRiverPool(ctx, postgres); err != nil { // for its tables
		return nil, err
	}
	client, err := river.NewClient(riverdatabasesql.New(db), &river.Config{})
	if err != nil {
		return nil, err
	}

	insert := func(tx *sql.Tx) error {
		_, err := client.InsertTx(ctx, tx, emptyJob{}, nil)
		return err
	}
	return func() error { return inTransaction(ctx, db, insert) }, nil
}
