package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/xa"
)

// An xaCommand is "dblock xa", with its flags.
type xaCommand struct {
	db      *database
	out     *printer
	recover bool
	adopt   bool
}

func newXACommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "xa [--recover | --adopt] NAME=ADDRESS...",
		Short: "List the branches that are in doubt, and recover them",
		Long: `List this store's prepared branches, with their ages and decisions. That only reads. With --recover, first end those
whose coordinators have gone, as any running coordinator does. Give each database the name that the application gives it.

A store whose tables have been copied or moved leaves the original's branches alone, and lists them as "elsewhere".
After a move, once no process uses the old tables, --adopt makes those branches its own and recovers them.

Other users can see the arguments in ps. With none, they are read from DBLOCK_XA, one to a line.`,
		Example:           "  dblock xa ledger=postgres://app@db1/ledger orders=mysql://app@db2/orders\n  dblock xa --recover",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	c := &xaCommand{db: db, out: newPrinter(cmd, jsonUsage)}
	cmd.Flags().BoolVar(&c.recover, "recover", false, "end the branches whose coordinators have gone")
	cmd.Flags().BoolVar(&c.adopt, "adopt", false, "after the store has been moved, take over its earlier branches and recover them")
	cmd.RunE = db.withAdmin(c.run)
	return cmd
}

func (c *xaCommand) run(ctx context.Context, view *admin.Admin, args []string) error {
	participants, err := c.connectParticipants(ctx, view, args)
	if err != nil {
		return err
	}
	if len(participants.pools) == 0 {
		return participants.withOutages(nil)
	}
	branches, err := view.Branches(ctx, participants.pools)
	if err != nil {
		return err
	}

	if c.adopt {
		if err := branches.Adopt(ctx); err != nil {
			return err
		}
	}
	var recoverErr error
	if c.recover || c.adopt {
		var recovered int
		recovered, recoverErr = branches.Recover(ctx)
		printStderrf("%d recovered", recovered)
	}

	// A participant that is down must not hide the others' branches, so those are listed despite any error.
	doubts, listErr := branches.InDoubt(ctx)
	err = participants.withOutages(cmp.Or(recoverErr, listErr))
	return doubtFormat.printPartial(c.out, doubts, err)
}

// xaParticipants are the databases in which to look for branches.
type xaParticipants struct {
	// pools has those that gave a connection, by name. The pools are closed only by the program's end.
	pools map[string]*sql.DB
	// outages say why the others gave none.
	outages []error
}

// withOutages returns one error that names the participants that are down, and err too unless that is nil.
func (p xaParticipants) withOutages(err error) error {
	if len(p.outages) == 0 {
		return err
	}
	return exitError{code: exitUnavailable, cause: errors.Join(errors.Join(p.outages...), err)}
}

// participantPattern matches NAME=ADDRESS. It does not match a URL by itself, which has a colon before any "=".
var participantPattern = regexp.MustCompile(`^([^=:/@]+)=(.+)$`)

// connectParticipants connects to each NAME=ADDRESS in args, or else in DBLOCK_XA.
// An argument may have a password, so errors name a participant only by its position.
func (c *xaCommand) connectParticipants(ctx context.Context, view *admin.Admin, args []string) (xaParticipants, error) {
	if len(args) == 0 {
		args = strings.FieldsFunc(os.Getenv("DBLOCK_XA"), func(r rune) bool { return r == '\n' })
	}
	if len(args) == 0 {
		return xaParticipants{}, usageErrorf("give the databases, each as NAME=ADDRESS, or set DBLOCK_XA")
	}

	participants := xaParticipants{pools: map[string]*sql.DB{}}
	seen := map[string]bool{}
	for i, arg := range args {
		position := i + 1
		match := participantPattern.FindStringSubmatch(strings.TrimSpace(arg))
		if match == nil || seen[match[1]] {
			return xaParticipants{}, usageErrorf("database %d must be NAME=ADDRESS, with a name of its own", position)
		}
		name, url := match[1], match[2]
		seen[name] = true

		pool, err := c.connectParticipant(ctx, view, url)
		if err == nil {
			participants.pools[name] = pool
			continue
		}
		failure := participantError(err, position)
		if failure.code != exitUnavailable {
			return xaParticipants{}, failure
		}
		participants.outages = append(participants.outages, failure.cause)
	}
	return participants, nil
}

// connectParticipant uses the store's pool for the store's own database, because package xa recognizes that by its pool.
func (c *xaCommand) connectParticipant(ctx context.Context, view *admin.Admin, url string) (*sql.DB, error) {
	if url == c.db.address().url {
		return view.Pool(), nil
	}
	return address{url: url}.connect(ctx)
}

// participantError adds a participant's position to the error from connecting to it.
func participantError(err error, position int) exitError {
	failure, ok := errors.AsType[exitError](err)
	if !ok {
		failure = exitError{code: exitUnavailable, cause: err}
	}
	failure.cause = fmt.Errorf("%w (database %d)", failure.cause, position)
	return failure
}

type doubtJSON struct {
	ID       string      `json:"id"`
	Database string      `json:"database"`
	Decision xa.Decision `json:"decision"`
	Seconds  float64     `json:"age_seconds"`
}

var doubtFormat = listFormat[xa.Doubt]{
	header: []string{"ID", "DATABASE", "DECISION", "AGE"},
	row: func(doubt xa.Doubt) []string {
		return []string{doubt.ID, doubt.Database, string(doubt.Decision), doubt.Age.Round(time.Second).String()}
	},
	json: func(doubt xa.Doubt) any {
		return doubtJSON{
			ID:       doubt.ID,
			Database: doubt.Database,
			Decision: doubt.Decision,
			Seconds:  doubt.Age.Seconds(),
		}
	},
}
