package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock"
)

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

func runsCommand(t *target) *cobra.Command {
	var asJSON, skipped bool
	var limit int
	cmd := &cobra.Command{
		Use:     "runs JOB",
		Short:   "Show a job's runs, newest first, and why ticks were skipped",
		Example: "  dblock runs backup\n  dblock runs --json --limit 1 backup",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: t.with(false, func(cmd *cobra.Command, store *dblock.Store, args []string) error {
			runs, err := history(cmd.Context(), store, args[0], limit, skipped || !asJSON)
			if err != nil {
				return err
			}
			items := []runJSON{}
			rows := [][]string{{"RUN", "STATE", "ATTEMPTS", "OWNER", "STARTED", "TOOK", "ERROR"}}
			for _, r := range runs {
				took := "-"
				if !r.Finished.IsZero() {
					took = r.Finished.Sub(r.Started).Round(time.Millisecond).String()
				}
				items = append(items, runJSON(r))
				rows = append(rows, []string{r.Run, string(r.State), fmt.Sprint(r.Attempts), r.Owner, clock(r.Started), took, r.Error})
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), items)
			}
			return writeTable(cmd.OutOrStdout(), rows)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, on one line")
	cmd.Flags().BoolVar(&skipped, "skipped", false, "with --json, list the ticks that were skipped too")
	cmd.Flags().IntVar(&limit, "limit", 20, "the most runs to show")
	return cmd
}

// history returns a job's runs, with the ticks that were skipped if asked. A job that is yet to run has none.
func history(ctx context.Context, store *dblock.Store, job string, limit int, skipped bool) ([]dblock.Run, error) {
	runs, err := store.History(ctx, job, limit)
	unknown := errors.Is(err, dblock.ErrNotFound)
	switch {
	case unknown:
		say("no job is named %q: see 'dblock jobs'", job)
		return nil, nil
	case err != nil || skipped:
		return runs, err
	}
	return store.Runs(ctx, job, limit)
}

type jobJSON struct {
	Name   string    `json:"name"`
	Spec   string    `json:"spec"`
	Paused bool      `json:"paused"`
	Seen   time.Time `json:"seen,omitzero"`
	Next   time.Time `json:"next,omitzero"`
	Last   *runJSON  `json:"last,omitempty"`
}

func jobsCommand(t *target) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "jobs [JOB...]",
		Short:             "Show each scheduled job: its spec, its last run and its next tick",
		Example:           "  dblock jobs\n  dblock jobs --json backup",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: t.with(false, func(cmd *cobra.Command, store *dblock.Store, names []string) error {
			jobs, err := store.Jobs(cmd.Context())
			if err != nil {
				return err
			}
			for _, name := range names {
				if !slices.ContainsFunc(jobs, func(j dblock.Job) bool { return j.Name == name }) {
					return exit{1, fmt.Errorf("no job named %q has been scheduled: see 'dblock jobs'", name)}
				}
			}
			items := []jobJSON{}
			rows := [][]string{{"JOB", "SPEC", "PAUSED", "LAST RUN", "STATE", "NEXT TICK", "SCHEDULER SEEN"}}
			for _, j := range jobs {
				if len(names) > 0 && !slices.Contains(names, j.Name) {
					continue
				}
				paused, last := "no", dblock.Run{Run: "-", State: "-"}
				if j.Paused {
					paused = "yes"
				}
				if j.Last != nil {
					last = *j.Last
				}
				items = append(items, jobJSON{j.Name, j.Spec, j.Paused, j.Seen, j.Next, (*runJSON)(j.Last)})
				rows = append(rows, []string{j.Name, cmp.Or(j.Spec, "-"), paused, last.Run, string(last.State), clock(j.Next), clock(j.Seen)})
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), items)
			}
			return writeTable(cmd.OutOrStdout(), rows)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, on one line")
	return cmd
}
