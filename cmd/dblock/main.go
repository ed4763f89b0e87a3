// Command dblock runs commands under distributed locks, and shows and frees those locks.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	_ "time/tzdata" // for CRON_TZ on a host with no zone files

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
)

// The exit codes follow flock(1), sysexits.h, timeout(1) and the shell.
const (
	exitHeld        = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitLost        = 75
	exitTimedOut    = 124
	exitCannotRun   = 126
	exitNoCommand   = 127
	exitSignal      = 128
)

// An exit ends the program with a code, and with a message unless err is nil.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string { return fmt.Sprint("exit status ", e.code) }

func usage(format string, args ...any) error { return exit{exitUsage, fmt.Errorf(format, args...)} }

// failure gives a library error its exit code.
func failure(err error) error {
	switch {
	case err == nil || errors.As(err, new(exit)):
		return err
	case errors.Is(err, dblock.ErrInvalid):
		return exit{exitUsage, err}
	case errors.Is(err, dblock.ErrNotFound):
		return exit{1, err}
	}
	return exit{exitUnavailable, err}
}

func main() {
	cmd, err := newRoot().ExecuteContextC(context.Background())
	if err == nil {
		return
	}
	e, ours := errors.AsType[exit](err)
	if !ours { // cobra's
		e = exit{exitUsage, fmt.Errorf("%w (see '%s --help')", err, cmd.CommandPath())}
	}
	if e.err != nil {
		say("%s", strings.TrimPrefix(strings.Join(strings.Fields(e.err.Error()), " "), "dblock: "))
	}
	os.Exit(e.code)
}

// say writes one line to standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "dblock:", printable(fmt.Sprintf(format, args...)))
}

// A target is the database that the global flags name.
type target struct{ url, prefix string }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "dblock",
		Short: "Locks across machines, from the SQL database you already have",
		Example: `  export DBLOCK_URL=postgres://app:secret@db.example.com/app
  dblock run deploy -- ./deploy.sh
  dblock list`,
		SilenceUsage: true, SilenceErrors: true,
	}
	t := &target{}
	// The default is read later, or the help would show the password.
	root.PersistentFlags().StringVar(&t.url, "url", "", "the database: sqlite:PATH, postgres://... or mysql://... (default $DBLOCK_URL)")
	root.PersistentFlags().StringVar(&t.prefix, "prefix", "dblock_", "how the tables' names start")
	root.AddCommand(runCommand(t), listCommand(t), runsCommand(t), releaseCommand(t), migrateCommand(t), schemaCommand(t))
	return root
}

// A session is an open store.
type session struct {
	*dblock.Store
	db *sql.DB
}

func (s session) close() {
	_ = s.Close() // a lock that could not be released has been reported, and expires
	_ = s.db.Close()
}

// open connects. Unless it may create, it makes no table and no file.
func (t *target) open(ctx context.Context, create bool, opts ...dblock.Option) (session, error) {
	url := strings.TrimSpace(cmp.Or(t.url, os.Getenv("DBLOCK_URL")))
	if url == "" {
		return session{}, usage("no database: give --url or set DBLOCK_URL")
	}
	opts = append(opts, dblock.WithTablePrefix(t.prefix), dblock.WithLogger(slog.New(slog.DiscardHandler)))
	if !create {
		opts = append(opts, dblock.WithoutMigrations(), dblock.WithReapInterval(0))
		if path, query, _ := strings.Cut(url, "?"); strings.HasPrefix(strings.ToLower(url), "sqlite:") && !strings.Contains("&"+query, "&mode=") {
			url = path + "?mode=rw&" + query
		}
	}
	db, err := connect.Open(ctx, url)
	if err != nil {
		return session{}, failure(err)
	}
	store, err := dblock.New(ctx, db, opts...)
	if err != nil {
		_ = db.Close()
		if errors.Is(err, dblock.ErrSchema) && !create {
			err = fmt.Errorf("%w (check the URL and --prefix, or run 'dblock migrate')", err)
		}
		return session{}, failure(err)
	}
	return session{store, db}, nil
}

// with returns a command's body that has a store open.
func (t *target) with(create bool, body func(cmd *cobra.Command, store *dblock.Store, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := t.open(cmd.Context(), create)
		if err != nil {
			return err
		}
		defer s.close()
		return failure(body(cmd, s.Store, args))
	}
}
