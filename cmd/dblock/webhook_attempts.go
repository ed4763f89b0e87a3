package main

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/webhook"
)

func newAttemptsCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "attempts ENDPOINT",
		Short:             "List an endpoint's latest attempts, newest first",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	limit := cmd.Flags().Int("limit", 20, "the most to show")

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		webhooks, err := view.Webhooks(ctx)
		if err != nil {
			return err
		}
		attempts, err := webhooks.Attempts(ctx, args[0], *limit)
		if err == nil && len(attempts) == 0 { // the endpoint's name may be mistyped
			_, err = openDeadNotices(ctx, view, args)
		}
		return attemptFormat.printPartial(out, attempts, err)
	})
	return cmd
}

func newResendCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "resend ENDPOINT ID",
		Short:             "Send a notice again, although it was delivered",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		webhooks, err := view.Webhooks(ctx)
		if err != nil {
			return err
		}
		if err := webhooks.Resend(ctx, args[0], args[1]); err != nil {
			return err
		}
		return out.print(sentenceReport("The notice is pending.", countJSON{Count: 1}))
	})
	return cmd
}

type attemptJSON struct {
	ID      string    `json:"id"`
	Attempt int       `json:"attempt"`
	Ended   time.Time `json:"ended"`
	Seconds float64   `json:"seconds"`
	Code    int       `json:"code"`
	Error   string    `json:"error,omitempty"`
}

var attemptFormat = listFormat[webhook.Attempt]{
	header: []string{"ID", "ATTEMPT", "ENDED", "TOOK", "CODE", "ERROR"},
	row: func(a webhook.Attempt) []string {
		took := a.Duration.Round(time.Millisecond).String()
		return []string{a.ID, strconv.Itoa(a.Number), formatTime(a.Ended), took, strconv.Itoa(a.Code), orNoValue(a.Error)}
	},
	json: func(a webhook.Attempt) any {
		return attemptJSON{ID: a.ID, Attempt: a.Number, Ended: a.Ended, Seconds: a.Duration.Seconds(), Code: a.Code, Error: a.Error}
	},
}
