package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
)

func pauseCommand(t *target) *cobra.Command {
	return steering(t, &cobra.Command{
		Use: "pause JOB", Short: "Skip a job's ticks on every host, until it is resumed", Example: "  dblock pause backup", Args: cobra.ExactArgs(1),
	}, "paused", "An attempt that is under way goes on.", func(ctx context.Context, store *dblock.Store, args []string) error {
		return store.PauseJob(ctx, args[0])
	})
}

func resumeCommand(t *target) *cobra.Command {
	return steering(t, &cobra.Command{
		Use: "resume JOB", Short: "End a job's pause", Example: "  dblock resume backup", Args: cobra.ExactArgs(1),
	}, "resumed", "The ticks that fell due in the pause stay skipped.", func(ctx context.Context, store *dblock.Store, args []string) error {
		return store.ResumeJob(ctx, args[0])
	})
}

func retryCommand(t *target) *cobra.Command {
	return steering(t, &cobra.Command{
		Use: "retry JOB RUN", Short: "Have a run that failed made again", Example: "  dblock retry backup 2027-01-01T01:30:00Z", Args: cobra.ExactArgs(2),
	}, "retrying", "A live Schedule or the next --once makes it, unless the job is paused.", func(ctx context.Context, store *dblock.Store, args []string) error {
		return store.RetryRun(ctx, args[0], args[1])
	})
}

func forgetCommand(t *target) *cobra.Command {
	return steering(t, &cobra.Command{
		Use: "forget JOB RUN", Short: "Delete a run's record, so that it can happen again", Example: "  dblock forget import batch-7", Args: cobra.ExactArgs(2),
	}, "forgotten", "It runs again if it is asked for.", func(ctx context.Context, store *dblock.Store, args []string) error {
		return store.ForgetRun(ctx, args[0], args[1])
	})
}

type steeredJSON struct {
	Job   string `json:"job"`
	Run   string `json:"run,omitempty"`
	State string `json:"state"`
}

// steering finishes a command that changes a job, or one of its runs, and says how it has left that.
func steering(t *target, cmd *cobra.Command, state, remark string, change func(context.Context, *dblock.Store, []string) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print a JSON object, on one line")
	cmd.Long, cmd.ValidArgsFunction = cmd.Short+". "+remark, cobra.NoFileCompletions
	cmd.RunE = t.with(false, func(cmd *cobra.Command, store *dblock.Store, args []string) error {
		done, what, hint := steeredJSON{Job: args[0], State: state}, fmt.Sprintf("%q", args[0]), "jobs"
		if len(args) > 1 {
			done.Run, what, hint = args[1], fmt.Sprintf("Run %q of %s", args[1], what), "runs JOB"
		}
		switch err := change(cmd.Context(), store, args); {
		case errors.Is(err, dblock.ErrNotFound):
			return fmt.Errorf("%w (see 'dblock %s')", err, hint)
		case err != nil:
			return err
		case *asJSON:
			return writeJSON(cmd.OutOrStdout(), done)
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s is %s. %s\n", what, state, remark)
		return err
	})
	return cmd
}
