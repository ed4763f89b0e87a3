package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/webhook"
	"github.com/spf13/cobra"
)

type backlogJSON struct {
	Topic    string    `json:"topic,omitempty"`
	Group    string    `json:"group,omitempty"`
	Endpoint string    `json:"endpoint,omitempty"`
	Pending  int       `json:"pending"`
	Dead     int       `json:"dead"`
	Oldest   time.Time `json:"oldest,omitzero"`
}

type deadJSON struct {
	ID       string            `json:"id"`
	Key      string            `json:"key,omitempty"`
	Attempts int               `json:"attempts"`
	Error    string            `json:"error"`
	Headers  map[string]string `json:"headers,omitempty"`
	Payload  []byte            `json:"payload"`
}

func outboxCommand(t *target) *cobra.Command {
	open := func(ctx context.Context, store *dblock.Store) (*outbox.Box, error) { return outbox.Open(ctx, store) }
	cmd := reporting(t, &cobra.Command{
		Use: "outbox", Short: "Show each group's backlog, and see to its dead messages", Args: cobra.NoArgs,
		Example: "  dblock outbox\n  dblock outbox dead orders mailer\n  dblock outbox redrive orders mailer --all",
	}, migrations.Outbox, open, func(ctx context.Context, box *outbox.Box, _ []string) (report[[]backlogJSON], error) {
		stats, err := box.Stats(ctx)
		return listing(stats, err, []string{"TOPIC", "GROUP", "PENDING", "DEAD", "OLDEST"}, func(s outbox.Stats) (backlogJSON, []string) {
			return backlogJSON{s.Topic, s.Group, "", s.Pending, s.Dead, s.Oldest}, []string{s.Topic, cmp.Or(s.Group, "-"), fmt.Sprint(s.Pending), fmt.Sprint(s.Dead), clock(s.Oldest)}
		})
	})

	dead := &cobra.Command{Use: "dead TOPIC GROUP", Short: "List the dead messages, oldest first, with their errors", Args: cobra.ExactArgs(2)}
	limit := dead.Flags().Int("limit", 20, "the most to show")
	cmd.AddCommand(
		reporting(t, dead, migrations.Outbox, open, func(ctx context.Context, box *outbox.Box, args []string) (report[[]deadJSON], error) {
			failures, err := box.Dead(ctx, args[0], args[1], *limit)
			return listing(failures, err, []string{"ID", "KEY", "ATTEMPTS", "ERROR"}, func(f outbox.Failure) (deadJSON, []string) {
				return deadJSON{f.ID, f.Key, f.Attempts, f.Error, f.Headers, f.Payload}, []string{f.ID, cmp.Or(f.Key, "-"), fmt.Sprint(f.Attempts), f.Error}
			})
		}),
		onTheDead(t, &cobra.Command{Use: "redrive TOPIC GROUP [ID...]", Short: "Have dead messages delivered again"}, 2, "redriven", migrations.Outbox, open,
			func(ctx context.Context, box *outbox.Box, args []string) (int, error) {
				return box.Redrive(ctx, args[0], args[1], args[2:]...)
			}),
		onTheDead(t, &cobra.Command{Use: "discard TOPIC GROUP [ID...]", Short: "Delete dead messages, which frees their keys"}, 2, "discarded", migrations.Outbox, open,
			func(ctx context.Context, box *outbox.Box, args []string) (int, error) {
				if len(args) == 2 { // which is accepted only with --all
					return box.DiscardAll(ctx, args[0], args[1])
				}
				return box.Discard(ctx, args[0], args[1], args[2:]...)
			}),
	)
	return cmd
}

func webhooksCommand(t *target) *cobra.Command {
	open := func(ctx context.Context, store *dblock.Store) (*webhook.Sender, error) {
		return webhook.Open(ctx, store)
	}
	cmd := reporting(t, &cobra.Command{
		Use: "webhooks", Aliases: []string{"webhook"}, Short: "Show each endpoint's backlog, and see to its dead notices", Args: cobra.NoArgs,
		Example: "  dblock webhooks\n  dblock webhooks dead merchant-7\n  dblock webhooks redrive merchant-7 --all",
	}, migrations.Webhook, open, func(ctx context.Context, sender *webhook.Sender, _ []string) (report[[]backlogJSON], error) {
		stats, err := sender.Stats(ctx)
		return listing(stats, err, []string{"ENDPOINT", "PENDING", "DEAD", "OLDEST"}, func(s webhook.Stats) (backlogJSON, []string) {
			return backlogJSON{"", "", s.Endpoint, s.Pending, s.Dead, s.Oldest}, []string{s.Endpoint, fmt.Sprint(s.Pending), fmt.Sprint(s.Dead), clock(s.Oldest)}
		})
	})

	dead := &cobra.Command{Use: "dead ENDPOINT", Short: "List the dead notices, oldest first, with their errors", Args: cobra.ExactArgs(1)}
	limit := dead.Flags().Int("limit", 20, "the most to show")
	cmd.AddCommand(
		reporting(t, dead, migrations.Webhook, open, func(ctx context.Context, sender *webhook.Sender, args []string) (report[[]deadJSON], error) {
			if err := knownEndpoint(ctx, sender, args[0]); err != nil {
				return report[[]deadJSON]{}, err
			}
			failures, err := sender.Dead(ctx, args[0], *limit)
			return listing(failures, err, []string{"ID", "ATTEMPTS", "ERROR"}, func(f webhook.Failure) (deadJSON, []string) {
				return deadJSON{ID: f.ID, Attempts: f.Attempts, Error: f.Error, Payload: f.Body}, []string{f.ID, fmt.Sprint(f.Attempts), f.Error}
			})
		}),
		onTheDead(t, &cobra.Command{Use: "redrive ENDPOINT [ID...]", Short: "Have dead notices sent again"}, 1, "redriven", migrations.Webhook, open,
			func(ctx context.Context, sender *webhook.Sender, args []string) (int, error) {
				if err := knownEndpoint(ctx, sender, args[0]); err != nil {
					return 0, err
				}
				return sender.Redrive(ctx, args[0], args[1:]...)
			}),
		onTheDead(t, &cobra.Command{Use: "discard ENDPOINT [ID...]", Short: "Forget dead notices"}, 1, "discarded", migrations.Webhook, open,
			func(ctx context.Context, sender *webhook.Sender, args []string) (int, error) {
				if err := knownEndpoint(ctx, sender, args[0]); err != nil {
					return 0, err
				}
				if len(args) == 1 { // which is accepted only with --all
					return sender.DiscardAll(ctx, args[0])
				}
				return sender.Discard(ctx, args[0], args[1:]...)
			}),
	)
	return cmd
}

// knownEndpoint refuses a name that no notice has, since an empty answer for a mistyped one would look like good news.
func knownEndpoint(ctx context.Context, sender *webhook.Sender, endpoint string) error {
	known, err := sender.Remembers(ctx, endpoint)
	if known || err != nil {
		return err
	}
	return fmt.Errorf("%w: no notice for an endpoint %q is remembered ('dblock webhooks' lists those with a backlog)", dblock.ErrNotFound, endpoint)
}
