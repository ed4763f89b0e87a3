package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/dblock/dblock"
)

func listCommand(t *target) *cobra.Command {
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:     "list [PREFIX]",
		Short:   "Show who holds each lock, and who waits",
		Example: "  dblock list\n  dblock list --watch order:\n  dblock list --json",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: t.with(false, func(cmd *cobra.Command, store *dblock.Store, args []string) error {
			for shown := ""; ; time.Sleep(time.Second) {
				claims, err := store.List(cmd.Context(), append(args, "")[0])
				if err != nil {
					return err
				}
				var page bytes.Buffer
				if watch && !asJSON && term.IsTerminal(int(os.Stdout.Fd())) {
					page.WriteString("\x1b[H\x1b[2J")
				}
				if err = writeClaims(&page, claims, asJSON); err == nil && page.String() != shown {
					shown = page.String()
					_, err = page.WriteTo(cmd.OutOrStdout())
				}
				if err != nil || !watch {
					return err
				}
			}
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, on one line")
	cmd.Flags().BoolVar(&watch, "watch", false, "look every second, and print again on any change")
	return cmd
}

// claimJSON has the fields of dblock.Claim.
type claimJSON struct {
	Name    string    `json:"name"`
	Owner   string    `json:"owner"`
	Note    string    `json:"note"`
	Fence   int64     `json:"fence"`
	Waiting bool      `json:"waiting"`
	Shared  bool      `json:"shared"`
	Weight  int       `json:"weight"`
	Limit   int       `json:"limit"`
	Since   time.Time `json:"since"`
	Expires time.Time `json:"expires"`
}

func writeClaims(w io.Writer, claims []dblock.Claim, asJSON bool) error {
	items := []claimJSON{}
	rows := [][]string{{"NAME", "STATE", "MODE", "OWNER", "FENCE", "SINCE", "EXPIRES", "NOTE"}}
	for _, c := range claims {
		state, mode := "held", "exclusive"
		if c.Waiting {
			state = "waiting"
		}
		if c.Shared {
			mode = "shared"
		} else if c.Limit > 1 {
			mode = fmt.Sprint(c.Weight, " of ", c.Limit)
		}
		items = append(items, claimJSON(c))
		rows = append(rows, []string{c.Name, state, mode, c.Owner, fmt.Sprint(c.Fence), clock(c.Since), c.Expires.Local().Format(time.TimeOnly), c.Note})
	}
	if asJSON {
		return writeJSON(w, items)
	}
	return writeTable(w, rows)
}

func releaseCommand(t *target) *cobra.Command {
	return &cobra.Command{
		Use:   "release NAME FENCE",
		Short: "Free a lock by force",
		Long: `Free a lock by force. The fence, which 'dblock list' shows, keeps this from hitting
a newer holder; if no claim has it, the exit code is 1.

A holder that is alive goes on until its next renewal, beside whoever comes next.
Stop it first if you can.`,
		Example: "  dblock release deploy 1798230621462000",
		Args:    cobra.ExactArgs(2), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: t.with(false, func(cmd *cobra.Command, store *dblock.Store, args []string) error {
			fence, err := strconv.ParseInt(args[1], 10, 64)
			if err != nil {
				return usage("the fence %q is not a number: see 'dblock list'", args[1])
			}
			return store.ForceRelease(cmd.Context(), args[0], fence)
		}),
	}
}
