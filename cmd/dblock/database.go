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

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/admin"
)

// A database is the one that the global flags name.
//
// Only "run" and "migrate" may create a file or a table, and they call openStore. The other commands use withAdmin.
type database struct {
	url    string
	prefix string
	// logger is nil if the store is to log nothing.
	logger *slog.Logger
}

func (d *database) defineFlags(flags *pflag.FlagSet) {
	// The environment is not the flag's default, because the help would then show the password.
	flags.StringVar(&d.url, "url", "",
		"the database: sqlite:PATH, postgres://... or mysql://... (default $DBLOCK_URL, or else $DATABASE_URL)")
	flags.StringVar(&d.prefix, "prefix", "dblock_", "how the tables' names start")
}

// address returns the address from the flag, or else from the environment.
func (d *database) address() address {
	url := cmp.Or(d.url, os.Getenv("DBLOCK_URL"))
	if url != "" {
		return address{url: url}
	}
	return address{url: os.Getenv("DATABASE_URL"), remark: " (the address is from DATABASE_URL)"}
}

// storeOptions are those of every store that the command line opens.
func (d *database) storeOptions() []dblock.Option {
	return []dblock.Option{dblock.WithTablePrefix(d.prefix), dblock.WithLogger(cmp.Or(d.logger, slog.New(slog.DiscardHandler)))}
}

// openStore opens a store, and creates the file and the tables if need be. Its errors have their exit codes.
func (d *database) openStore(ctx context.Context, opts ...dblock.Option) (store *dblock.Store, closeStore func(), err error) {
	pool, err := d.address().connectOrCreate(ctx)
	if err != nil {
		return nil, nil, err
	}
	store, err = dblock.New(ctx, pool, append(opts, d.storeOptions()...)...)
	if err != nil {
		_ = pool.Close()
		return nil, nil, withExitCode(err)
	}

	closeStore = func() {
		_ = store.Close() // A lock that could not be released has been reported already, and will expire.
		_ = pool.Close()
	}
	return store, closeStore, nil
}

// An adminFunc is the body of one of the operator's commands.
type adminFunc func(ctx context.Context, view *admin.Admin, args []string) error

// withAdmin returns a RunE function that calls body with the operator's view of the database.
func (d *database) withAdmin(body adminFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		pool, err := d.address().connect(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = pool.Close() }()

		view, err := admin.Open(ctx, pool, d.storeOptions()...)
		if errors.Is(err, dblock.ErrSchema) {
			err = fmt.Errorf("%w (check the URL and --prefix, or run 'dblock migrate')", err)
		}
		if err != nil {
			return withExitCode(err)
		}
		defer func() { _ = view.Close() }()

		err = body(ctx, view, args)
		return withExitCode(withSchemaHint(err))
	}
}

// withSchemaHint adds the cure to an error about tables that are missing or out of date.
func withSchemaHint(err error) error {
	if missing, ok := errors.AsType[admin.MissingTablesError](err); ok {
		cause := fmt.Errorf("%w (check the URL and --prefix, or run 'dblock migrate %s')", err, missing.Package)
		return exitError{code: exitUnavailable, cause: cause}
	}
	if errors.Is(err, dblock.ErrSchema) {
		return fmt.Errorf("%w (run 'dblock migrate')", err)
	}
	return err
}

// An address says where a database is. The errors of its methods have their exit codes.
type address struct {
	url string
	// remark ends each error. It says where url is from, if the user may not know that it is set.
	remark string
}

// connect opens a pool on a database that exists already.
func (a address) connect(ctx context.Context) (*sql.DB, error) {
	if err := a.check(); err != nil {
		return nil, err
	}
	return a.open(ctx, admin.ExistingOnly(a.url))
}

// connectOrCreate opens a pool, and creates the database if it is a file that does not exist.
func (a address) connectOrCreate(ctx context.Context) (*sql.DB, error) {
	if err := a.check(); err != nil {
		return nil, err
	}
	return a.open(ctx, a.url)
}

func (a address) check() error {
	if strings.TrimSpace(a.url) == "" {
		return usageErrorf("no database: give --url, or set DBLOCK_URL or DATABASE_URL")
	}
	if admin.InMemory(a.url) {
		return usageErrorf("an in-memory database would lock nothing, since no other process sees it: use sqlite:PATH%s", a.remark)
	}
	return nil
}

func (a address) open(ctx context.Context, url string) (*sql.DB, error) {
	pool, err := connect.Open(ctx, url)
	if err != nil {
		return nil, withExitCode(fmt.Errorf("%w%s", err, a.remark))
	}
	return pool, nil
}
