package sqldb

import "context"

// A priority says what claim a statement has on the reserved connection.
type priority int

const (
	// ordinary statements wait for the pool. They may be slow, and must not hold up a renewal.
	ordinary priority = iota
	// brief statements use the reserved connection if the pool is full.
	brief
	// urgent statements do too, and go ahead of the brief ones, both there and at SQLite's gate.
	urgent
)

type priorityKey struct{}

// Urgent marks statements that must not wait behind any other, such as renewals.
func Urgent(ctx context.Context) context.Context {
	return context.WithValue(ctx, priorityKey{}, urgent)
}

// Brief marks statements that touch a few rows, which no application's transaction keeps locked. If the pool is
// full they may use the reserved connection, so that reserving it starves none of their callers. A statement that
// may wait for a row must not be marked: it would keep renewals waiting, and the driver would close the connection to cancel it.
func Brief(ctx context.Context) context.Context {
	if priorityOf(ctx) >= brief {
		return ctx
	}
	return context.WithValue(ctx, priorityKey{}, brief)
}

func priorityOf(ctx context.Context) priority {
	p, _ := ctx.Value(priorityKey{}).(priority)
	return p
}
