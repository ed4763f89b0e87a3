package main

import (
	"bytes"
	"context"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
)

func newListCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "list [PREFIX]",
		Short:             "Show who holds each lock, and who waits",
		Example:           "  dblock list\n  dblock list --watch order:\n  dblock list --json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonArrayUsage)
	watch := cmd.Flags().Bool("watch", false, "look every second, and print again on any change")

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		prefix := ""
		if len(args) > 0 {
			prefix = args[0]
		}
		if *watch {
			return watchClaims(ctx, view, prefix, out)
		}

		claims, err := view.Claims(ctx, prefix)
		if err != nil {
			return err
		}
		return out.print(claimFormat.report(claims))
	})
	return cmd
}

// clearScreen moves a terminal's cursor to the top, and erases everything.
const clearScreen = "\x1b[H\x1b[2J"

// watchClaims prints the claims whenever they have changed. It returns only on an error.
func watchClaims(ctx context.Context, view *admin.Admin, prefix string, out *printer) error {
	var lastPage string
	for {
		claims, err := view.Claims(ctx, prefix)
		if err != nil {
			return err
		}

		var page bytes.Buffer
		if !out.asJSON && isTerminal(os.Stdout) {
			page.WriteString(clearScreen)
		}
		if err := out.printTo(&page, claimFormat.report(claims)); err != nil {
			return err
		}

		if page.String() != lastPage {
			lastPage = page.String()
			if _, err := page.WriteTo(out.stdout()); err != nil {
				return err
			}
		}
		time.Sleep(time.Second)
	}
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

var claimFormat = listFormat[admin.Claim]{
	header: []string{"NAME", "STATE", "MODE", "OWNER", "FENCE", "SINCE", "EXPIRES", "NOTE"},
	row: func(claim admin.Claim) []string {
		return []string{
			claim.Name,
			claim.State(),
			claim.Mode(),
			claim.Owner,
			strconv.FormatInt(claim.Fence, 10),
			formatTime(claim.Since),
			claim.Expires.Local().Format(time.TimeOnly),
			claim.Note,
		}
	},
	json: func(claim admin.Claim) any { return claimJSON(claim) },
}

func newReleaseCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "release NAME FENCE",
		Short: "Free a lock by force",
		Long: `Free a lock by force. The fence, which 'dblock list' shows, keeps this from hitting
a newer holder; if no claim has it, the exit code is 1.

A holder that is alive goes on until its next renewal, beside whoever comes next.
Stop it first if you can.`,
		Example:           "  dblock release deploy 1798230621462000",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
			fence, err := strconv.ParseInt(args[1], 10, 64)
			if err != nil {
				return usageErrorf("the fence %q is not a number: see 'dblock list'", args[1])
			}
			return view.ForceRelease(ctx, args[0], fence)
		}),
	}
}
