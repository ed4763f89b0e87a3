// Package async has the small tools for waiting that every layer uses.
package async

import (
	"context"
	"time"
)

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Until returns a child of ctx that also ends when end does, and then has the same cause.
func Until(ctx, end context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(end, func() { cancel(context.Cause(end)) })
	if end.Err() != nil {
		cancel(context.Cause(end)) // AfterFunc would do so only later, on another goroutine
	}
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// Linger returns a context that has the values of ctx, and ends d after ctx does.
func Linger(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(ctx, func() { time.AfterFunc(d, cancel) })
	return later, func() {
		unhook()
		cancel()
	}
}
