package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
)

func newJobsCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "jobs [JOB...]",
		Short:             "Show each scheduled job: its spec, its last run and its next tick",
		Example:           "  dblock jobs\n  dblock jobs --json backup",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonArrayUsage)

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, names []string) error {
		jobs, err := view.Jobs(ctx, names...)
		if errors.As(err, new(admin.UnknownJobError)) {
			return fmt.Errorf("%w: see 'dblock jobs'", err)
		}
		if err != nil {
			return err
		}
		return out.print(jobFormat.report(jobs))
	})
	return cmd
}

type jobJSON struct {
	Name   string    `json:"name"`
	Spec   string    `json:"spec"`
	Paused bool      `json:"paused"`
	Seen   time.Time `json:"seen,omitzero"`
	Next   time.Time `json:"next,omitzero"`
	Last   *runJSON  `json:"last,omitempty"`
}

var jobFormat = listFormat[dblock.Job]{
	header: []string{"JOB", "SPEC", "PAUSED", "LAST RUN", "STATE", "NEXT TICK", "SCHEDULER SEEN"},
	row:    jobRow,
	json: func(job dblock.Job) any {
		return jobJSON{
			Name:   job.Name,
			Spec:   job.Spec,
			Paused: job.Paused,
			Seen:   job.Seen,
			Next:   job.Next,
			Last:   (*runJSON)(job.Last),
		}
	},
}

func jobRow(job dblock.Job) []string {
	paused := "no"
	if job.Paused {
		paused = "yes"
	}
	last := dblock.Run{Run: noValue, State: noValue}
	if job.Last != nil {
		last = *job.Last
	}
	return []string{job.Name, orNoValue(job.Spec), paused, last.Run, string(last.State), formatTime(job.Next), formatTime(job.Seen)}
}

func newRunsCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "runs JOB",
		Short:             "Show a job's runs, newest first, and why ticks were skipped",
		Example:           "  dblock runs backup\n  dblock runs --json --limit 1 backup",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonArrayUsage)
	skipped := cmd.Flags().Bool("skipped", false, "with --json, list the ticks that were skipped too")
	limit := cmd.Flags().Int("limit", 20, "the most runs to show")

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		query := admin.RunQuery{Job: args[0], Limit: *limit, WithSkipped: *skipped || !out.asJSON}
		runs, err := view.Runs(ctx, query)
		if errors.Is(err, dblock.ErrNotFound) {
			// This is no failure, since a job that is yet to run may be unknown too.
			printStderrf("no job is named %q: see 'dblock jobs'", query.Job)
		} else if err != nil {
			return err
		}
		return out.print(runFormat.report(runs))
	})
	return cmd
}

// runJSON has the fields of dblock.Run.
type runJSON struct {
	Job       string          `json:"job"`
	Run       string          `json:"run"`
	State     dblock.RunState `json:"state"`
	Owner     string          `json:"owner"`
	Attempts  int             `json:"attempts"`
	Scheduled time.Time       `json:"scheduled,omitzero"`
	Started   time.Time       `json:"started,omitzero"`
	Finished  time.Time       `json:"finished,omitzero"`
	Error     string          `json:"error,omitempty"`
	Result    []byte          `json:"result,omitempty"`
}

var runFormat = listFormat[admin.Run]{
	header: []string{"RUN", "STATE", "ATTEMPTS", "OWNER", "STARTED", "TOOK", "ERROR"},
	row:    runRow,
	json:   func(run admin.Run) any { return runJSON(run) },
}

func runRow(run admin.Run) []string {
	took := noValue
	if duration, ok := run.Took(); ok {
		took = duration.Round(time.Millisecond).String()
	}
	return []string{run.Run, string(run.State), strconv.Itoa(run.Attempts), run.Owner, formatTime(run.Started), took, run.Error}
}
