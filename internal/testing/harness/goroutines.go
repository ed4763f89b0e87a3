package harness

import (
	"context"
	"errors"
	"sync"
	"time"
)

// Go runs fn on another goroutine, and returns a channel for its result. The test's clean-up waits for fn, after Ctx has ended.
func (e *Env) Go(fn func() error) <-chan error {
	result := make(chan error, 1)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		result <- fn()
	}()

	e.T.Cleanup(func() {
		select {
		case <-ended:
		case <-time.After(testTimeLimit):
			e.T.Error("a goroutine of the test has not ended")
		}
	})
	return result
}

// Start runs fn until the test ends or calls stop, which waits for fn and returns its error.
func (e *Env) Start(fn func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(e.Ctx)
	result := e.Go(func() error { return fn(ctx) })
	return sync.OnceValue(func() error {
		cancel()
		return <-result
	})
}

// Concurrently calls fn(0) to fn(n-1) on goroutines that start at the same moment, and returns their joined errors.
func Concurrently(n int, fn func(i int) error) error {
	errs := make([]error, n)
	start := make(chan struct{})
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() {
			<-start
			errs[i] = fn(i)
		})
	}
	close(start)
	running.Wait()
	return errors.Join(errs...)
}

// Until polls for something that gives no signal, unless the test runs out of time.
func (e *Env) Until(what string, done func() bool) {
	e.T.Helper()
	const longestDelay = 100 * time.Millisecond
	delay := 2 * time.Millisecond
	for !done() {
		e.NoError(e.Ctx.Err(), "waiting until "+what)
		time.Sleep(delay)
		delay = min(2*delay, longestDelay)
	}
}

// Await receives from c, unless the test runs out of time.
func Await[T any](e *Env, c <-chan T) T {
	e.T.Helper()
	var value T
	select {
	case value = <-c:
	case <-e.Ctx.Done():
		e.FailNow("nothing came")
	}
	return value
}

// AwaitN calls Await n times.
func AwaitN[T any](e *Env, c <-chan T, n int) []T {
	e.T.Helper()
	var values []T
	for range n {
		values = append(values, Await(e, c))
	}
	return values
}
