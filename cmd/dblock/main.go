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
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
	_ "time/tzdata" // for CRON_TZ on a host with no zone files

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/address"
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
	case errors.Is(err, dblock.ErrNotFound), errors.Is(err, dblock.ErrHeld), errors.Is(err, dblock.ErrConflict):
		return exit{1, err}
	}
	return exit{exitUnavailable, err}
}

func main() {
	if runAsKeeper(os.Args[1:]) {
		return
	}
	cmd, err := newRoot().ExecuteContextC(context.Background())
	if err == nil {
		return
	}
	e, ours := errors.AsType[exit](err)
	if !ours { // cobra's
		e = exit{exitUsage, fmt.Errorf("%s (see '%s --help')", withoutAddresses(err.Error()), cmd.CommandPath())}
	}
	if e.err != nil {
		say("%s", strings.TrimPrefix(strings.Join(strings.Fields(e.err.Error()), " "), "dblock: "))
	}
	os.Exit(e.code)
}

var passwordPattern = regexp.MustCompile(`(?i)password\s*=|:.*@`)

// withoutAddresses hides the arguments that may have a password. Cobra quotes an
// argument that it does not expect, such as an address with no --url or no quotes.
func withoutAddresses(message string) string {
	for _, arg := range os.Args[1:] {
		if passwordPattern.MatchString(arg) {
			message = strings.NewReplacer(strconv.Quote(arg), `"..."`, arg, "...").Replace(message)
		}
	}
	return message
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
		Version: version(), SilenceUsage: true, SilenceErrors: true,
	}
	t := &target{}
	// The default is read later, or the help would show the password.
	root.PersistentFlags().StringVar(&t.url, "url", "", "the database: sqlite:PATH, postgres://... or mysql://... (default $DBLOCK_URL, or else $DATABASE_URL)")
	root.PersistentFlags().StringVar(&t.prefix, "prefix", "dblock_", "how the tables' names start")
	root.AddCommand(runCommand(t), listCommand(t), releaseCommand(t), migrateCommand(t), schemaCommand(t), doctorCommand(t),
		jobsCommand(t), runsCommand(t), nextCommand(), pauseCommand(t), resumeCommand(t), retryCommand(t), forgetCommand(t),
		outboxCommand(t), webhooksCommand(t), sagasCommand(t), xaCommand(t))
	return root
}

// version is the module's, as the go command has recorded it.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func onTerminal() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// A session is an open store.
type session struct {
	*dblock.Store
	db *sql.DB
}

func (s session) close() {
	_ = s.Close() // a lock that could not be released has been reported, and expires
	_ = s.db.Close()
}

// address returns the database's, and a remark on where it is from if the user may not know that it is set.
func (t *target) address() (url, source string) {
	if url = cmp.Or(t.url, os.Getenv("DBLOCK_URL")); url != "" {
		return url, ""
	}
	return os.Getenv("DATABASE_URL"), " (the address is from DATABASE_URL)"
}

// connect opens the pool. Unless it may create, it makes no file. Its errors have their exit codes.
func (t *target) connect(ctx context.Context, create bool) (*sql.DB, error) {
	url, source := t.address()
	if strings.TrimSpace(url) == "" {
		return nil, usage("no database: give --url, or set DBLOCK_URL or DATABASE_URL")
	}
	parsed, _ := address.Parse(url) // Open reports the error
	if file, ok := parsed.(address.SQLite); ok {
		if file.MeantForMemory() {
			return nil, usage("an in-memory database would lock nothing, since no other process sees it: use sqlite:PATH%s", source)
		}
		if !create && file.MayCreate() {
			file.Params.Set("mode", "rw")
			url = file.URI()
		}
	}
	db, err := connect.Open(ctx, url)
	if err != nil {
		return nil, failure(fmt.Errorf("%w%s", err, source))
	}
	return db, nil
}

// open connects. Unless it may create, it makes no table and no file.
func (t *target) open(ctx context.Context, create bool, opts ...dblock.Option) (session, error) {
	db, err := t.connect(ctx, create)
	if err != nil {
		return session{}, err
	}
	opts = append(opts, dblock.WithTablePrefix(t.prefix), dblock.WithLogger(slog.New(slog.DiscardHandler)))
	if !create {
		opts = append(opts, dblock.WithoutMigrations(), dblock.WithReapInterval(0))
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
		if err = body(cmd, s.Store, args); errors.Is(err, dblock.ErrSchema) {
			err = fmt.Errorf("%w (run 'dblock migrate')", err)
		}
		return failure(err)
	}
}
