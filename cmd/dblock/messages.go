package main

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/outbox"
)

// newMessageListCommand returns a command that completes query from its arguments.
func newMessageListCommand(db *database, name, short string, query admin.MessageQuery) *cobra.Command {
	cmd := &cobra.Command{
		Use:               name + " TOPIC GROUP",
		Short:             short,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	cmd.Flags().IntVar(&query.Limit, "limit", 20, "the most to show")

	cmd.RunE = db.withMessages(func(ctx context.Context, messages admin.Messages, args []string) error {
		query.Topic = args[0]
		query.Group = args[1]
		listed, err := messages.List(ctx, query)
		return pendingFormat.printPartial(out, listed, err)
	})
	return cmd
}

// A groupAction is a method of admin.Messages that takes a topic and a group.
type groupAction func(m admin.Messages, ctx context.Context, topic, group string) error

func newGroupActionCommand(db *database, name, short, confirmation string, action groupAction) *cobra.Command {
	cmd := &cobra.Command{
		Use:               name + " TOPIC GROUP",
		Short:             short,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	cmd.RunE = db.withMessages(func(ctx context.Context, messages admin.Messages, args []string) error {
		if err := action(messages, ctx, args[0], args[1]); err != nil {
			return err
		}
		return out.print(sentenceReport(confirmation, countJSON{Count: 1}))
	})
	return cmd
}

func newCancelCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "cancel TOPIC KEY ID",
		Short:             "Remove a message from every group, unless a consumer has taken it",
		Args:              cobra.ExactArgs(3),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	cmd.RunE = db.withMessages(func(ctx context.Context, messages admin.Messages, args []string) error {
		if err := messages.Cancel(ctx, args[0], args[1], args[2]); err != nil {
			return err
		}
		return out.print(sentenceReport("Cancelled.", countJSON{Count: 1}))
	})
	return cmd
}

// withMessages is withAdmin for a command that needs only the outbox.
func (db *database) withMessages(run func(context.Context, admin.Messages, []string) error) func(*cobra.Command, []string) error {
	return db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		messages, err := view.Messages(ctx)
		if err != nil {
			return err
		}
		return run(ctx, messages, args)
	})
}

type pendingJSON struct {
	ID       string            `json:"id"`
	Key      string            `json:"key,omitempty"`
	Due      time.Time         `json:"due"`
	Taken    bool              `json:"taken"`
	Attempts int               `json:"attempts"`
	Error    string            `json:"error,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	Payload  []byte            `json:"payload"`
}

var pendingFormat = listFormat[outbox.Pending]{
	header: []string{"ID", "KEY", "DUE", "TAKEN", "ATTEMPTS", "ERROR"},
	row: func(m outbox.Pending) []string {
		return []string{m.ID, orNoValue(m.Key), formatTime(m.Due), yesOrNo(m.Taken), strconv.Itoa(m.Attempts), orNoValue(m.Error)}
	},
	json: func(m outbox.Pending) any {
		return pendingJSON{
			ID:       m.ID,
			Key:      m.Key,
			Due:      m.Due,
			Taken:    m.Taken,
			Attempts: m.Attempts,
			Error:    m.Error,
			Headers:  m.Headers,
			Payload:  m.Payload,
		}
	},
}

func yesOrNo(b bool) string {
	if b {
		return "yes"
	}
	return "no"
}
