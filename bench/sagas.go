package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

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
	store, _, err := l.openStore(ctx, database)
	if err != nil {
		return nil, err
	}
	definition, err := saga.Open(ctx, store, sagaName, emptySteps())
	if err != nil {
		return nil, err
	}
	cells, err := l.ratesAgainstDBOS(ctx, database, runnerOf(ctx, definition), threeSteps)
	if err != nil {
		return nil, err
	}

	awaiting := emptySteps()
	awaiting[0].Await = true
	costs, err := l.measureBesideWaitingSagas(ctx, database, awaiting)
	if err != nil {
		return nil, err
	}
	return append(cells, ratio(costs.rate, costs.rateWithout), rounded(costs.heapBytesEach)), nil
}

// ratesAgainstDBOS returns the rate of runSaga for one caller and for many. On Postgres, each is followed by its ratio to a workflow's.
func (l *lab) ratesAgainstDBOS(ctx context.Context, database testdb.Database, runSaga operation, peer dbos.Workflow[int, int]) ([]string, error) {
	peerLab := &lab{}
	defer peerLab.close()
	hasDBOS := database.Engine == testdb.Postgres
	operations := []operation{runSaga}
	if hasDBOS {
		runWorkflow, err := peerLab.launchDBOS(ctx, database, peer)
		if err != nil {
			return nil, err
		}
		operations = append(operations, runWorkflow)
	}

	var cells []string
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
	}
	return cells, nil
}

// waitingSagaCosts says what it costs to have many sagas wait.
type waitingSagaCosts struct {
	// rate is that of the other sagas meanwhile, and rateWithout that on tables which have no waiting sagas.
	rate, rateWithout float64
	heapBytesEach     float64
	goroutines        int
}

// workedSagas are two definitions of one name. One has a worker and begins with a wait, and the other is straight.
type workedSagas struct {
	db                *sql.DB
	waiting, straight *saga.Saga[int]
}

func (l *lab) openWorkedSagas(ctx context.Context, database testdb.Database, prefix string, waitingSteps []saga.Step[int]) (workedSagas, error) {
	store, db, err := l.openStore(ctx, database, dblock.WithTablePrefix(prefix))
	if err != nil {
		return workedSagas{}, err
	}
	waiting, err := saga.Open(ctx, store, sagaName, waitingSteps, saga.Workers(200))
	if err != nil {
		return workedSagas{}, err
	}
	go func() { _ = waiting.Work(ctx) }() // it ends with the store, and a failure shows as sagas that never wait

	straight, err := saga.Open(ctx, store, sagaName, emptySteps())
	return workedSagas{db: db, waiting: waiting, straight: straight}, err
}

// measureBesideWaitingSagas starts sagas whose first step waits, and measures straight sagas of the same name beside their worker.
func (l *lab) measureBesideWaitingSagas(ctx context.Context, database testdb.Database, steps []saga.Step[int]) (waitingSagaCosts, error) {
	full, err := l.openWorkedSagas(ctx, database, "full_", steps)
	if err != nil {
		return waitingSagaCosts{}, err
	}
	empty, err := l.openWorkedSagas(ctx, database, "empty_", steps)
	if err != nil {
		return waitingSagaCosts{}, err
	}

	goroutinesBefore := idleGoroutines()
	heapBefore := liveHeapBytes()
	if err := startWaitingSagas(ctx, full.db, full.waiting); err != nil {
		return waitingSagaCosts{}, err
	}
	if err := awaitAllReleased(ctx, full.db); err != nil {
		return waitingSagaCosts{}, err
	}
	costs := waitingSagaCosts{
		goroutines:    idleGoroutines() - goroutinesBefore,
		heapBytesEach: float64(liveHeapBytes()-heapBefore) / waitingSagas,
	}

	rates, err := medianRates(manyCallers, runnerOf(ctx, full.straight), runnerOf(ctx, empty.straight))
	if err != nil {
		return waitingSagaCosts{}, err
	}
	costs.rate, costs.rateWithout = rates[0], rates[1]
	return costs, nil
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

// awaitAllReleased returns once the worker has driven every waiting saga to its wait. A waiting saga has the standing 2.
func awaitAllReleased(ctx context.Context, db *sql.DB) error {
	const count = `SELECT COUNT(*) FROM full_sagas WHERE standing = 2 AND version > 0 AND holder = 0`
	for async.Sleep(ctx, time.Second) {
		var released int
		if err := db.QueryRowContext(ctx, count).Scan(&released); err != nil {
			return err
		}
		if released >= waitingSagas {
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
func (l *lab) launchDBOS(ctx context.Context, postgres testdb.Database, workflow dbos.Workflow[int, int]) (operation, error) {
	runtime, err := dbos.NewContext(ctx, dbos.Config{
		AppName:     "bench",
		DatabaseURL: pgxPoolURL(postgres),
		Logger:      slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return nil, err
	}
	dbos.RegisterWorkflow(runtime, workflow)
	l.onClose(func() { _ = dbos.Shutdown(runtime, 5*time.Second) })
	if err := dbos.Launch(runtime); err != nil {
		return nil, err
	}

	runWorkflow := func(int) error {
		handle, err := dbos.RunWorkflow(runtime, workflow, 0)
		if err != nil {
			return err
		}
		_, err = handle.GetResult()
		return err
	}
	return runWorkflow, nil
}
