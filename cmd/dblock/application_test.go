//go:build linux

package main_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"

	"github.com/dblock/dblock"
)

// errClearsScreen has a control sequence, which the binary must escape wherever it prints the error.
var errClearsScreen = errors.New("no\x1b[2J")

// An application uses the library on a host's database, and so gives the operator's commands something to show.
type application struct {
	host  testHost
	ctx   context.Context
	db    *sql.DB
	store *dblock.Store
}

func (h testHost) startApplication() application {
	db := h.database.Open(h.t)
	store, err := dblock.New(h.t.Context(), db, dblock.WithLogger(slog.New(slog.DiscardHandler)))
	h.NoError(err)
	h.t.Cleanup(func() { _ = store.Close() })
	return application{host: h, ctx: h.t.Context(), db: db, store: store}
}

// commit calls write in a transaction, and commits that.
func (a application) commit(write func(*sql.Tx) error) {
	tx, err := a.db.BeginTx(a.ctx, nil)
	a.host.NoError(err)
	a.host.NoError(errors.Join(write(tx), tx.Commit()))
}

// workUntil runs a worker until the binary, called with args, prints something that contains want.
func (a application) workUntil(worker func(context.Context) error, want string, args ...string) {
	ctx, stop := context.WithCancel(a.ctx)
	ended := make(chan error)
	go func() { ended <- worker(ctx) }()

	a.host.awaitOutput(want, args...)
	stop()
	a.host.ErrorIs(<-ended, context.Canceled)
}
