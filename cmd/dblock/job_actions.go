package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
)

func newPauseCommand(db *database) *cobra.Command {
	return newJobActionCommand(db, jobAction{
		use:      "pause JOB",
		short:    "Skip a job's ticks on every host, until it is resumed",
		example:  "  dblock pause backup",
		args:     cobra.ExactArgs(1),
		newState: "paused",
		remark:   "An attempt that is under way goes on.",
		apply: func(ctx context.Context, view *admin.Admin, args []string) error {
			return view.PauseJob(ctx, args[0])
		},
	})
}

func newResumeCommand(db *database) *cobra.Command {
	return newJobActionCommand(db, jobAction{
		use:      "resume JOB",
		short:    "End a job's pause",
		example:  "  dblock resume backup",
		args:     cobra.ExactArgs(1),
		newState: "resumed",
		remark:   "The ticks that fell due in the pause stay skipped.",
		apply: func(ctx context.Context, view *admin.Admin, args []string) error {
			return view.ResumeJob(ctx, args[0])
		},
	})
}

func newRetryCommand(db *database) *cobra.Command {
	return newJobActionCommand(db, jobAction{
		use:      "retry JOB RUN",
		short:    "Have a run that failed made again",
		example:  "  dblock retry backup 2027-01-01T01:30:00Z",
		args:     cobra.ExactArgs(2),
		newState: "retrying",
		remark:   "A live Schedule or the next --once makes it, unless the job is paused.",
		apply: func(ctx context.Context, view *admin.Admin, args []string) error {
			return view.RetryRun(ctx, args[0], args[1])
		},
	})
}

func newForgetCommand(db *database) *cobra.Command {
	return newJobActionCommand(db, jobAction{
		use:      "forget JOB RUN",
		short:    "Delete a run's record, so that it can happen again",
		example:  "  dblock forget import batch-7",
		args:     cobra.ExactArgs(2),
		newState: "forgotten",
		remark:   "It runs again if it is asked for.",
		apply: func(ctx context.Context, view *admin.Admin, args []string) error {
			return view.ForgetRun(ctx, args[0], args[1])
		},
	})
}

// A jobAction describes a command that changes a job, or one of its runs. Its arguments are the job, and then the run if any.
type jobAction struct {
	use     string
	short   string
	example string
	args    cobra.PositionalArgs
	// newState is the state in which the action leaves the job or the run.
	newState string
	// remark says what follows from the action. It is in the help, and is printed after the action.
	remark string
	apply  adminFunc
}

type jobActionJSON struct {
	Job   string `json:"job"`
	Run   string `json:"run,omitempty"`
	State string `json:"state"`
}

func newJobActionCommand(db *database, action jobAction) *cobra.Command {
	cmd := &cobra.Command{
		Use:               action.use,
		Short:             action.short,
		Long:              action.short + ". " + action.remark,
		Example:           action.example,
		Args:              action.args,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonObjectUsage)

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		result := jobActionJSON{Job: args[0], State: action.newState}
		subject := fmt.Sprintf("%q", result.Job)
		listCommand := "dblock jobs"
		if len(args) > 1 {
			result.Run = args[1]
			subject = fmt.Sprintf("Run %q of %q", result.Run, result.Job)
			listCommand = "dblock runs JOB"
		}

		err := action.apply(ctx, view, args)
		if errors.Is(err, dblock.ErrNotFound) {
			return fmt.Errorf("%w (see '%s')", err, listCommand)
		}
		if err != nil {
			return err
		}

		sentence := fmt.Sprintf("%s is %s. %s", subject, action.newState, action.remark)
		return out.print(sentenceReport(sentence, result))
	})
	return cmd
}
