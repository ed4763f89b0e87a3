package dblock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
)

// workerReturnWait is how long Serve waits for its workers once their contexts have ended.
// The wait is bounded because a handler that ignores its context would keep the process from ever exiting.
const workerReturnWait = 5 * time.Second

// Serve runs each worker on a goroutine of its own, until ctx ends, a worker fails or the store is
// stopped. A worker is a blocking call such as [Store.Schedule], an outbox's Consume or a saga's
// Work. A worker that returns nil stops nothing, and Serve goes on even if all of them have.
//
// Serve then calls [Store.Shutdown], and the work that is under way gets up to grace to finish. The
// workers' contexts have the values of ctx, but end only when Shutdown has returned. Serve waits up to five
// more seconds for the workers, and returns. The store is then closed, and the pool may be closed next.
//
// It returns nil after a clean stop. Otherwise the error has each worker's failure, and matches
// [context.DeadlineExceeded] if work had to be cut short. Another process takes such work over.
func (s *Store) Serve(ctx context.Context, grace time.Duration, workers ...func(context.Context) error) error {
	if grace < 0 {
		return errs.Invalid("the grace is %v: it must not be negative", grace)
	}
	for _, worker := range workers {
		if worker == nil {
			return errs.Invalid("a worker is nil")
		}
	}
	if err := context.Cause(s.stopping); err != nil {
		return err
	}

	workCtx, endWork := context.WithCancelCause(context.WithoutCancel(ctx))
	defer endWork(ErrClosed)
	group := &workerGroup{results: make(chan error, len(workers)), running: len(workers)}
	for _, worker := range workers {
		go func() { group.results <- s.failureOf(worker(workCtx)) }()
	}
	failure := group.awaitFailure(ctx, s.stopping)

	graceCtx, cancel := context.WithTimeout(workCtx, grace)
	defer cancel()
	shutdownErr := errs.Wrap(s.Shutdown(graceCtx), "shutting down")
	endWork(ErrClosed)
	return errors.Join(failure, shutdownErr, group.awaitAll())
}

// failureOf returns a worker's error, unless that only says that the store has been stopped.
func (s *Store) failureOf(err error) error {
	wasStopped := errors.Is(err, ErrClosed) || errors.Is(err, context.Canceled)
	if s.stopping.Err() != nil && wasStopped && onlyReportsAStop(err) {
		return nil
	}
	return err
}

// onlyReportsAStop looks at every branch of a joined error, since a worker may join its own failure to its context's error.
func onlyReportsAStop(err error) bool {
	switch wrapper := err.(type) { //nolint:errorlint // this function does the unwrapping
	case interface{ Unwrap() []error }:
		return !slices.ContainsFunc(wrapper.Unwrap(), func(branch error) bool { return !onlyReportsAStop(branch) })
	case interface{ Unwrap() error }:
		return onlyReportsAStop(wrapper.Unwrap())
	default:
		// A lock that a stop has ended also reports a loss.
		return errors.Is(err, ErrClosed) || errors.Is(err, context.Canceled) || errors.Is(err, ErrLost)
	}
}

// A workerGroup collects the results of Serve's workers.
type workerGroup struct {
	results chan error
	running int
}

// awaitFailure returns the first error of a worker, or nil once either context has ended.
func (g *workerGroup) awaitFailure(caller, stopping context.Context) error {
	for {
		select {
		case <-caller.Done():
			return nil
		case <-stopping.Done():
			return nil
		case err := <-g.results:
			g.running--
			if err != nil {
				return err
			}
		}
	}
}

// awaitAll returns the errors of the workers that were still running.
func (g *workerGroup) awaitAll() error {
	var failures error
	outOfTime := time.After(workerReturnWait)
	for ; g.running > 0; g.running-- {
		select {
		case err := <-g.results:
			failures = errors.Join(failures, err)
		case <-outOfTime:
			return errors.Join(failures, fmt.Errorf("dblock: %d of the workers did not return when their contexts ended", g.running))
		}
	}
	return failures
}
