package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/dblock/dblock"
)

// writeLines FILE N takes the lock "file" N times, and each time adds a line to FILE, which only the lock protects.
func (n *node) writeLines(ctx context.Context, args []string) (string, error) {
	file := args[0]
	count, err := strconv.Atoi(args[1])
	if err != nil {
		return "", err
	}

	for range count {
		err := n.store.Do(ctx, "file", func(ctx context.Context, lock *dblock.Lock) error { return n.writeLine(ctx, lock, file) })
		if err != nil {
			return "", err
		}
	}
	return done, nil
}

// writeLine adds the lock's fence and the node's owner to a file. It is slow between its read and its write, so that a second
// holder would lose a line. It also renews the lock and guards a transaction with it.
func (n *node) writeLine(ctx context.Context, lock *dblock.Lock, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	time.Sleep(time.Millisecond)

	renewErr := lock.Renew(ctx)
	guardErr := n.transact(ctx, func(tx *sql.Tx) error { return lock.Guard(ctx, tx) })
	writeErr := os.WriteFile(file, fmt.Appendln(text, lock.Fence(), n.owner), 0o600)
	return errors.Join(renewErr, guardErr, writeErr)
}

// take NAME takes a lock that outlives the command, and answers with its token.
func (n *node) take(ctx context.Context, args []string) (string, error) {
	lock, err := n.store.TryAcquire(ctx, args[0], dblock.NoRenew(), dblock.TTL(time.Hour), dblock.Note("taken"))
	if err != nil {
		return "", err
	}
	return lock.Token(), nil
}

// holders NAME lists the owners and notes of a name's claims, waiters included.
func (n *node) holders(ctx context.Context, args []string) (string, error) {
	claims, err := n.store.List(ctx, args[0])
	var shown []string
	for _, claim := range claims {
		shown = append(shown, claim.Owner+":"+claim.Note)
	}
	return fmt.Sprint(shown), err
}

// free NAME TOKEN resumes a lock, and releases it.
func (n *node) free(ctx context.Context, args []string) (string, error) {
	lock, err := n.store.Resume(ctx, args[0], args[1])
	if err != nil {
		return "", err
	}
	return done, lock.Release(ctx)
}

// appendToRecord KEY adds the owner to a record, and answers with the new value.
func (n *node) appendToRecord(ctx context.Context, args []string) (string, error) {
	updated, err := n.store.Update(ctx, args[0], func(current dblock.Record) ([]byte, error) {
		return append(current.Value, n.owner+";"...), nil
	})
	return string(updated.Value), err
}

// once JOB RUN [fail] asks for a run whose result is the owner. It answers whether this node ran it, and whether it has failed.
func (n *node) once(ctx context.Context, args []string) (string, error) {
	mustFail := len(args) > 2
	ran, err := n.store.Once(ctx, args[0], args[1], func(ctx context.Context, attempt *dblock.Attempt) error {
		if mustFail {
			return errors.New("boom")
		}
		return n.transact(ctx, func(tx *sql.Tx) error { return attempt.Complete(ctx, tx, []byte(n.owner)) })
	})
	if errors.Is(err, dblock.ErrRunFailed) {
		return fmt.Sprint(ran, " failed"), nil
	}
	return fmt.Sprint(ran), err
}

// runs JOB lists a job's history.
func (n *node) runs(ctx context.Context, args []string) (string, error) {
	runs, err := n.store.Runs(ctx, args[0], 10)
	var shown []string
	for _, run := range runs {
		shown = append(shown, fmt.Sprintf("%s:%s:%s:%s%s", run.Run, run.State, run.Owner, run.Result, run.Error))
	}
	return fmt.Sprint(shown), err
}

// idempotentRequest KEY answers with the response for a key, which is the owner of the node that first saw the key.
func (n *node) idempotentRequest(ctx context.Context, args []string) (string, error) {
	respond := func(context.Context, *dblock.Attempt) ([]byte, error) { return []byte(n.owner), nil }
	response, _, err := n.store.Idempotent(ctx, args[0], []byte("request"), respond)
	return string(response), err
}

// runOneTick JOB schedules a job until this node has run one tick, and answers with that tick.
func (n *node) runOneTick(ctx context.Context, args []string) (string, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	var tick string
	err := n.store.Schedule(ctx, args[0], "@every 1s", func(_ context.Context, attempt *dblock.Attempt) error {
		tick = attempt.Run
		stop()
		return nil
	}, dblock.CatchUp(time.Hour))
	if tick == "" {
		return "", err
	}
	return tick, nil
}

// reap runs a pass of the reaper, and answers with the number of rows that it has deleted.
func (n *node) reap(ctx context.Context, _ []string) (string, error) {
	count, err := n.store.Reap(ctx)
	return fmt.Sprint(count), err
}
