package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

const (
	fanOutGroups = 1500
	// fanOutPatience is how long the groups are waited for.
	fanOutPatience = 2 * time.Minute
)

// measureFanOut publishes one message of 1 MiB, and then an empty one, to 1,500 groups that each have a consumer.
func measureFanOut(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "groups that got it", "the first, s", "the last, s", "the last to get the next message, s", "most heap, MB"}
	return l.rowPerDatabase(ctx, header, fanOutRow)
}

func fanOutRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	box, err := l.openNewBox(ctx, database)
	if err != nil {
		return nil, err
	}
	groups := []string{consumerGroup}
	for i := range fanOutGroups - 1 {
		groups = append(groups, fmt.Sprint(i))
		if err := box.Subscribe(ctx, topic, fmt.Sprint(i)); err != nil {
			return nil, err
		}
	}

	var fan fanOut
	var cells []string
	consume := func(ctx context.Context) error {
		consumers, ctx := errgroup.WithContext(ctx)
		for _, group := range groups {
			consumers.Go(func() error { return box.Consume(ctx, topic, group, fan.handle) })
		}
		return consumers.Wait()
	}
	err = whileRunning(ctx, consume, func(ctx context.Context) (err error) {
		async.Sleep(ctx, 5*time.Second) // for the consumers to start
		cells, err = fan.measure(ctx, box)
		return err
	})
	return cells, err
}

// A fanOut has the times from each of the two messages' publishing to its handlers.
type fanOut struct{ large, small delayLog }

func (f *fanOut) handle(_ context.Context, delivery *outbox.Delivery) error {
	if len(delivery.Payload) > 0 {
		f.large.add(time.Since(delivery.Published))
	} else {
		f.small.add(time.Since(delivery.Published))
	}
	return nil
}

func (f *fanOut) measure(ctx context.Context, box subscribedBox) ([]string, error) {
	payload := make([]byte, 1<<20)
	_, _ = rand.Read(payload) // so that no server can compress it
	if err := box.PublishNow(ctx, outbox.Message{Topic: topic, Payload: payload}, outbox.Message{Topic: topic}); err != nil {
		return nil, err
	}

	patient, cancel := context.WithTimeout(ctx, fanOutPatience)
	defer cancel()
	var large, small []time.Duration
	var mostHeap int64
	for min(len(large), len(small)) < fanOutGroups && async.Sleep(patient, 500*time.Millisecond) {
		large = append(large, f.large.take()...)
		small = append(small, f.small.take()...)
		mostHeap = max(mostHeap, liveHeapBytes())
	}
	return []string{
		fmt.Sprint(len(large)), seconds(quantile(large, 0)), seconds(quantile(large, 1)), seconds(quantile(small, 1)),
		rounded(float64(mostHeap) / 1e6),
	}, ctx.Err()
}
