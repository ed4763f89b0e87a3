// Command dashboard serves the dashboard of a small fleet that is at work on SQLite, and has some trouble in it.
// Whatever has failed succeeds when it is tried again from the dashboard.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dashboard"
)

func main() {
	address := flag.String("address", "127.0.0.1:8080", "where to listen")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *address, os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// mountDashboard lets everybody who has logged in look, and lets administrators act.
func mountDashboard(ctx context.Context, mux *http.ServeMux, store *dblock.Store) error {
	handler, err := dashboard.Handler(ctx, store, func(r *http.Request) dashboard.Access {
		user, isAdmin := loggedIn(r) // your own login
		return dashboard.Access{User: user, Read: user != "", Payloads: isAdmin, Write: isAdmin}
	})
	if err != nil {
		return err
	}
	mux.Handle("/ops/", http.StripPrefix("/ops", handler))
	return nil
}

// loggedIn stands in for a real login. That will do here, where the data is made up.
func loggedIn(*http.Request) (user string, isAdmin bool) { return "demo", true }

func run(ctx context.Context, address string, out io.Writer) error {
	dir, err := os.MkdirTemp("", "dashboard-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	db, err := connect.Open(ctx, "sqlite:"+filepath.Join(dir, "demo.db"))
	if err != nil {
		return err
	}
	defer db.Close()

	// The fleet fails on purpose, so its warnings are left out.
	store, err := dblock.New(ctx, db, dblock.WithOwner("web-1"), dblock.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	defer store.Close()

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String()
	mux := http.NewServeMux()
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	defer server.Close()
	go func() { _ = server.Serve(listener) }() // Close ends it.

	f := &fleet{db: db, store: store, url: url}
	if err := errors.Join(f.open(ctx, mux), mountDashboard(ctx, mux, store)); err != nil {
		return err
	}
	fmt.Fprintf(out, "Open %s/ops/ and press Ctrl-C to stop.\n", url)
	return store.Serve(ctx, 5*time.Second, f.workers()...)
}
