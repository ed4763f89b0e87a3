package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
)

const (
	parallelBranches = 10
	slowBranchTime   = 50 * time.Millisecond
)

// measureWorkflows runs sagas whose one step is a group, and straight sagas beside 100,000 that sleep.
func measureWorkflows(ctx context.Context, l *lab) (table, error) {
	header := []string{
		"server", "ten empty branches, sagas/s", "÷ DBOS", "100 at once", "÷ DBOS", "ten branches of 50 ms ÷ one",
		"with 100,000 asleep, ×", "goroutines for those",
	}
	return l.rowPerDatabase(ctx, header, workflowsRow)
}

// openGroup returns an operation that runs a saga of so many parallel branches.
func openGroup(ctx context.Context, store *dblock.Store, branches int, each time.Duration) (operation, error) {
	work := func(context.Context, *saga.Call[int]) error {
		time.Sleep(each)
		return nil
	}
	group := saga.Step[int]{Name: "group"}
	for i := range branches {
		group.Parallel = append(group.Parallel, saga.Step[int]{Name: fmt.Sprint(i), Do: work})
	}
	definition, err := saga.Open(ctx, store, fmt.Sprint(branches, " of ", each), []saga.Step[int]{group})
	return runnerOf(ctx, definition), err
}

func workflowsRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	store, _, err := l.openStore(ctx, database)
	if err != nil {
		return nil, err
	}
	runEmpty, err := openGroup(ctx, store, parallelBranches, 0)
	if err != nil {
		return nil, err
	}
	cells, err := l.ratesAgainstDBOS(ctx, database, runEmpty, parallelSteps)
	if err != nil {
		return nil, err
	}

	overlap, err := measureOverlap(ctx, store)
	if err != nil {
		return nil, err
	}

	sleepers := emptySteps()
	sleepers[0].NotBefore = func(*int) time.Time { return time.Now().Add(24 * time.Hour) }
	costs, err := l.measureBesideWaitingSagas(ctx, database, sleepers)
	if err != nil {
		return nil, err
	}
	return append(cells, overlap, ratio(costs.rate, costs.rateWithout), fmt.Sprint(costs.goroutines)), nil
}

// measureOverlap compares the time of a saga that has ten slow branches with that of a saga that has one.
func measureOverlap(ctx context.Context, store *dblock.Store) (string, error) {
	runTen, err := openGroup(ctx, store, parallelBranches, slowBranchTime)
	if err != nil {
		return "", err
	}
	runOne, err := openGroup(ctx, store, 1, slowBranchTime)
	if err != nil {
		return "", err
	}
	times, err := medianTimes(20, func() error { return runTen(0) }, func() error { return runOne(0) })
	if err != nil {
		return "", err
	}
	return ratio(times[0], times[1]), nil
}

// runnerOf returns an operation that runs a new saga to its end.
func runnerOf(ctx context.Context, definition *saga.Saga[int]) operation {
	return func(int) error {
		_, err := definition.Run(ctx, rand.Text(), 0)
		return err
	}
}

// idleGoroutines counts the goroutines once those of the last round have gone.
func idleGoroutines() int {
	time.Sleep(6 * time.Second)
	return runtime.NumGoroutine()
}

// parallelSteps is the workflow with which a group is compared.
func parallelSteps(ctx dbos.Context, input int) (int, error) {
	var outcomes []<-chan dbos.StepOutcome[int]
	for range parallelBranches {
		outcome, err := dbos.Go(ctx, func(context.Context) (int, error) { return input, nil })
		if err != nil {
			return 0, err
		}
		outcomes = append(outcomes, outcome)
	}
	for _, outcome := range outcomes {
		if err := (<-outcome).Err; err != nil {
			return 0, err
		}
	}
	return input, nil
}
