package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/outbox"
)

func newOutboxCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "outbox",
		Short:             "Show each group's backlog, and see to its messages",
		Example:           "  dblock outbox\n  dblock outbox dead orders mailer\n  dblock outbox redrive orders mailer --all",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)

	cmd.RunE = db.withAdmin(func(ctx context.Context, view *admin.Admin, _ []string) error {
		messages, err := view.Messages(ctx)
		if err != nil {
			return err
		}
		backlogs, err := messages.Backlogs(ctx)
		return groupBacklogFormat.printPartial(out, backlogs, err)
	})

	dead := deadLetterCommands{db: db, queueArgs: 2, open: openDeadMessages, format: deadMessageFormat}
	cmd.AddCommand(
		dead.newListCommand("dead TOPIC GROUP", "List the dead messages, oldest first, with their errors"),
		dead.newRedriveCommand("redrive TOPIC GROUP [ID...]", "Have dead messages delivered again"),
		dead.newDiscardCommand("discard TOPIC GROUP [ID...]", "Delete dead messages, which frees their keys"),
		newMessageListCommand(db, "pending", "List the messages that are due", admin.MessageQuery{}),
		newMessageListCommand(db, "delayed", "List the messages that are not due yet", admin.MessageQuery{Delayed: true}),
		newGroupActionCommand(db, "pause", "Keep a group's consumers from taking messages", "Paused.", admin.Messages.Pause),
		newGroupActionCommand(db, "resume", "End a group's pause", "Resumed.", admin.Messages.Resume),
		newCancelCommand(db),
	)
	return cmd
}

// openDeadMessages takes arguments that start with a topic and a consumer group.
func openDeadMessages(ctx context.Context, view *admin.Admin, args []string) (admin.DeadLetters, error) {
	messages, err := view.Messages(ctx)
	if err != nil {
		return admin.DeadLetters{}, err
	}
	return messages.DeadLetters(args[0], args[1]), nil
}

var groupBacklogFormat = listFormat[outbox.Stats]{
	header: []string{"TOPIC", "GROUP", "PENDING", "DEAD", "OLDEST", "PAUSED"},
	row: func(backlog outbox.Stats) []string {
		return []string{
			backlog.Topic,
			orNoValue(backlog.Group),
			strconv.Itoa(backlog.Pending),
			strconv.Itoa(backlog.Dead),
			formatTime(backlog.Oldest),
			yesOrNo(backlog.Paused),
		}
	},
	json: func(backlog outbox.Stats) any {
		return backlogJSON{
			Topic:   backlog.Topic,
			Group:   backlog.Group,
			Pending: backlog.Pending,
			Dead:    backlog.Dead,
			Oldest:  backlog.Oldest,
			Paused:  backlog.Paused,
		}
	},
}

var deadMessageFormat = listFormat[admin.DeadLetter]{
	header: []string{"ID", "KEY", "ATTEMPTS", "ERROR"},
	row: func(letter admin.DeadLetter) []string {
		return []string{letter.ID, orNoValue(letter.Key), strconv.Itoa(letter.Attempts), letter.Error}
	},
	json: deadLetterAsJSON,
}
