package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/undo"
)

func newUndoCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "List the open undo records, with those in conflict first, and settle them",
		Example: `  dblock undo --conflicts
  dblock undo show 3fa85f6457174562b3fc2c96
  dblock undo abandon 3fa85f6457174562b3fc2c96`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	onlyConflicts := cmd.Flags().Bool("conflicts", false, "only those whose undo has met a conflict")
	limit := cmd.Flags().Int("limit", 20, "the most to show")

	cmd.RunE = withUndo(db, func(ctx context.Context, records *undo.Inspector, _ []string) error {
		list := records.List
		if *onlyConflicts {
			list = records.Conflicts
		}
		found, err := list(ctx, *limit)
		return undoFormat.printPartial(out, found, err)
	})

	cmd.AddCommand(
		newUndoShowCommand(db),
		newSettleCommand(db, "restore", "Give a record's rows their earlier values, even over somebody else's write", "Restored", (*undo.Inspector).Restore),
		newSettleCommand(db, "abandon", "Delete a record, and leave its rows as they are now", "Abandoned", (*undo.Inspector).Abandon),
	)
	return cmd
}

func withUndo(db *database, run func(context.Context, *undo.Inspector, []string) error) func(*cobra.Command, []string) error {
	return db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		records, err := view.Undo(ctx)
		if err != nil {
			return err
		}
		return run(ctx, records, args)
	})
}

func newUndoShowCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "show ID",
		Short:             "Show what a step has written, and what its rows have now",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	cmd.RunE = withUndo(db, func(ctx context.Context, records *undo.Inspector, args []string) error {
		record, changes, err := records.Show(ctx, args[0])
		if err != nil {
			return err
		}
		return out.print(changesReport(record, changes))
	})
	return cmd
}

func newSettleCommand(db *database, verb, short, participle string, settle func(*undo.Inspector, context.Context, string) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:               verb + " ID",
		Short:             short,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	cmd.RunE = withUndo(db, func(ctx context.Context, records *undo.Inspector, args []string) error {
		if err := settle(records, ctx, args[0]); err != nil {
			return err
		}
		sentence := participle + `. A saga that was stuck on it goes on at its next attempt, which "dblock sagas retry" brings forward.`
		return out.print(sentenceReport(sentence, countJSON{Count: 1}))
	})
	return cmd
}

type undoRecordJSON struct {
	ID       string    `json:"id"`
	Saga     string    `json:"saga"`
	Step     string    `json:"step"`
	Created  time.Time `json:"created"`
	Conflict string    `json:"conflict,omitempty"`
}

func undoRecordAsJSON(r undo.Record) undoRecordJSON {
	return undoRecordJSON{ID: r.ID, Saga: r.Saga, Step: r.Step, Created: r.Created, Conflict: r.Conflict}
}

var undoFormat = listFormat[undo.Record]{
	header: []string{"ID", "SAGA", "STEP", "WRITTEN", "CONFLICT"},
	row: func(r undo.Record) []string {
		return []string{r.ID, r.Saga, r.Step, formatTime(r.Created), r.Conflict}
	},
	json: func(r undo.Record) any { return undoRecordAsJSON(r) },
}

type changeJSON struct {
	Table    string       `json:"table"`
	Kind     undo.Kind    `json:"kind"`
	Key      []string     `json:"key"`
	Columns  []columnJSON `json:"columns"`
	Conflict string       `json:"conflict,omitempty"`
}

// columnJSON has the fields of undo.ColumnChange.
type columnJSON struct {
	Column string `json:"column"`
	Before string `json:"before"`
	After  string `json:"after"`
	Now    string `json:"now"`
}

type changesJSON struct {
	undoRecordJSON
	Changes []changeJSON `json:"changes"`
}

// changesReport has the record, and then a row for each write to a row, with a row under that for each of its columns.
func changesReport(record undo.Record, changes []undo.Change) report {
	value := changesJSON{undoRecordJSON: undoRecordAsJSON(record)}
	table := [][]string{{"WRITE", "BEFORE", "AFTER", "NOW", "CONFLICT"}}
	for _, change := range changes {
		title := string(change.Kind) + " " + change.Table + " (" + strings.Join(change.Key, ", ") + ")"
		table = append(table, []string{title, "", "", "", change.Conflict})
		asJSON := changeJSON{Table: change.Table, Kind: change.Kind, Key: change.Key, Columns: []columnJSON{}, Conflict: change.Conflict}
		for _, column := range change.Columns {
			table = append(table, []string{"  " + column.Column, shorten(column.Before), shorten(column.After), shorten(column.Now), ""})
			asJSON.Columns = append(asJSON.Columns, columnJSON(column))
		}
		value.Changes = append(value.Changes, asJSON)
	}

	blankLine := [][]string{nil}
	return report{table: slices.Concat(undoFormat.report([]undo.Record{record}).table, blankLine, table), json: value}
}

// shorten keeps a table readable. JSON has the whole value.
func shorten(value string) string {
	const longest = 40
	if len(value) <= longest {
		return value
	}
	return check.Clip(value, longest) + "…"
}
