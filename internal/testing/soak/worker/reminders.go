//go:build linux

package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/outbox"
)

// reminderTopic has the messages that are cancelled, at about the time that they fall due.
const reminderTopic = "reminders"

// openReminders subscribes the topic's groups, and returns their consumers.
func (w *worker) openReminders(ctx context.Context, options []outbox.Option) ([]func(context.Context) error, error) {
	var consumers []func(context.Context) error
	for _, group := range history.ReminderGroups {
		if err := w.box.Subscribe(ctx, reminderTopic, group); err != nil {
			return nil, err
		}
		remind := func(ctx context.Context, delivery *outbox.Delivery) error {
			time.Sleep(rand.N(30 * time.Millisecond))
			event := history.Event{Kind: history.Reminded, Name: delivery.ID, Value: group, From: now()} // the clock is read before the context
			if ctx.Err() != nil {
				return ctx.Err()
			}
			w.report(event)
			if w.misbehaves(5) {
				return outbox.Snooze(20 * time.Millisecond)
			}
			return nil
		}
		consumers = append(consumers, func(ctx context.Context) error { return w.box.Consume(ctx, reminderTopic, group, remind, options...) })
	}
	return consumers, nil
}

// publishAndCancel uses few keys, so that a message is often cancelled from between others.
func (a *agent) publishAndCancel() {
	defer time.Sleep(a.upTo(400 * time.Millisecond))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()

	message := outbox.Message{Topic: reminderTopic, Key: pick(a, "ada", "bob"), ID: a.newID(), Delay: a.upTo(30 * time.Millisecond)}
	if err := a.box.PublishNow(ctx, message); err != nil {
		return
	}
	time.Sleep(a.upTo(80 * time.Millisecond))
	if cancelled, err := a.box.Cancel(ctx, reminderTopic, message.Key, message.ID); err == nil {
		a.report(history.Event{Kind: history.Cancel, Name: message.ID, From: now(), Refused: !cancelled})
	}
}
