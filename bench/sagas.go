package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

const (
	sagaName     = "bench"
	manyCallers  = 100
	waitingSagas = 100_000
)

// measureSagas runs sagas of three empty steps, and does so again while 100,000 of the same name wait for a signal.
func measureSagas(ctx context.Context, l *lab) (table, error) {
	header := []string{
		"server", "alone, sagas/s", "÷ DBOS", "100 at once", "÷ DBOS", "with 100,000 waiting, ×", "heap bytes for each of those",
	}
	return l.rowPerDatabase(ctx, header, sagasRow)
}

func emptySteps() []saga.Step[int] {
	doNothing := func(context.Context, *saga.Call[int]) error { return nil }
	return []saga.Step[int]{{Name: "a", Do: doNothing}, {Name: "b", Do: doNothing}, {Name: "c", Do: doNothing}}
}

func sagasRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	store, db, err := l.openStore(ctx, database)
	if err != nil {
		return nil, err
	}
	definition, err := saga.Open(ctx, store, sagaName, emptySteps())
	if err != nil {
		return nil, err
	}
	runSaga := func(int) error {
		_, err := definition.Run(ctx, rand.Text(), 0)
		return err
	}

	hasDBOS := database.Engine == testdb.Postgres
	operations := []operation{runSaga}
	if hasDBOS {
		runWorkflow, err := l.launchDBOS(ctx, database)
		if err != nil {
			return nil, err
		}
		operations = append(operations, runWorkflow)
	}

	var cells []string
	rateByCallers := map[int]float64{}
	for _, callers := range []int{1, manyCallers} {
		rates, err := medianRates(callers, operations...)
		if err != nil {
			return nil, err
		}
		againstDBOS := ""
		if hasDBOS {
			againstDBOS = ratio(rates[0], rates[1])
		}
		cells = append(cells, rounded(rates[0]), againstDBOS)
		rateByCallers[callers] = rates[0]
	}

	costs, err := measureWithWaitingSagas(ctx, store, db, runSaga)
	if err != nil {
		return nil, err
	}
	return append(cells, ratio(costs.rate, rateByCallers[manyCallers]), rounded(costs.heapBytesEach)), nil
}

// waitingSagaCosts says what it costs to have many sagas wait.
type waitingSagaCosts struct {
	// rate is that of the other sagas meanwhile.
	rate          float64
	heapBytesEach float64
}

// measureWithWaitingSagas starts sagas that wait for a signal, and then measures runSaga beside their worker.
func measureWithWaitingSagas(ctx context.Context, store *dblock.Store, db *sql.DB, runSaga operation) (waitingSagaCosts, error) {
	steps := emptySteps()
	steps[0].Await = true
	waiting, err := saga.Open(ctx, store, sagaName, steps, saga.Workers(200))
	if err != nil {
		return waitingSagaCosts{}, err
	}

	working, stopWorker := context.WithCancel(ctx)
	var worker errgroup.Group
	defer func() { _ = worker.Wait() }() // a failure shows as sagas that never wait
	defer stopWorker()
	worker.Go(func() error { return waiting.Work(working) })

	heapBefore := liveHeapBytes()
	if err := startWaitingSagas(ctx, db, waiting); err != nil {
		return waitingSagaCosts{}, err
	}
	if err := awaitAllParked(ctx, db); err != nil {
		return waitingSagaCosts{}, err
	}
	heapGrowth := liveHeapBytes() - heapBefore

	rates, err := medianRates(manyCallers, runSaga)
	if err != nil {
		return waitingSagaCosts{}, err
	}
	return waitingSagaCosts{rate: rates[0], heapBytesEach: float64(heapGrowth) / waitingSagas}, nil
}

func startWaitingSagas(ctx context.Context, db *sql.DB, definition *saga.Saga[int]) error {
	const batchSize = 1000
	startBatch := func(tx *sql.Tx) error {
		for range batchSize {
			if err := definition.Start(ctx, tx, rand.Text(), 0); err != nil {
				return err
			}
		}
		return nil
	}

	for range waitingSagas / batchSize {
		if err := inTransaction(ctx, db, startBatch); err != nil {
			return err
		}
	}
	return nil
}

// awaitAllParked returns once the worker has parked every waiting saga. A parked row has the state 2.
func awaitAllParked(ctx context.Context, db *sql.DB) error {
	for async.Sleep(ctx, time.Second) {
		var parked int
		if err := db.QueryRowContext(ctx, `SELECT COUNT(*) FROM dblock_sagas WHERE state = 2`).Scan(&parked); err != nil {
			return err
		}
		if parked >= waitingSagas {
			return nil
		}
	}
	return ctx.Err()
}

// threeSteps is the workflow with which a saga is compared.
func threeSteps(ctx dbos.Context, input int) (int, error) {
	returnInput := func(context.Context) (int, error) { return input, nil }
	for range 3 {
		if _, err := dbos.RunAsStep(ctx, returnInput); err != nil {
			return 0, err
		}
	}
	return input, nil
}

// launchDBOS starts the peer, a library of durable workflows on Postgres. The operation runs one workflow to its end.
func (l *lab) launchDBOS(ctx context.Context, postgres testdb.Database) (operation, error) {
	runtime, err := dbos.NewContext(ctx, dbos.Config{
		AppName:     "bench",
		DatabaseURL: pgxPoolURL(postgres),
		Logger:      slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	dbos.RegisterWorkflow(runtime, threeSteps)
	l.onClose(func() { _ = dbos.Shutdown(runtime, 5*time.Second) })
	if err := dbos.Launch(runtime); err != nil {
		return nil, err
	}

	runWorkflow := func(int) error {
		handle, err := dbos.RunWorkflow(runtime, threeSteps, 0)
		if err != nil {
			return err
		}
		_, err = handle.GetResult()
		return err
	}
	return runWorkflow, nil
}
