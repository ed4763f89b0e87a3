package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
)

// backlogJSON is the backlog of a consumer group, or of a webhook endpoint.
type backlogJSON struct {
	Topic    string    `json:"topic,omitempty"`
	Group    string    `json:"group,omitempty"`
	Endpoint string    `json:"endpoint,omitempty"`
	Pending  int       `json:"pending"`
	Dead     int       `json:"dead"`
	Oldest   time.Time `json:"oldest,omitzero"`
	Paused   bool      `json:"paused,omitempty"`
}

// deadLetterJSON has the fields of admin.DeadLetter.
type deadLetterJSON struct {
	ID       string            `json:"id"`
	Key      string            `json:"key,omitempty"`
	Attempts int               `json:"attempts"`
	Error    string            `json:"error"`
	Headers  map[string]string `json:"headers,omitempty"`
	Payload  []byte            `json:"payload"`
}

func deadLetterAsJSON(letter admin.DeadLetter) any { return deadLetterJSON(letter) }

type countJSON struct {
	Count int `json:"count"`
}

// deadLetterCommands makes the subcommands that "dblock outbox" and "dblock webhooks" have in common.
type deadLetterCommands struct {
	db *database
	// queueArgs is how many of the first arguments name the consumer group or the endpoint. Any others are ids.
	queueArgs int
	// open returns the dead letters that those first arguments name.
	open   func(ctx context.Context, view *admin.Admin, args []string) (admin.DeadLetters, error)
	format listFormat[admin.DeadLetter]
}

func (c deadLetterCommands) newListCommand(use, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use:               use,
		Short:             short,
		Args:              cobra.ExactArgs(c.queueArgs),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	limit := cmd.Flags().Int("limit", 20, "the most to show")

	cmd.RunE = c.db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		dead, err := c.open(ctx, view, args)
		if err != nil {
			return err
		}
		letters, err := dead.List(ctx, *limit)
		return c.format.printPartial(out, letters, err)
	})
	return cmd
}

func (c deadLetterCommands) newRedriveCommand(use, short string) *cobra.Command {
	return c.newActionCommand(use, short, "redriven", admin.DeadLetters.Redrive)
}

func (c deadLetterCommands) newDiscardCommand(use, short string) *cobra.Command {
	return c.newActionCommand(use, short, "discarded", admin.DeadLetters.Discard)
}

// A deadLetterAction is a method of admin.DeadLetters that changes some of them, and returns how many.
type deadLetterAction func(admin.DeadLetters, context.Context, admin.Selection) (int, error)

// newActionCommand returns a command that takes either ids or --all. It prints the count and the participle: "3 redriven."
func (c deadLetterCommands) newActionCommand(use, short, participle string, action deadLetterAction) *cobra.Command {
	cmd := &cobra.Command{
		Use:               use,
		Short:             short,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonUsage)
	all := cmd.Flags().Bool("all", false, "all of the dead, in place of ids")

	cmd.Args = cobra.MatchAll(cobra.MinimumNArgs(c.queueArgs), func(_ *cobra.Command, args []string) error {
		hasIDs := len(args) > c.queueArgs
		if hasIDs == *all {
			return errors.New("give either ids or --all")
		}
		return nil
	})

	cmd.RunE = c.db.withAdmin(func(ctx context.Context, view *admin.Admin, args []string) error {
		dead, err := c.open(ctx, view, args)
		if err != nil {
			return err
		}
		count, err := action(dead, ctx, admin.Selection{IDs: args[c.queueArgs:], All: *all})
		if err != nil && count == 0 {
			return err
		}

		// An action that has failed part of the way still says how far it got.
		sentence := fmt.Sprintf("%d %s.", count, participle)
		return errors.Join(err, out.print(sentenceReport(sentence, countJSON{Count: count})))
	})
	return cmd
}
