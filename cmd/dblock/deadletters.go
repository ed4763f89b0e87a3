package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/migrations"
	"github.com/spf13/cobra"
)

// A report is what a command prints: a table, or else a value as JSON.
type report[T any] struct {
	rows  [][]string
	value T
}

// reporting finishes a command of an opt-in package. It opens the package, which creates no table, and prints what body returns.
func reporting[P, T any](t *target, cmd *cobra.Command, line migrations.Line, open func(context.Context, *dblock.Store) (P, error),
	body func(ctx context.Context, opened P, args []string) (report[T], error),
) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, on one line")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = t.with(false, func(cmd *cobra.Command, store *dblock.Store, args []string) error {
		opened, err := open(cmd.Context(), store)
		if errors.Is(err, dblock.ErrSchema) {
			return exit{exitUnavailable, fmt.Errorf("%w (check the URL and --prefix, or run 'dblock migrate %s')", err, line)}
		} else if err != nil {
			return err
		}
		// A report may come with an error, if that spoils only a part of it.
		r, err := body(cmd.Context(), opened, args)
		switch {
		case r.rows == nil:
			return err
		case *asJSON:
			return errors.Join(err, writeJSON(cmd.OutOrStdout(), r.value))
		}
		return errors.Join(err, writeTable(cmd.OutOrStdout(), r.rows))
	})
	return cmd
}

// listing returns a report with a row, and a value, for each item.
func listing[I, T any](items []I, err error, header []string, each func(I) (T, []string)) (report[[]T], error) {
	if err != nil && len(items) == 0 {
		return report[[]T]{}, err
	}
	r := report[[]T]{[][]string{header}, []T{}}
	for _, item := range items {
		value, row := each(item)
		r.value, r.rows = append(r.value, value), append(r.rows, row)
	}
	return r, err
}

type countJSON struct {
	Count int `json:"count"`
}

// onTheDead makes a command that takes ids after its first n arguments, or else --all.
func onTheDead[P any](t *target, cmd *cobra.Command, n int, done string, line migrations.Line, open func(context.Context, *dblock.Store) (P, error),
	change func(ctx context.Context, opened P, args []string) (int, error),
) *cobra.Command {
	all := cmd.Flags().Bool("all", false, "all of the dead, in place of ids")
	cmd.Args = cobra.MatchAll(cobra.MinimumNArgs(n), func(_ *cobra.Command, args []string) error {
		if *all == (len(args) > n) {
			return errors.New("give either ids or --all")
		}
		return nil
	})
	return reporting(t, cmd, line, open, func(ctx context.Context, opened P, args []string) (r report[countJSON], _ error) {
		count, err := change(ctx, opened, args)
		if err == nil && count == 0 && !*all {
			return r, fmt.Errorf("%w: none of those is dead", dblock.ErrNotFound)
		}
		if err == nil || count > 0 {
			r = report[countJSON]{[][]string{{fmt.Sprint(count, " ", done, ".")}}, countJSON{count}}
		}
		return r, err
	})
}
