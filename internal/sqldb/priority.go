package sqldb

import "context"

// A priority says whether a statement may use the reserved connection, and ahead of whom. The statement's context carries it.
type priority int

const (
	// An ordinary statement waits for the pool. It may be slow, and must not hold up a renewal.
	ordinary priority = iota
	// A brief statement uses the reserved connection if the pool is full.
	brief
	// An urgent statement does so too. It goes ahead of all others, both for that connection and among a SQLite file's writers.
	urgent
)

type priorityKey struct{}

// Urgent returns a context for statements that must not wait behind any other, such as renewals.
func Urgent(ctx context.Context) context.Context {
	return context.WithValue(ctx, priorityKey{}, urgent)
}

// Brief returns a context for statements that touch a few rows, which no transaction of the application's keeps locked.
// If the pool is full they may use the reserved connection, so that reserving a connection starves none of their callers.
// A context that is urgent stays so.
//
// A statement that may wait for a row must not be brief. It would keep renewals waiting, and the driver would close
// the reserved connection to cancel it.
func Brief(ctx context.Context) context.Context {
	if priorityOf(ctx) >= brief {
		return ctx
	}
	return context.WithValue(ctx, priorityKey{}, brief)
}

func priorityOf(ctx context.Context) priority {
	if p, ok := ctx.Value(priorityKey{}).(priority); ok {
		return p
	}
	return ordinary
}
