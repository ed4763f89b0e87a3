package main

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

// fleetHandlerTime is how long each message takes. A store with the default ten workers can then handle 200 a second.
const fleetHandlerTime = 50 * time.Millisecond

// measureFleet compares thirty stores that consume one group with ten.
func measureFleet(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "no keys, 10 stores, messages/s", "30 stores, ×", "1,000 keys, 10 stores", "30 stores, ×"}
	return l.rowPerDatabase(ctx, header, fleetRow)
}

func fleetRow(ctx context.Context, _ *lab, database testdb.Database) ([]string, error) {
	var cells []string
	for _, keys := range []int{0, 1000} {
		ofTen, err := fleetRate(ctx, database, 10, keys)
		if err != nil {
			return nil, err
		}
		ofThirty, err := fleetRate(ctx, database, 30, keys)
		if err != nil {
			return nil, err
		}
		cells = append(cells, rounded(ofTen), ratio(ofThirty, ofTen))
	}
	return cells, nil
}

// fleetRate has so many stores work off a backlog, and returns the median round's rate.
func fleetRate(ctx context.Context, database testdb.Database, stores, keys int) (float64, error) {
	l := &lab{}
	defer l.close()

	const warmUp = 2 * time.Second // a new consumer polls more often for that long
	length := warmUp + *roundLength*time.Duration(*rounds)
	mostMessages := stores * 10 * int(length/fleetHandlerTime)
	first, err := l.openFilledBox(ctx, database, backlog{messages: mostMessages + 1000, keys: keys})
	if err != nil {
		return 0, err
	}
	boxes := []subscribedBox{first}
	for range stores - 1 {
		box, err := l.openBox(ctx, database, first.tablePrefix)
		if err != nil {
			return 0, err
		}
		boxes = append(boxes, box)
	}

	var handled atomic.Int64
	handle := func(ctx context.Context, _ *outbox.Delivery) error {
		if !async.Sleep(ctx, fleetHandlerTime) {
			return ctx.Err()
		}
		handled.Add(1)
		return nil
	}
	consume := func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, box := range boxes {
			group.Go(func() error { return box.Consume(ctx, topic, consumerGroup, handle) })
		}
		return group.Wait()
	}

	var rates []float64
	err = whileRunning(ctx, consume, func(ctx context.Context) error {
		async.Sleep(ctx, warmUp)
		for range *rounds {
			handled.Store(0)
			began := time.Now()
			async.Sleep(ctx, *roundLength)
			rates = append(rates, float64(handled.Load())/time.Since(began).Seconds())
		}
		return ctx.Err()
	})
	return median(rates), err
}
