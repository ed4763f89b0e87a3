package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/saga"
	"github.com/spf13/cobra"
)

// sagaJSON has the fields of saga.Info.
type sagaJSON struct {
	Name     string        `json:"name"`
	ID       string        `json:"id"`
	Standing saga.Standing `json:"standing"`
	Step     string        `json:"step,omitempty"`
	Action   saga.Action   `json:"action,omitempty"`
	Attempts int           `json:"attempts"`
	Error    string        `json:"error,omitempty"`
	Started  time.Time     `json:"started"`
	Next     time.Time     `json:"next,omitzero"`
	Holder   string        `json:"holder,omitempty"`
	Since    time.Time     `json:"since,omitzero"`
}

// entryJSON has the fields of saga.Entry.
type entryJSON struct {
	Step     string       `json:"step,omitempty"`
	Action   saga.Action  `json:"action,omitempty"`
	Outcome  saga.Outcome `json:"outcome"`
	Attempts int          `json:"attempts,omitempty"`
	Time     time.Time    `json:"time"`
	Detail   string       `json:"detail,omitempty"`
}

type historyJSON struct {
	sagaJSON
	History []entryJSON `json:"history"`
}

func call(action saga.Action, step string) string {
	return cmp.Or(strings.TrimSpace(string(action)+" "+step), "-")
}

// heldBy says which process has a saga, and since when.
func heldBy(info saga.Info) string {
	if info.Since.IsZero() {
		return "-"
	}
	return cmp.Or(info.Holder, "a dead process") + " since " + clock(info.Since)
}

// checkSagaName gives an error if no saga at all has the name, since an empty table would look like good news.
func checkSagaName(ctx context.Context, i *saga.Inspector, name string) error {
	named, err := i.List(ctx, name, "", 1)
	if err != nil || len(named) > 0 {
		return err
	}
	const sample = 200
	others, err := i.List(ctx, "", "", sample)
	if err != nil {
		return err
	}
	if len(others) == 0 {
		return fmt.Errorf("%w: no saga has the name %q, or any other (check the URL and --prefix)", dblock.ErrNotFound, name)
	}
	var names []string
	for _, other := range others {
		names = append(names, other.Name)
	}
	slices.Sort(names)
	return fmt.Errorf("%w: no saga has the name %q: the names in use include %q", dblock.ErrNotFound, name, slices.Compact(names))
}

func timeline(ctx context.Context, i *saga.Inspector, args []string) (report[historyJSON], error) {
	info, entries, err := i.History(ctx, args[0], args[1])
	if err != nil {
		return report[historyJSON]{}, err
	}
	r := report[historyJSON]{
		[][]string{{"TIME", "CALL", "OUTCOME", "ATTEMPTS", "DETAIL"}, {clock(info.Started), "-", "started", "", ""}}, historyJSON{sagaJSON(info), []entryJSON{}},
	}
	attempts := func(n int) string { return strings.TrimPrefix(fmt.Sprint(n), "0") }
	for _, e := range entries {
		r.value.History = append(r.value.History, entryJSON(e))
		r.rows = append(r.rows, []string{clock(e.Time), call(e.Action, e.Step), string(e.Outcome), attempts(e.Attempts), e.Detail})
	}
	if !info.Since.IsZero() {
		r.rows = append(r.rows, []string{clock(info.Since), call(info.Action, info.Step), "under way", "", "held by " + heldBy(info)})
	}
	if info.Standing != saga.Done && info.Standing != saga.Aborted {
		r.rows = append(r.rows, []string{clock(info.Next), call(info.Action, info.Step), "next: " + string(info.Standing), attempts(info.Attempts), info.Error})
	}
	return r, nil
}

func sagasCommand(t *target) *cobra.Command {
	open := func(ctx context.Context, store *dblock.Store) (*saga.Inspector, error) {
		return saga.Inspect(ctx, store)
	}
	cmd := &cobra.Command{
		Use: "sagas [NAME]", Aliases: []string{"saga"}, Short: "List sagas, with the stuck ones first, and steer them", Args: cobra.MaximumNArgs(1),
		Example: "  dblock sagas --standing stuck\n  dblock sagas show order 1042\n  dblock sagas done order 1042 undo charge",
	}
	standing := cmd.Flags().String("standing", "", "only those that are stuck, running, waiting, undoing, done or aborted")
	limit := cmd.Flags().Int("limit", 20, "the most to show")
	reporting(t, cmd, migrations.Saga, open, func(ctx context.Context, i *saga.Inspector, args []string) (report[[]sagaJSON], error) {
		infos, err := i.List(ctx, strings.Join(args, ""), saga.Standing(strings.ToLower(*standing)), *limit)
		if err == nil && len(infos) == 0 && len(args) > 0 {
			err = checkSagaName(ctx, i, args[0])
		}
		return listing(infos, err, []string{"NAME", "ID", "STANDING", "NEXT CALL", "ATTEMPTS", "STARTED", "HELD BY", "ERROR"}, func(s saga.Info) (sagaJSON, []string) {
			return sagaJSON(s), []string{s.Name, s.ID, string(s.Standing), call(s.Action, s.Step), fmt.Sprint(s.Attempts), clock(s.Started), heldBy(s), s.Error}
		})
	})

	// Each of these ends by showing the saga.
	steer := func(use, short string, change func(context.Context, *saga.Inspector, []string) error) {
		sub := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(strings.Count(use, " "))}
		cmd.AddCommand(reporting(t, sub, migrations.Saga, open, func(ctx context.Context, i *saga.Inspector, args []string) (report[historyJSON], error) {
			if err := change(ctx, i, args); err != nil {
				return report[historyJSON]{}, err
			}
			return timeline(ctx, i, args)
		}))
	}
	steer("show NAME ID", "Show a saga's steps, attempts and errors", func(context.Context, *saga.Inspector, []string) error { return nil })
	steer("retry NAME ID", "End a saga's pause, so that its next call is made now", func(ctx context.Context, i *saga.Inspector, args []string) error {
		return i.Retry(ctx, args[0], args[1])
	})
	steer("abort NAME ID", "Roll a saga back, if it still can", func(ctx context.Context, i *saga.Inspector, args []string) error {
		return i.Abort(ctx, args[0], args[1])
	})
	steer("done NAME ID ACTION STEP", "Mark a saga's next call as done by hand: ACTION is do, undo or confirm", func(ctx context.Context, i *saga.Inspector, args []string) error {
		return i.MarkDone(ctx, args[0], args[1], args[3], saga.Action(strings.ToLower(args[2])))
	})
	return cmd
}
