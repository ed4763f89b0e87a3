package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/webhook"
)

func newWebhooksCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "webhooks",
		Aliases:           []string{"webhook"},
		Short:             "Show each endpoint's backlog, and see to its dead notices",
		Example:           "  dblock webhooks\n  dblock webhooks dead merchant-7\n  dblock webhooks redrive merchant-7 --all",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, _ []string) error {
		webhooks, err := view.Webhooks(ctx)
		if err != nil {
			return err
		}
		backlogs, err := webhooks.Backlogs(ctx)
		return endpointBacklogFormat.printPartial(out, backlogs, err)
	})

	dead := deadLetterCommands{db: db, queueArgs: 1, open: openDeadNotices, format: deadNoticeFormat}
	cmd.AddCommand(
		dead.newListCommand("dead ENDPOINT", "List the dead notices, oldest first, with their errors"),
		dead.newRedriveCommand("redrive ENDPOINT [ID...]", "Have dead notices sent again"),
		dead.newDiscardCommand("discard ENDPOINT [ID...]", "Forget dead notices"),
		newAttemptsCommand(db),
		newResendCommand(db),
	)
	return cmd
}

// openDeadNotices takes arguments that start with an endpoint.
func openDeadNotices(ctx context.Context, view *admin.Admin, args []string) (admin.DeadLetters, error) {
	webhooks, err := view.Webhooks(ctx)
	if err != nil {
		return admin.DeadLetters{}, err
	}
	dead, err := webhooks.DeadLetters(ctx, args[0])
	if errors.As(err, new(admin.UnknownEndpointError)) {
		err = fmt.Errorf("%w ('dblock webhooks' lists those with a backlog)", err)
	}
	return dead, err
}

var endpointBacklogFormat = listFormat[webhook.Stats]{
	header: []string{"ENDPOINT", "PENDING", "DEAD", "OLDEST"},
	row: func(backlog webhook.Stats) []string {
		return []string{backlog.Endpoint, strconv.Itoa(backlog.Pending), strconv.Itoa(backlog.Dead), formatTime(backlog.Oldest)}
	},
	json: func(backlog webhook.Stats) any {
		return backlogJSON{
			Endpoint: backlog.Endpoint,
			Pending:  backlog.Pending,
			Dead:     backlog.Dead,
			Oldest:   backlog.Oldest,
		}
	},
}

var deadNoticeFormat = listFormat[admin.DeadLetter]{
	header: []string{"ID", "ATTEMPTS", "ERROR"},
	row: func(letter admin.DeadLetter) []string {
		return []string{letter.ID, strconv.Itoa(letter.Attempts), letter.Error}
	},
	json: deadLetterAsJSON,
}
