package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A schedule has every one of some stores schedule every one of some empty jobs.
type schedule struct {
	stores []*dblock.Store
	jobs   []string
	spec   string
	// lateness gets how long after it fell due each tick started.
	lateness delayLog
}

// runFor returns once the time is up, or any call of Schedule has failed.
func (s *schedule) runFor(ctx context.Context, length time.Duration) error {
	during, stop := context.WithTimeoutCause(ctx, length, errTimeIsUp)
	defer stop()
	during, fail := context.WithCancelCause(during)
	defer fail(nil)

	var wg sync.WaitGroup
	for _, store := range s.stores {
		for _, job := range s.jobs {
			wg.Go(func() { fail(store.Schedule(during, job, s.spec, s.noteLateness)) })
		}
	}
	wg.Wait()

	if err := context.Cause(during); !errors.Is(err, errTimeIsUp) {
		return err
	}
	return nil
}

// measureLongHistory compares tables that hold a million runs of one job with tables that hold a thousand.
func measureLongHistory(ctx context.Context, l *lab) (table, error) {
	command, err := l.buildCommandLine(ctx)
	if err != nil {
		return nil, err
	}

	header := []string{
		"server", "a reaper's pass, ms", "×", "Runs, ms", "×", "dblock run --once, ms", "×", "a tick's lateness, ms", "×",
	}
	return l.rowPerDatabase(ctx, header, func(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
		return longHistoryRow(ctx, l, database, command)
	})
}

// buildCommandLine compiles cmd/dblock, and returns the program's path.
func (l *lab) buildCommandLine(ctx context.Context) (string, error) {
	dir, err := l.tempDir()
	if err != nil {
		return "", err
	}
	output, err := exec.CommandContext(ctx, "go", "build", "-C", "..", "-o", dir, "./cmd/dblock").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return dir + "/dblock", nil
}

func longHistoryRow(ctx context.Context, l *lab, database testdb.Database, command string) ([]string, error) {
	short, err := l.openJobHistory(ctx, database, command, thousandExponent)
	if err != nil {
		return nil, err
	}
	long, err := l.openJobHistory(ctx, database, command, millionExponent)
	if err != nil {
		return nil, err
	}

	pairs := [][]func() error{
		{short.reap, long.reap},
		{short.listRuns, long.listRuns},
		{short.runCommand, long.runCommand},
	}
	var cells []string
	for _, pair := range pairs {
		times, err := medianTimes(21, pair...)
		if err != nil {
			return nil, err
		}
		cells = append(cells, millis(times[0]), ratio(times[1], times[0]))
	}
	return append(cells, millis(short.tickLateness), ratio(long.tickLateness, short.tickLateness)), nil
}

// A jobHistory is a set of tables that hold many runs of one job. Its functions are the operations to time on them.
type jobHistory struct {
	reap       func() error
	listRuns   func() error
	runCommand func() error
	// tickLateness is the median of the job's first few ticks.
	tickLateness time.Duration
}

// openJobHistory makes tables with 10^exponent runs, and schedules the job on them for a few seconds.
func (l *lab) openJobHistory(ctx context.Context, database testdb.Database, command string, exponent int) (jobHistory, error) {
	const job = "job"
	prefix := fmt.Sprintf("h%d_", exponent)
	store, db, err := l.openStore(ctx, database, dblock.WithTablePrefix(prefix), dblock.WithReapInterval(0))
	if err != nil {
		return jobHistory{}, err
	}
	if _, err := db.ExecContext(ctx, database.Engine.InsertRuns(prefix, job, exponent)); err != nil {
		return jobHistory{}, err
	}

	everySecond := &schedule{stores: []*dblock.Store{store}, jobs: []string{job}, spec: "@every 1s"}
	if err := everySecond.runFor(ctx, 5500*time.Millisecond); err != nil {
		return jobHistory{}, err
	}

	return jobHistory{
		reap: func() error {
			_, err := store.Reap(ctx)
			return err
		},
		listRuns: func() error {
			_, err := store.Runs(ctx, job, 20)
			return err
		},
		runCommand: func() error {
			newJob := rand.Text()
			args := []string{"run", "--url", database.URL, "--prefix", prefix, "--once", "* * * * *", newJob, "true"}
			return exec.CommandContext(ctx, command, args...).Run()
		},
		tickLateness: median(everySecond.lateness.take()),
	}, nil
}

// measureManyJobs counts the statements of three stores that schedule the same jobs, whose ticks fall together.
func measureManyJobs(ctx context.Context, l *lab) (table, error) {
	header := []string{
		"server", "1 job, statements a tick", "1,000 jobs, statements a tick", "×", "their median lateness, ms", "most, ms",
	}
	return l.rowPerDatabase(ctx, header, manyJobsRow)
}

func manyJobsRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	var schedulers tappedStores
	for range 3 {
		store, tap, err := l.openTappedStore(ctx, database)
		if err != nil {
			return nil, err
		}
		schedulers.stores = append(schedulers.stores, store)
		schedulers.taps = append(schedulers.taps, tap)
	}

	one, err := schedulers.measureTicks(ctx, 1)
	if err != nil {
		return nil, err
	}
	many, err := schedulers.measureTicks(ctx, 1000)
	if err != nil {
		return nil, err
	}

	return []string{
		fmt.Sprintf("%.1f", one.statementsPerTick),
		fmt.Sprintf("%.1f", many.statementsPerTick),
		ratio(many.statementsPerTick, one.statementsPerTick),
		millis(median(many.lateness)),
		millis(quantile(many.lateness, 1)),
	}, nil
}

// tappedStores are stores whose statements are counted together.
type tappedStores struct {
	stores []*dblock.Store
	taps   []*faults.Tap
}

// takeStatementCount returns the number of statements since its last call.
func (s tappedStores) takeStatementCount() int64 {
	var count int64
	for _, tap := range s.taps {
		count += tap.Statements.Swap(0)
	}
	return count
}

type tickCosts struct {
	statementsPerTick float64
	lateness          []time.Duration
}

// measureTicks has every store schedule so many jobs, and watches two ticks of each job.
func (s tappedStores) measureTicks(ctx context.Context, jobCount int) (tickCosts, error) {
	const (
		interval  = 6 * time.Second
		watchTime = 2 * interval
	)
	scheduled := &schedule{stores: s.stores, spec: fmt.Sprint("@every ", interval)}
	for i := range jobCount {
		scheduled.jobs = append(scheduled.jobs, fmt.Sprint(i, " of ", jobCount))
	}

	// The count starts just before a tick that is at least an interval away, by when all of the jobs are scheduled.
	firstCountedTick := time.Now().Add(2 * interval).Truncate(interval)
	warmUpTime := time.Until(firstCountedTick) - 100*time.Millisecond
	done := make(chan error, 1)
	go func() { done <- scheduled.runFor(ctx, warmUpTime+watchTime+50*time.Millisecond) }()

	async.Sleep(ctx, warmUpTime)
	s.takeStatementCount()
	scheduled.lateness.take()

	async.Sleep(ctx, watchTime)
	lateness := scheduled.lateness.take()
	statements := s.takeStatementCount()

	costs := tickCosts{statementsPerTick: float64(statements) / float64(len(lateness)), lateness: lateness}
	return costs, <-done
}

// noteLateness is the work of every job.
func (s *schedule) noteLateness(_ context.Context, attempt *dblock.Attempt) error {
	s.lateness.add(time.Since(attempt.Scheduled))
	return nil
}
