package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log"
	mathrand "math/rand/v2"
	"net/http"
	"net/http/httptest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
)

const (
	// flowBatch pieces of work are added in one transaction, and flowRound in one round.
	flowBatch = 500
	flowRound = 5000
	// flowKeys is the number of keys, or of endpoints.
	flowKeys = 1000
)

// A flow is one kind of work that passes through a queue.
type flow struct {
	// add adds flowBatch pieces of work.
	add func(context.Context, *sql.Tx) error
	// serve runs a worker with the default settings, and calls done for each piece.
	serve func(ctx context.Context, done func()) error
}

var flows = []struct {
	title string
	open  func(context.Context, *dblock.Store) (flow, error)
}{
	{"messages, no keys", func(ctx context.Context, store *dblock.Store) (flow, error) { return messageFlow(ctx, store, 0) }},
	{"messages, 1,000 keys", func(ctx context.Context, store *dblock.Store) (flow, error) { return messageFlow(ctx, store, flowKeys) }},
	{"sagas", sagaFlow},
	{"webhooks", webhookFlow},
}

// measureOldSnapshot compares each flow's rate on Postgres before and after much of it has passed under an open snapshot,
// which keeps the server from clearing the finished rows.
func measureOldSnapshot(ctx context.Context, l *lab) (table, error) {
	result := table{{"work", "before, a second", "under the snapshot, ×"}}
	postgres, ok := l.postgres()
	if !ok {
		return result, nil
	}
	for _, kind := range flows {
		log.Print(kind.title)
		before, after, err := ratesAroundSnapshot(ctx, postgres, kind.open)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", kind.title, err)
		}
		result = append(result, []string{kind.title, rounded(before), ratio(after, before)})
	}
	return result, nil
}

func ratesAroundSnapshot(
	ctx context.Context, postgres testdb.Database, open func(context.Context, *dblock.Store) (flow, error),
) (before, after float64, err error) {
	l := &lab{}
	defer l.close()
	store, db, err := l.openStore(ctx, postgres, dblock.WithTablePrefix(newTablePrefix()))
	if err != nil {
		return 0, 0, err
	}
	work, err := open(ctx, store)
	if err != nil {
		return 0, 0, err
	}

	running := &runningFlow{flow: work, db: db, done: make(chan struct{}, flowRound)}
	err = whileRunning(ctx, running.serveAndCount, func(ctx context.Context) error {
		if _, err := running.medianRate(ctx, 1); err != nil { // to warm up
			return err
		}
		before, err = running.medianRate(ctx, *rounds)
		if err != nil {
			return err
		}
		if err := l.keepSnapshot(ctx, postgres); err != nil {
			return err
		}
		if _, err := running.medianRate(ctx, *underSnapshot/flowRound); err != nil {
			return err
		}
		after, err = running.medianRate(ctx, *rounds)
		return err
	})
	return before, after, err
}

// measureHotNameUnderSnapshot has twenty callers in ten stores take one name on Postgres. It compares
// their rate before a snapshot is opened with that after ten seconds under it, and after a minute.
func measureHotNameUnderSnapshot(ctx context.Context, l *lab) (table, error) {
	result := table{{"before, grants/s", "after 10 s under the snapshot, ×", "after 60 s, ×"}}
	postgres, ok := l.postgres()
	if !ok {
		return result, nil
	}
	stores, err := l.openStores(ctx, postgres, 10)
	if err != nil {
		return nil, err
	}

	callers := &crowd{stores: stores, name: "hot", size: 20}
	length := *roundLength * time.Duration(*rounds)
	var cells []string
	err = whileRunning(ctx, callers.run, func(ctx context.Context) error {
		async.Sleep(ctx, time.Second) // to warm up
		before := callers.rateDuring(ctx, length)
		cells = append(cells, rounded(before))
		if err := l.keepSnapshot(ctx, postgres); err != nil {
			return err
		}
		opened := time.Now()
		for _, age := range []time.Duration{10 * time.Second, time.Minute} {
			async.Sleep(ctx, time.Until(opened.Add(age)))
			cells = append(cells, ratio(callers.rateDuring(ctx, length), before))
		}
		return ctx.Err()
	})
	return append(result, cells), err
}

// keepSnapshot opens a transaction that stays until ctx ends, as that of pg_dump does.
func (l *lab) keepSnapshot(ctx context.Context, postgres testdb.Database) error {
	db, err := l.openPool(ctx, postgres)
	if err != nil {
		return err
	}
	snapshot, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return err
	}
	_, err = snapshot.ExecContext(ctx, `SELECT 1`) // the first statement takes the snapshot
	return err
}

// whileRunning calls measure while background runs. If background fails first, it returns that error.
func whileRunning(ctx context.Context, background, measure func(context.Context) error) error {
	group, during := errgroup.WithContext(ctx)
	group.Go(func() error { return background(during) })
	group.Go(func() error {
		if err := measure(during); err != nil {
			return err
		}
		return errTimeIsUp
	})
	if err := group.Wait(); !errors.Is(err, errTimeIsUp) {
		return err
	}
	return nil
}

type runningFlow struct {
	flow
	db *sql.DB
	// done gets a value for each piece of work.
	done chan struct{}
}

func (f *runningFlow) serveAndCount(ctx context.Context) error {
	return f.serve(ctx, func() { f.done <- struct{}{} })
}

// medianRate times so many rounds, each from its first transaction until its last piece of work is done.
func (f *runningFlow) medianRate(ctx context.Context, rounds int) (float64, error) {
	var rates []float64
	for range rounds {
		began := time.Now()
		for range flowRound / flowBatch {
			if err := inTransaction(ctx, f.db, func(tx *sql.Tx) error { return f.add(ctx, tx) }); err != nil {
				return 0, err
			}
		}
		if err := awaitValues(ctx, f.done, flowRound); err != nil {
			return 0, err
		}
		rates = append(rates, flowRound/time.Since(began).Seconds())
	}
	return median(rates), nil
}

func awaitValues(ctx context.Context, values <-chan struct{}, count int) error {
	for range count {
		select {
		case <-values:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// messageFlow has messages of 200 bytes, with keys that are drawn at random from so many.
func messageFlow(ctx context.Context, store *dblock.Store, keys int) (flow, error) {
	box, err := outbox.Open(ctx, store)
	if err != nil {
		return flow{}, err
	}
	add := func(ctx context.Context, tx *sql.Tx) error {
		batch := make([]outbox.Message, flowBatch)
		for i := range batch {
			batch[i] = outbox.Message{Topic: topic, Payload: make([]byte, 200)}
			if keys > 0 {
				batch[i].Key = fmt.Sprint(mathrand.IntN(keys))
			}
		}
		return box.Publish(ctx, tx, batch...)
	}
	serve := func(ctx context.Context, done func()) error {
		return box.Consume(ctx, topic, consumerGroup, func(context.Context, *outbox.Delivery) error {
			done()
			return nil
		})
	}
	return flow{add: add, serve: serve}, nil
}

// sagaFlow has sagas of one empty step, which are started for a worker to run.
func sagaFlow(ctx context.Context, store *dblock.Store) (flow, error) {
	var stepDone func()
	step := saga.Step[int]{Name: "a", Do: func(context.Context, *saga.Call[int]) error {
		stepDone()
		return nil
	}}
	definition, err := saga.Open(ctx, store, sagaName, []saga.Step[int]{step})
	if err != nil {
		return flow{}, err
	}
	add := func(ctx context.Context, tx *sql.Tx) error {
		for range flowBatch {
			if err := definition.Start(ctx, tx, rand.Text(), 0); err != nil {
				return err
			}
		}
		return nil
	}
	serve := func(ctx context.Context, done func()) error {
		stepDone = done
		return definition.Work(ctx)
	}
	return flow{add: add, serve: serve}, nil
}

// webhookFlow has notices for endpoints that are all on one server on loopback.
func webhookFlow(ctx context.Context, store *dblock.Store) (flow, error) {
	sender, err := webhook.Open(ctx, store)
	if err != nil {
		return flow{}, err
	}
	add := func(ctx context.Context, tx *sql.Tx) error {
		batch := make([]webhook.Notice, flowBatch)
		for i := range batch {
			batch[i] = webhook.Notice{Endpoint: fmt.Sprint(mathrand.IntN(flowKeys)), ID: rand.Text(), Body: []byte("{}")}
		}
		return sender.Send(ctx, tx, batch...)
	}
	serve := func(ctx context.Context, done func()) error {
		receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { done() }))
		defer receiver.Close()
		endpoint := webhook.Endpoint{URL: receiver.URL, Secrets: []string{rand.Text()}}
		lookup := func(context.Context, string) (webhook.Endpoint, error) { return endpoint, nil }
		return sender.Deliver(ctx, lookup, webhook.AllowPrivate())
	}
	return flow{add: add, serve: serve}, nil
}
