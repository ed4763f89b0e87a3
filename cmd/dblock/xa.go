package main

import (
	"cmp"
	"context"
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
	participants, err := c.db.connectParticipants(ctx, view, args)
	if err != nil {
		return err
	}
	if len(participants.pools) == 0 {
		return cmp.Or(participants.withOutages(nil), usageErrorf("give the databases, each as NAME=ADDRESS, or set DBLOCK_XA"))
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
