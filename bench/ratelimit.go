package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/ratelimit"
)

const (
	limiterCallers = 100
	// eventsPerSecond is so high that every request is allowed, and so has to be committed.
	eventsPerSecond = 1_000_000
)

var errNotAllowed = errors.New("a request was not allowed")

// measureLimiter compares the limiter with redis_rate, on a Redis that saves nothing.
func measureLimiter(ctx context.Context, l *lab) (table, error) {
	address, err := l.startPeerServer(ctx, "redis-server", func(process *testdb.Process) []string {
		return []string{"--bind", "127.0.0.1", "--port", process.Port, "--save", ""}
	})
	if err != nil {
		return nil, err
	}
	client := redis.NewClient(&redis.Options{Addr: address})
	l.onClose(func() { _ = client.Close() })
	peer := redis_rate.NewLimiter(client)
	askPeer := func(key string) error {
		result, err := peer.Allow(ctx, key, redis_rate.PerSecond(eventsPerSecond))
		if err == nil && result.Allowed == 0 {
			return errNotAllowed
		}
		return err
	}

	header := []string{
		"server", "distinct keys, events/s", "÷ redis_rate", "one key", "÷ redis_rate", "a million idle buckets ÷ a thousand", "heap bytes for each new key",
	}
	return l.rowPerDatabase(ctx, header, func(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
		few, err := l.openLimiter(ctx, database, thousandExponent)
		if err != nil {
			return nil, err
		}
		many, err := l.openLimiter(ctx, database, millionExponent)
		if err != nil {
			return nil, err
		}
		rates, err := medianRates(limiterCallers, onOwnKeys(few), onOwnKeys(askPeer), onOneKey(few), onOneKey(askPeer), onOwnKeys(many))
		if err != nil {
			return nil, err
		}
		growth, err := heapPerNewKey(few)
		return []string{
			rounded(rates[0]), ratio(rates[0], rates[1]), rounded(rates[2]), ratio(rates[2], rates[3]), ratio(rates[4], rates[0]), rounded(growth),
		}, err
	})
}

// An asker asks for one event, and fails unless that is allowed.
type asker func(key string) error

func onOwnKeys(ask asker) operation {
	return func(caller int) error { return ask(strconv.Itoa(caller)) }
}

func onOneKey(ask asker) operation { return func(int) error { return ask("hot") } }

// openLimiter makes a table with 10^exponent idle buckets, which nothing reaps. They are spread over the keys as real ones are.
func (l *lab) openLimiter(ctx context.Context, database testdb.Database, exponent int) (asker, error) {
	prefix := fmt.Sprint("limit", exponent, "_")
	store, db, err := l.openStore(ctx, database, dblock.WithTablePrefix(prefix), dblock.WithReapInterval(0))
	if err != nil {
		return nil, err
	}
	limiter, err := ratelimit.Open(ctx, store)
	if err != nil {
		return nil, err
	}

	hash := "UNHEX(LEFT(SHA2(i, 256), 32))"
	switch database.Engine {
	case testdb.SQLite:
		hash = "randomblob(16)"
	case testdb.Postgres:
		hash = "decode(md5(i::text), 'hex')"
	default:
	}
	fill := fmt.Sprintf("INSERT INTO %srate_buckets (bucket, full_at) SELECT %s, 1 FROM %s ORDER BY 1", prefix, hash, testdb.Numbers(exponent))
	if _, err := db.ExecContext(ctx, fill); err != nil {
		return nil, err
	}

	return func(key string) error {
		result, err := limiter.Allow(ctx, key, ratelimit.Limit{Events: eventsPerSecond, Per: time.Second, Burst: eventsPerSecond})
		if err == nil && !result.Allowed {
			return errNotAllowed
		}
		return err
	}, nil
}

// heapPerNewKey asks for a new key each time, for one round.
func heapPerNewKey(ask asker) (float64, error) {
	var keys atomic.Int64
	before := liveHeapBytes()
	_, err := rateInOneRound(limiterCallers, func(int) error { return ask(fmt.Sprint("new ", keys.Add(1))) })
	return float64(liveHeapBytes()-before) / float64(keys.Load()), err
}
