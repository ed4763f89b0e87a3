package barrier_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/harness"
)

// gateNamed returns the barrier's method of that name.
func gateNamed(b *barrier.Barrier, name string) gate {
	gates := map[string]gate{
		"do":      b.Do,
		"try":     b.Try,
		"confirm": b.Confirm,
		"cancel":  b.Cancel,
		"first":   func(ctx context.Context, tx dblock.Tx, id string) (bool, error) { return b.First(ctx, tx, "scope", id) },
	}
	return gates[name]
}

// callGates makes each call in a transaction of its own, and returns the answers as text.
func callGates(env *harness.Env, gates *barrier.Barrier, key string, calls ...string) (answers []string) {
	for _, call := range calls {
		work, err := pass(env, gateNamed(gates, call), key)
		if err != nil {
			answers = append(answers, err.Error())
		} else {
			answers = append(answers, fmt.Sprint(work))
		}
	}
	return answers
}

var (
	isCancelled = barrier.ErrCancelled.Error()
	isConfirmed = barrier.ErrConfirmed.Error()
	isNotTried  = barrier.ErrNotTried.Error()
)

func TestTheBarrierAnswersByItsTable(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		gates := open(env, env.A)
		// Each row has the earlier calls on a key, and then the answers to try, do, confirm and cancel.
		table := map[string][4]string{
			"":            {"true", "true", isNotTried, "false"},
			"confirm":     {"true", "true", isNotTried, "false"},
			"first":       {"true", "true", isNotTried, "false"},
			"try":         {"false", "false", "true", "true"},
			"do":          {"false", "false", "true", "true"},
			"try confirm": {"false", "false", "false", isConfirmed},
			"cancel":      {isCancelled, isCancelled, isCancelled, "false"},
			"try cancel":  {isCancelled, isCancelled, isCancelled, "false"},
		}

		pools := []*sql.DB{env.DB}
		if env.Engine.Dialect() == dialect.MySQL {
			pools = append(pools, env.Database.WithParameters("clientFoundRows=true").Open(env.T))
		}
		for poolIndex, pool := range pools {
			env.DB = pool
			for before, want := range table {
				for i, call := range []string{"try", "do", "confirm", "cancel"} {
					answers := callGates(env, gates, fmt.Sprint(poolIndex, before, "'", call),
						append(strings.Fields(before), call)...)
					env.Equal(want[i], answers[len(answers)-1], "%s after %q", call, before)
				}
			}
			env.Equal([]string{"true", "false"}, callGates(env, gates, fmt.Sprint(poolIndex), "first", "first"))
		}
		env.NoError(env.Transact(func(tx *sql.Tx) error {
			first, err := gates.First(env.Ctx, tx, "another scope", "0")
			env.True(first)
			return err
		}))

		tx := env.Begin()
		_, err := gates.First(env.Ctx, tx, "", "id")
		env.ErrorIs(err, dblock.ErrInvalid)
		env.ErrorIs(tx.Commit(), sql.ErrTxDone)
		_, err = gates.Try(env.Ctx, nil, "key")
		env.ErrorIs(err, dblock.ErrInvalid)
		_, err = barrier.Open(env.Ctx, env.A, barrier.KeepFor(0))
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

// Each case leaves one call uncommitted and makes a second on the same key, which must wait and then answer by the outcome.
func TestTheBarrierWaitsForAnOpenTransaction(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		gates := open(env, env.A)
		for i, test := range []struct {
			open, then string
			commit     bool
			want       string
		}{
			{"try", "cancel", true, "true"},
			{"try", "cancel", false, "false"},
			{"try", "confirm", true, "true"},
			{"cancel", "try", true, isCancelled},
			{"first", "first", true, "false"},
			{"first", "first", false, "true"},
		} {
			tx := env.Begin()
			_, err := gateNamed(gates, test.open)(env.Ctx, tx, fmt.Sprint(i))
			env.NoError(err)
			answer := make(chan string, 1)
			go func() { answer <- callGates(env, gates, fmt.Sprint(i), test.then)[0] }()
			time.Sleep(100 * time.Millisecond)
			env.Empty(answer)

			end := tx.Rollback
			if test.commit {
				end = tx.Commit
			}
			env.NoError(end())
			env.Equal(test.want, harness.Await(env, answer), test)
		}
	})
}

// Cancels, and in every other round tries, race on a few keys. Each try that does its work must be matched by a cancel that
// does.
func TestLoadTheBarrierDoesNotDeadlock(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		gates := open(env, env.A)
		for round := range 15 {
			var reserved [4]atomic.Int64
			env.NoError(harness.Concurrently(12, func(i int) error {
				call := "cancel"
				key := i % 4
				if round%2 == 1 && i >= 8 {
					call = "try"
				}
				answer := callGates(env, gates, fmt.Sprint(round, "-", key), call)[0]
				switch answer {
				case "true":
					if call == "try" {
						reserved[key].Add(1)
					} else {
						reserved[key].Add(-1)
					}
				case "false", isCancelled:
				default:
					return fmt.Errorf("%s: %s", call, answer)
				}
				return nil
			}))
			for key := range reserved {
				env.Zero(reserved[key].Load())
			}
		}
	})
}

func TestOnlyATryOutlastsKeepFor(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		gates := open(env, env.B, barrier.KeepFor(time.Hour))
		for _, calls := range []string{"first", "do", "try", "cancel", "try confirm", "try cancel"} {
			callGates(env, gates, calls, strings.Fields(calls)...)
		}
		harness.AdvanceStores(59*time.Minute, env.B)
		env.Zero(env.Reap())

		harness.AdvanceStores(2*time.Minute, env.B)
		env.Equal(5, env.Reap())
		harness.AdvanceStores(1000*time.Hour, env.B)
		env.Zero(env.Reap())
		env.Equal([]string{"true"}, callGates(env, gates, "try", "cancel"))
	})
}

func TestLoadSessionsThatAreSetAnyWay(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.EachSessionSetting(func(env *harness.Env) {
			gates := open(env, env.A)
			env.Equal([]string{
				"true",
				"false",
				"true",
				"false",
				"dblock: the key has been confirmed",
			}, callGates(env, gates, "key", "try", "try", "confirm", "confirm", "cancel"))
		})
	})
}

func TestAStoredBarrierOpens(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("..", "barrier1"))
		gates := open(env, env.B)
		env.Reap()
		env.Equal([]string{"false"}, callGates(env, gates, "seen", "first"))
		for key, want := range map[string]string{"tried": "true", "confirmed": isConfirmed, "cancelled": "false"} {
			env.Equal([]string{want}, callGates(env, gates, key, "cancel"))
		}
	})
}
