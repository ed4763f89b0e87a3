package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/xa"
	"github.com/spf13/cobra"
)

type doubtJSON struct {
	ID       string      `json:"id"`
	Database string      `json:"database"`
	Decision xa.Decision `json:"decision"`
	Seconds  float64     `json:"age_seconds"`
}

// A participant is NAME=ADDRESS. A URL by itself has a colon before any "=".
var participantPattern = regexp.MustCompile(`^([^=:/@]+)=(.+)$`)

// An xaRun is one use of the xa command.
type xaRun struct {
	target               *target
	recovering, adopting bool
	// unreached says which databases gave no connection. The others' branches are still listed.
	unreached error
}

func xaCommand(t *target) *cobra.Command {
	run := &xaRun{target: t}
	cmd := &cobra.Command{
		Use:   "xa [--recover | --adopt] NAME=ADDRESS...",
		Short: "List the branches that are in doubt, and recover them",
		Long: `List this store's prepared branches, with their ages and decisions. That only reads. With --recover, first end those
whose coordinators have gone, as any running coordinator does. Give each database the name that the application gives it.

A store whose tables have been copied or moved leaves the original's branches alone, and lists them as "elsewhere".
After a move, once no process uses the old tables, --adopt makes those branches its own and recovers them.

Other users can see the arguments in ps. With none, they are read from DBLOCK_XA, one to a line.`,
		Example: "  dblock xa ledger=postgres://app@db1/ledger orders=mysql://app@db2/orders\n  dblock xa --recover",
	}
	cmd.Flags().BoolVar(&run.recovering, "recover", false, "end the branches whose coordinators have gone")
	cmd.Flags().BoolVar(&run.adopting, "adopt", false, "after the store has been moved, take over its earlier branches and recover them")
	open := func(ctx context.Context, store *dblock.Store) (*xa.Inspector, error) {
		return run.inspect(ctx, store, cmd.Flags().Args())
	}
	return reporting(t, cmd, migrations.XA, open, run.report)
}

func (r *xaRun) inspect(ctx context.Context, store *dblock.Store, args []string) (*xa.Inspector, error) {
	if len(args) == 0 {
		args = strings.FieldsFunc(os.Getenv("DBLOCK_XA"), func(r rune) bool { return r == '\n' })
	}
	if len(args) == 0 {
		return nil, usage("give the databases, each as NAME=ADDRESS, or set DBLOCK_XA")
	}
	var names []string
	databases := map[string]*sql.DB{}
	for i, arg := range args {
		m := participantPattern.FindStringSubmatch(strings.TrimSpace(arg))
		if m == nil || slices.Contains(names, m[1]) {
			return nil, usage("database %d must be NAME=ADDRESS, with a name of its own", i+1)
		}
		name, address := m[1], m[2]
		names = append(names, name)

		db, err := r.connect(ctx, store, address)
		if err == nil {
			databases[name] = db // the program's end closes it
			continue
		}
		failed := exit{exitUnavailable, err}
		errors.As(err, &failed)
		failed.err = fmt.Errorf("%w (database %d)", failed.err, i+1)
		if failed.code != exitUnavailable {
			return nil, failed
		}
		r.unreached = errors.Join(r.unreached, failed.err)
	}
	if r.unreached != nil {
		r.unreached = exit{exitUnavailable, r.unreached}
	}
	if len(databases) == 0 {
		return nil, r.unreached
	}
	return xa.Inspect(ctx, store, databases)
}

func (r *xaRun) connect(ctx context.Context, store *dblock.Store, address string) (*sql.DB, error) {
	if own, _ := r.target.address(); address == own {
		return host.Of(store).DB().Pool(), nil
	}
	return (&target{url: address}).connect(ctx, false)
}

func (r *xaRun) report(ctx context.Context, inspector *xa.Inspector, _ []string) (report[[]doubtJSON], error) {
	if r.adopting {
		if err := inspector.Adopt(ctx); err != nil {
			return report[[]doubtJSON]{}, err
		}
	}
	var failure error
	if r.recovering || r.adopting {
		var n int
		n, failure = inspector.Recover(ctx)
		say("%d recovered", n)
	}
	doubts, err := inspector.InDoubt(ctx)
	header := []string{"ID", "DATABASE", "DECISION", "AGE"}
	return listing(doubts, errors.Join(r.unreached, cmp.Or(failure, err)), header, func(d xa.Doubt) (doubtJSON, []string) {
		return doubtJSON{d.ID, d.Database, d.Decision, d.Age.Seconds()}, []string{d.ID, d.Database, string(d.Decision), d.Age.Round(time.Second).String()}
	})
}
