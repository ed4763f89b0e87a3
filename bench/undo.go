package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/undo"
)

const undoCallers = 16

// An undoLab has a table of 10,000 counters. A saga's state is the id of its counter, or how many counters it writes.
type undoLab struct {
	engine testdb.Engine
	db     *sql.DB
	store  *dblock.Store
	log    *undo.Log
}

func (l *lab) openUndoLab(ctx context.Context, database testdb.Database) (undoLab, error) {
	err := database.Exec(
		`CREATE TABLE counters (id BIGINT PRIMARY KEY, n BIGINT, note VARCHAR(20))`,
		`INSERT INTO counters SELECT i, 0, 'a counter' FROM `+testdb.Numbers(4),
	)
	if err != nil {
		return undoLab{}, err
	}
	store, db, err := l.openStore(ctx, database)
	if err != nil {
		return undoLab{}, err
	}
	log, err := undo.Open(ctx, store)
	return undoLab{engine: database.Engine, db: db, store: store, log: log}, err
}

// These follow the step that is measured.
var (
	accept = saga.Step[int]{Name: "accept", Do: func(context.Context, *saga.Call[int]) error { return nil }}
	refuse = saga.Step[int]{Name: "refuse", Do: func(context.Context, *saga.Call[int]) error { return saga.Refuse(nil) }}
	linger = saga.Step[int]{Name: "linger", Do: func(context.Context, *saga.Call[int]) error {
		time.Sleep(50 * time.Millisecond)
		return nil
	}}
)

// open returns an operation that runs a saga of two steps, with its caller's number as the state.
func (u undoLab) open(ctx context.Context, first, second saga.Step[int]) (operation, error) {
	definition, err := saga.Open(ctx, u.store, first.Name+" and "+second.Name, []saga.Step[int]{first, second})
	return func(caller int) error {
		_, err := definition.Run(ctx, rand.Text(), caller)
		if second.Name == refuse.Name && errors.Is(err, saga.ErrAborted) {
			return nil
		}
		return err
	}, err
}

func (u undoLab) handWritten() saga.Step[int] {
	change := func(statement string) func(context.Context, *saga.Call[int]) error {
		return func(ctx context.Context, call *saga.Call[int]) error {
			_, err := call.Tx.ExecContext(ctx, u.engine.Rebind(statement), *call.State)
			return err
		}
	}
	return saga.Step[int]{
		Name:  "by hand",
		Local: true,
		Do:    change(`UPDATE counters SET n = n + 1 WHERE id = ?`),
		Undo:  change(`UPDATE counters SET n = n - 1 WHERE id = ?`),
	}
}

// updating returns a step that updates the counters which meet a condition on the state.
func (u undoLab) updating(condition string) saga.Step[int] {
	return undo.Step(u.log, "update "+condition, func(ctx context.Context, call *saga.Call[int], tx *undo.Tx) error {
		_, err := tx.Update(ctx, "counters", undo.SQL("n = n + 1"), undo.SQL(condition, *call.State))
		return err
	})
}

// adding returns a step that adds to one of so many counters.
func (u undoLab) adding(counters int) saga.Step[int] {
	return undo.Step(u.log, fmt.Sprint("add to ", counters), func(ctx context.Context, call *saga.Call[int], tx *undo.Tx) error {
		_, err := tx.Add(ctx, "counters", "n", 1, undo.SQL("id = ?", *call.State%counters))
		return err
	})
}

// compare returns the rate of one saga, and its ratio to that of another.
func (u undoLab) compare(ctx context.Context, callers int, first, baseline, second saga.Step[int]) ([]string, error) {
	run, err := u.open(ctx, first, second)
	if err != nil {
		return nil, err
	}
	runBaseline, err := u.open(ctx, baseline, second)
	if err != nil {
		return nil, err
	}
	rates, err := medianRates(callers, run, runBaseline)
	if err != nil {
		return nil, err
	}
	return []string{rounded(rates[0]), ratio(rates[0], rates[1])}, nil
}

// measureUndo compares a step that has automatic undo with one whose Undo is written by hand, and a hot counter with distinct ones.
func measureUndo(ctx context.Context, l *lab) (table, error) {
	header := []string{
		"server", "commits, sagas/s", "÷ by hand", "16 at once", "÷ by hand", "rollbacks, sagas/s", "÷ by hand", "16 at once", "÷ by hand",
		"100 on one counter", "÷ distinct",
	}
	return l.rowPerDatabase(ctx, header, func(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
		u, err := l.openUndoLab(ctx, database)
		if err != nil {
			return nil, err
		}
		var row []string
		for _, second := range []saga.Step[int]{accept, refuse} {
			for _, callers := range []int{1, undoCallers} {
				cells, err := u.compare(ctx, callers, u.updating("id = ?"), u.handWritten(), second)
				if err != nil {
					return nil, err
				}
				row = append(row, cells...)
			}
		}
		cells, err := u.compare(ctx, manyCallers, u.adding(1), u.adding(manyCallers), linger)
		return append(row, cells...), err
	})
}

// measureUndoRows has one step update many rows, and then be undone.
func measureUndoRows(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "µs for each of 100 rows", "of 10,000", "×", "bytes allocated for each of 100", "of 10,000", "×"}
	return l.rowPerDatabase(ctx, header, func(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
		u, err := l.openUndoLab(ctx, database)
		if err != nil {
			return nil, err
		}
		run, err := u.open(ctx, u.updating("id < ?"), refuse)
		if err != nil {
			return nil, err
		}

		micros := make([][]float64, 2)
		allocated := make([][]float64, 2)
		for range *rounds {
			for i, rows := range []int{100, 10_000} {
				bytesBefore := allocatedBytes()
				began := time.Now()
				if err := run(rows); err != nil {
					return nil, err
				}
				micros[i] = append(micros[i], float64(time.Since(began).Microseconds())/float64(rows))
				allocated[i] = append(allocated[i], (allocatedBytes()-bytesBefore)/float64(rows))
			}
		}
		return smallAgainstLarge(micros, allocated), nil
	})
}

func allocatedBytes() float64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.TotalAlloc)
}
