package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dashboard"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
)

// dashboardPages are those whose tables can grow large.
var dashboardPages = []string{
	"overview", "locks", "job?name=job", "messages", "group?topic=t&group=g", "group?topic=t&group=g&view=dead",
	"webhooks", "endpoint?name=e&view=dead", "sagas", "saga?name=s&id=first",
}

// measureDashboard compares each page on a million rows with the same page on a thousand, and a busy store with and without viewers.
func measureDashboard(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "slowest page, ms", "highest ×", "that page", "locks' rate with ten viewers, ×"}
	return l.rowPerDatabase(ctx, header, func(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
		small, err := l.openFilledDashboard(ctx, database, thousandExponent)
		if err != nil {
			return nil, err
		}
		large, err := l.openFilledDashboard(ctx, database, millionExponent)
		if err != nil {
			return nil, err
		}

		var slowest time.Duration
		var worst []time.Duration
		var worstPage string
		for _, page := range dashboardPages {
			times, err := medianTimes(15, func() error { return small.get(ctx, page) }, func() error { return large.get(ctx, page) })
			if err != nil {
				return nil, err
			}
			slowest = max(slowest, times[1])
			if worst == nil || float64(times[1])/float64(times[0]) > float64(worst[1])/float64(worst[0]) {
				worst = times
				worstPage, _, _ = strings.Cut(page, "?")
			}
		}
		share, err := large.rateBesideViewers(ctx)
		return []string{millis(slowest), ratio(worst[1], worst[0]), worstPage, ratio(share, 1)}, err
	})
}

type filledDashboard struct {
	store   *dblock.Store
	handler http.Handler
}

func (d filledDashboard) get(ctx context.Context, page string) error {
	response := httptest.NewRecorder()
	d.handler.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/"+page, nil))
	if response.Code != http.StatusOK {
		return fmt.Errorf("%s: %d: %s", page, response.Code, response.Body)
	}
	return nil
}

// rateBesideViewers has one viewer on each page, who refreshes as often as a browser does. It returns the median share of the rate that is left.
func (d filledDashboard) rateBesideViewers(ctx context.Context) (float64, error) {
	const refreshEvery = 3 * time.Second
	pair := func(caller int) error {
		return d.store.Do(ctx, nameOfWorker(caller), func(context.Context, *dblock.Lock) error { return nil })
	}

	var shares []float64
	for range *rounds {
		alone, err := rateInOneRound(100, pair)
		if err != nil {
			return 0, err
		}

		watching, stop := context.WithCancel(ctx)
		failures := make([]error, len(dashboardPages))
		var viewers sync.WaitGroup
		for i, page := range dashboardPages {
			viewers.Go(func() {
				for wait := refreshEvery * time.Duration(i) / time.Duration(len(dashboardPages)); async.Sleep(watching, wait); wait = refreshEvery {
					failures[i] = errors.Join(failures[i], d.get(ctx, page))
				}
			})
		}
		watched, err := rateInOneRound(100, pair)
		stop()
		viewers.Wait()
		if err := errors.Join(append(failures, err)...); err != nil {
			return 0, err
		}
		shares = append(shares, watched/alone)
	}
	return median(shares), nil
}

// openFilledDashboard makes 10^exponent each of locks, runs, messages, notices and waiting sagas. Half of the messages and notices are dead.
func (l *lab) openFilledDashboard(ctx context.Context, database testdb.Database, exponent int) (filledDashboard, error) {
	prefix := fmt.Sprintf("d%d_", exponent)
	store, db, err := l.openStore(ctx, database, dblock.WithTablePrefix(prefix), dblock.WithReapInterval(0))
	if err != nil {
		return filledDashboard{}, err
	}
	if err := addFirstRows(ctx, store); err != nil {
		return filledDashboard{}, err
	}

	engine := database.Engine
	names := strings.NewReplacer("{p}", prefix, "{numbers}", testdb.Numbers(exponent), "{i}", engine.Bytes("i + 1000000"), "{e}", engine.Bytes("'e'"))
	for _, statement := range []string{
		engine.InsertRuns(prefix, "job", exponent),
		`INSERT INTO {p}locks (space, name, slot, counter, fence, since, expires, token, state, ttl, weight, capacity, owner, note)
			SELECT 0, {i}, 0, 1, 1, 1, 7000000000000000, {e}, 1, 1, 1, 1, {e}, {e} FROM {numbers}`,
		`INSERT INTO {p}outbox_deliveries (queue, state, due, size, created, id, headers, payload)
			SELECT g.id, 3 * (i % 2), (1 - i % 2) * i, 1, 1, {i}, {e}, {e} FROM {numbers}, {p}outbox_groups g WHERE length(g.name) > 0`,
		`INSERT INTO {p}webhooks (queue, state, due, size, created, work_key, id, payload)
			SELECT 0, 3 * (i % 2), (1 - i % 2) * i, 1, 1, {e}, {i}, {e} FROM {numbers}`,
		`INSERT INTO {p}sagas (queue, state, due, size, created, ref, name, id, nonce, first_hash, version, mail, aborted, obstacle, blocked, expires, standing, progress, payload)
			SELECT queue, 2, due, size, created, {i}, name, {i}, nonce, first_hash, version, mail, aborted, obstacle, blocked, expires, 2, progress, payload
			FROM {numbers}, {p}sagas`,
		engine.Analyze(prefix+"locks", prefix+"runs", prefix+"outbox_deliveries", prefix+"webhooks", prefix+"sagas"),
	} {
		if _, err := db.ExecContext(ctx, names.Replace(statement)); err != nil {
			return filledDashboard{}, err
		}
	}

	handler, err := dashboard.Handler(ctx, store, func(*http.Request) dashboard.Access {
		return dashboard.Access{Read: true, Payloads: true, Write: true}
	})
	return filledDashboard{store: store, handler: handler}, err
}

// addFirstRows makes the tables, the consumer group, and the saga that the others are copies of.
func addFirstRows(ctx context.Context, store *dblock.Store) error {
	box, boxErr := outbox.Open(ctx, store)
	_, senderErr := webhook.Open(ctx, store)
	wait := saga.Step[int]{Name: "wait", Await: true, Do: func(context.Context, *saga.Call[int]) error { return nil }}
	sagas, sagaErr := saga.Open(ctx, store, "s", []saga.Step[int]{wait})
	if err := errors.Join(boxErr, senderErr, sagaErr); err != nil {
		return err
	}
	return errors.Join(box.Subscribe(ctx, "t", "g"), store.Transact(ctx, func(tx *sql.Tx) error { return sagas.Start(ctx, tx, "first", 0) }))
}
