package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
)

// The parts that measure messages use one topic, with one consumer group.
const (
	topic         = "t"
	consumerGroup = "g"
)

// A subscribedBox is an outbox in which consumerGroup has subscribed to topic.
type subscribedBox struct {
	*outbox.Box
	db          *sql.DB
	tablePrefix string
}

// openNewBox returns an outbox on tables of its own.
func (l *lab) openNewBox(ctx context.Context, database testdb.Database) (subscribedBox, error) {
	return l.openBox(ctx, database, newTablePrefix())
}

func newTablePrefix() string { return "m" + strings.ToLower(rand.Text()[:8]) + "_" }

// openFilledBox is openNewBox for an outbox whose group has a backlog.
func (l *lab) openFilledBox(ctx context.Context, database testdb.Database, waiting backlog) (subscribedBox, error) {
	box, err := l.openNewBox(ctx, database)
	if err != nil {
		return subscribedBox{}, err
	}
	if err := box.publishBacklog(ctx, waiting); err != nil {
		return subscribedBox{}, err
	}
	return box, box.awaitDispatch(ctx)
}

// openBox returns an outbox in a new store, on the tables that have this prefix.
func (l *lab) openBox(ctx context.Context, database testdb.Database, tablePrefix string) (subscribedBox, error) {
	store, db, err := l.openStore(ctx, database, dblock.WithTablePrefix(tablePrefix))
	if err != nil {
		return subscribedBox{}, err
	}
	box, err := outbox.Open(ctx, store)
	if err != nil {
		return subscribedBox{}, err
	}
	if err := box.Subscribe(ctx, topic, consumerGroup); err != nil {
		return subscribedBox{}, err
	}
	return subscribedBox{Box: box, db: db, tablePrefix: tablePrefix}, nil
}

// backlogSize empty messages are worked off, by backlogWorkers at once.
const (
	backlogSize    = 50_000
	backlogWorkers = 1000
)

// measureBacklog works off a backlog: with no keys, with many, with few, and in front of a million more messages.
func measureBacklog(ctx context.Context, l *lab) (table, error) {
	header := []string{
		"server", "no keys, messages/s", "10,000 keys", "100 keys", "a million waiting, ×",
		"River, jobs/s", "no keys ÷ River", "10,000 keys ÷ River",
	}
	return l.rowPerDatabase(ctx, header, backlogRow)
}

func backlogRow(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
	const (
		noKeys   = 0
		manyKeys = 10_000
		fewKeys  = 100
	)
	hasRiver := database.Engine == testdb.Postgres

	ratesByKeys := map[int][]float64{}
	var riverRates []float64
	for range *rounds {
		for _, keys := range []int{noKeys, manyKeys, fewKeys} {
			rate, err := backlogRate(ctx, database, backlog{messages: backlogSize, keys: keys})
			if err != nil {
				return nil, err
			}
			ratesByKeys[keys] = append(ratesByKeys[keys], rate)
		}
		if hasRiver {
			rate, err := riverBacklogRate(ctx, l, database)
			if err != nil {
				return nil, err
			}
			riverRates = append(riverRates, rate)
		}
	}

	withAMillionMore, err := backlogRate(ctx, database, backlog{messages: 1_000_000 + backlogSize})
	if err != nil {
		return nil, err
	}

	withNoKeys := median(ratesByKeys[noKeys])
	withManyKeys := median(ratesByKeys[manyKeys])
	withFewKeys := median(ratesByKeys[fewKeys])
	cells := []string{rounded(withNoKeys), rounded(withManyKeys), rounded(withFewKeys), ratio(withAMillionMore, withNoKeys)}
	if !hasRiver {
		return append(cells, "", "", ""), nil
	}
	riverRate := median(riverRates)
	return append(cells, rounded(riverRate), ratio(withNoKeys, riverRate), ratio(withManyKeys, riverRate)), nil
}

// A backlog is a number of empty messages, spread over a number of keys. If that is 0, the messages have no key.
type backlog struct {
	messages int
	keys     int
}

// backlogRate fills a new outbox, and returns the rate at which its first backlogSize messages are handled and recorded as done.
func backlogRate(ctx context.Context, database testdb.Database, waiting backlog) (float64, error) {
	l := &lab{}
	defer l.close()

	box, err := l.openFilledBox(ctx, database, waiting)
	if err != nil {
		return 0, err
	}
	return box.consumeRate(ctx, backlogSize, outbox.Workers(backlogWorkers))
}

// measureHotKey compares the rate of one key's first 1,000 messages with 100,000 waiting, and with 10,000.
func measureHotKey(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "10,000 waiting, messages/s", "100,000 waiting, ×"}
	return l.rowPerDatabase(ctx, header, hotKeyRow)
}

func hotKeyRow(ctx context.Context, _ *lab, database testdb.Database) ([]string, error) {
	const few, many = 10_000, 100_000
	ratesByBacklog := map[int][]float64{}
	for range *rounds {
		for _, waiting := range []int{few, many} {
			rate, err := hotKeyRate(ctx, database, waiting)
			if err != nil {
				return nil, err
			}
			ratesByBacklog[waiting] = append(ratesByBacklog[waiting], rate)
		}
	}
	withFew := median(ratesByBacklog[few])
	return []string{rounded(withFew), ratio(median(ratesByBacklog[many]), withFew)}, nil
}

func hotKeyRate(ctx context.Context, database testdb.Database, waiting int) (float64, error) {
	l := &lab{}
	defer l.close()

	box, err := l.openFilledBox(ctx, database, backlog{messages: waiting, keys: 1})
	if err != nil {
		return 0, err
	}
	return box.consumeRate(ctx, 1000)
}

func (b subscribedBox) publishBacklog(ctx context.Context, waiting backlog) error {
	batch := make([]outbox.Message, min(waiting.messages, 1000))
	for sent := 0; sent < waiting.messages; sent += len(batch) {
		for i := range batch {
			batch[i] = outbox.Message{Topic: topic}
			if waiting.keys > 0 {
				batch[i].Key = fmt.Sprint((sent + i) % waiting.keys)
			}
		}
		if err := b.PublishNow(ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}

// awaitDispatch returns once every message has been moved from the table of published messages to its consumer group.
func (b subscribedBox) awaitDispatch(ctx context.Context) error {
	for async.Sleep(ctx, 50*time.Millisecond) {
		err := b.db.QueryRowContext(ctx, `SELECT 1 FROM `+b.tablePrefix+`outbox LIMIT 1`).Scan(new(int))
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// consumeRate consumes until count messages have been handled. The time includes that of recording them as done.
func (b subscribedBox) consumeRate(ctx context.Context, count int64, options ...outbox.Option) (float64, error) {
	during, stop := context.WithCancel(ctx)
	defer stop()

	var handled atomic.Int64
	handle := func(context.Context, *outbox.Delivery) error {
		if handled.Add(1) == count {
			stop()
		}
		return nil
	}

	began := time.Now()
	err := b.Consume(during, topic, consumerGroup, handle, options...)
	if handled.Load() < count {
		return 0, err
	}
	return float64(count) / time.Since(began).Seconds(), nil
}
