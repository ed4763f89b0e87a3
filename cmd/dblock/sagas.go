package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/saga"
)

func newSagasCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sagas [NAME]",
		Aliases: []string{"saga"},
		Short:   "List sagas, with the stuck ones first, and steer them",
		Example: `  dblock sagas --standing stuck
  dblock sagas show order 1042
  dblock sagas done order 1042 undo charge
  dblock sagas retry trip 77 rooms 12b`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	standingFlag := cmd.Flags().String("standing", "", "only those that are stuck, running, waiting, undoing, done or aborted")
	limit := cmd.Flags().Int("limit", 20, "the most to show")

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		sagas, err := view.Sagas(ctx)
		if err != nil {
			return err
		}

		standing := saga.Standing(strings.ToLower(*standingFlag))
		var found []admin.Saga
		if len(args) == 0 {
			found, err = sagas.List(ctx, standing, *limit)
		} else {
			found, err = sagas.ListByName(ctx, args[0], standing, *limit)
		}
		return sagaFormat.printPartial(out, found, withNoSagasHint(err))
	})

	for _, action := range sagaActions {
		cmd.AddCommand(newSagaActionCommand(db, action))
	}
	return cmd
}

// withNoSagasHint points out that a database with no sagas at all may be the wrong one.
func withNoSagasHint(err error) error {
	unknown, ok := errors.AsType[admin.UnknownSagaNameError](err)
	if ok && len(unknown.InUse) == 0 {
		return fmt.Errorf("%w (check the URL and --prefix)", err)
	}
	return err
}

// A sagaAction describes a subcommand for one saga. Its first two arguments are the saga's name and id.
type sagaAction struct {
	use   string
	short string
	args  cobra.PositionalArgs
	// apply is nil if the subcommand changes nothing.
	apply func(ctx context.Context, sagas admin.Sagas, args []string) error
}

var sagaActions = []sagaAction{
	{
		use:   "show NAME ID",
		short: "Show a saga's history, and a tree of its steps with their attempts and errors",
		args:  cobra.ExactArgs(2),
	},
	{
		use:   "retry NAME ID [STEP [ITEM]]",
		short: "End a saga's retry delays, or one branch's, so that the next call is made now",
		args:  cobra.RangeArgs(2, 4),
		apply: func(ctx context.Context, sagas admin.Sagas, args []string) error {
			if len(args) == 2 {
				return sagas.Retry(ctx, args[0], args[1])
			}
			return sagas.RetryBranch(ctx, args[0], args[1], args[2], optionalArg(args, 3))
		},
	},
	{
		use:   "abort NAME ID",
		short: "Roll a saga back, if it still can",
		args:  cobra.ExactArgs(2),
		apply: func(ctx context.Context, sagas admin.Sagas, args []string) error {
			return sagas.Abort(ctx, args[0], args[1])
		},
	},
	{
		use:   "done NAME ID ACTION STEP [ITEM]",
		short: "Mark a step's or an item's next call as done by hand: ACTION is do, undo or confirm",
		args:  cobra.RangeArgs(4, 5),
		apply: func(ctx context.Context, sagas admin.Sagas, args []string) error {
			action := saga.Action(strings.ToLower(args[2]))
			step := args[3]
			return sagas.MarkDone(ctx, args[0], args[1], step, optionalArg(args, 4), action)
		},
	},
}

// optionalArg returns "" for an argument that was left out.
func optionalArg(args []string, index int) string {
	if index >= len(args) {
		return ""
	}
	return args[index]
}

// newSagaActionCommand returns a command that applies the action, and then prints the saga's timeline.
func newSagaActionCommand(db *database, action sagaAction) *cobra.Command {
	cmd := &cobra.Command{
		Use:               action.use,
		Short:             action.short,
		Args:              action.args,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		sagas, err := view.Sagas(ctx)
		if err != nil {
			return err
		}
		if action.apply != nil {
			if err := action.apply(ctx, sagas, args); err != nil {
				return err
			}
		}

		timeline, err := sagas.Timeline(ctx, args[0], args[1])
		if err != nil {
			return err
		}
		return out.print(timelineReport(timeline))
	})
	return cmd
}
