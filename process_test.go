package dblock_test

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// holdProgram NAME TTL takes a lock, and keeps it until it is killed.
var holdProgram = harness.NewProgram("hold", func(child *harness.ChildEnv) error {
	ttl, _ := time.ParseDuration(child.Args[1])
	return child.Store.Do(child.Ctx, child.Args[0], func(_ context.Context, lock *dblock.Lock) error {
		fmt.Println(lock.Fence())
		child.WaitForTest()
		return nil
	}, dblock.TTL(ttl))
})

// countProgram FILE N adds to a file that only the lock protects.
var countProgram = harness.NewProgram("count", func(child *harness.ChildEnv) error {
	file := child.Args[0]
	times, _ := strconv.Atoi(child.Args[1])
	return repeat(times, func() error {
		return child.Store.Do(child.Ctx, "count", func(context.Context, *dblock.Lock) error {
			text, _ := os.ReadFile(file) // absent at first
			time.Sleep(time.Millisecond)
			return os.WriteFile(file, append(text, '.'), 0o600)
		})
	})
})

// firstLockProgram NAME takes a lock straight after migrating, and leaves it.
var firstLockProgram = harness.NewProgram("first", func(child *harness.ChildEnv) error {
	_, err := child.Store.TryAcquire(child.Ctx, child.Args[0], dblock.NoRenew(), dblock.TTL(time.Hour))
	return err
})

// guardedWriteProgram takes a lock, waits for the test, and then makes a guarded write.
var guardedWriteProgram = harness.NewProgram("write", func(child *harness.ChildEnv) error {
	lock, err := child.Store.Acquire(child.Ctx, "x", dblock.TTL(1500*time.Millisecond))
	if err != nil {
		return err
	}
	fmt.Println(lock.Fence())
	child.WaitForTest()
	fmt.Println(writeInTransaction(child, `INSERT INTO writes VALUES (?)`, lock.Fence(), func(tx *sql.Tx) error {
		return lock.Guard(child.Ctx, tx)
	}))
	return nil
})

// reportProgram TTL runs a long job.
var reportProgram = harness.NewProgram("report", func(child *harness.ChildEnv) error {
	ttl, _ := time.ParseDuration(child.Args[0])
	_, err := child.Store.Once(child.Ctx, "report", "1", func(_ context.Context, attempt *dblock.Attempt) error {
		fmt.Println(attempt.Lock.Fence())
		child.WaitForTest()
		return nil
	}, dblock.TTL(ttl))
	return err
})

// writeInTransaction runs a statement with one argument, and commits unless check fails.
func writeInTransaction(child *harness.ChildEnv, statement string, value int64, check func(*sql.Tx) error) error {
	tx, err := child.DB.BeginTx(child.Ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(child.Ctx, child.Engine.Rebind(statement), value); err != nil {
		return err
	}
	if err := check(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// readFence reads the fence that a child prints once it has its lock.
func readFence(env *harness.Env, child *harness.Child) int64 {
	env.T.Helper()
	fence, err := strconv.ParseInt(child.ReadLine(), 10, 64)
	env.NoError(err)
	return fence
}

func TestAKilledHolderFreesTheLock(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		victim := env.StartChild(holdProgram, "x", "2s")
		fence := readFence(env, victim)
		env.MustRefuse(env.A, "x")
		victim.Kill()
		time.Sleep(2*time.Second + 50*time.Millisecond)
		env.Greater(env.MustAcquire(env.Store(), "x").Fence(), fence)
	})
}

// The killed process asked for an hour's TTL, but as a waiter it has only a short lease, and so delays the next waiter briefly.
func TestAKilledWaiterLeavesTheLine(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		holder := env.MustAcquire(env.A, "x")
		victim := env.StartChild(holdProgram, "x", "1h")
		env.Until("it waits", func() bool { return len(env.Claims("x")) == 2 })
		behind := env.StartWaiter(env.Ctx, env.B, "x")
		victim.Kill()
		env.LessOrEqual(time.Until(env.Claims("x")[1].Expires), 4*time.Second+time.Millisecond)
		env.MustRelease(holder)
		env.AwaitGrant(behind)
	})
}

func TestLoadProcessesExcludeOneAnother(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		file := filepath.Join(env.T.TempDir(), "count")
		victim := env.StartChild(holdProgram, "count", "2s")
		readFence(env, victim)
		var counters []*harness.Child
		for range 4 {
			counters = append(counters, env.StartChild(countProgram, file, "20"))
		}
		env.Until("all wait", func() bool { return len(env.Claims("count")) == 5 })
		env.NoFileExists(file)
		victim.Kill()
		env.FinishChildren(counters...)
		text, err := os.ReadFile(file)
		env.NoError(err)
		env.Equal(strings.Repeat(".", 80), string(text))
	})
}

func TestLoadTwentyProcessesStartOnAnEmptyDatabase(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		empty := env.Engine.New(env.T)
		var starters []*harness.Child
		for i := range 20 {
			starters = append(starters, env.PrepareChild(harness.ChildOptions{Database: empty}, firstLockProgram, fmt.Sprint(i)))
		}
		env.FinishChildren(starters...)
		env.Use(empty)
		env.Len(env.Claims(""), 20)
	})
}
