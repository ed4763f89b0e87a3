package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"

	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

// measureParticipants sends a participant a Do that updates one row, and then its Confirm.
func measureParticipants(ctx context.Context, l *lab) (table, error) {
	header := []string{"server", "alone, steps/s", "÷ bare", "16 at once", "÷ bare"}
	return l.rowPerDatabase(ctx, header, func(ctx context.Context, l *lab, database testdb.Database) ([]string, error) {
		u, err := l.openUndoLab(ctx, database)
		if err != nil {
			return nil, err
		}
		signed, err := l.openParticipant(ctx, u)
		if err != nil {
			return nil, err
		}
		bare, err := l.openBareParticipant(ctx, u)
		if err != nil {
			return nil, err
		}

		var row []string
		for _, callers := range []int{1, undoCallers} {
			rates, err := medianRates(callers, signed, bare)
			if err != nil {
				return nil, err
			}
			row = append(row, rounded(rates[0]), ratio(rates[0], rates[1]))
		}
		return row, nil
	})
}

func (u undoLab) increment(ctx context.Context, tx *sql.Tx, counter int) (int, error) {
	_, err := tx.ExecContext(ctx, u.engine.Rebind(`UPDATE counters SET n = n + 1 WHERE id = ?`), counter)
	return counter, err
}

func (l *lab) serve(handler http.Handler) string {
	server := httptest.NewServer(handler)
	l.onClose(server.Close)
	return server.URL
}

func (l *lab) openParticipant(ctx context.Context, u undoLab) (operation, error) {
	secret := sagahttp.Secrets("whsec_dGhlIGJlbmNobWFyaydzIHNlY3JldA==")
	handler, err := sagahttp.Handler(ctx, u.store, "count", sagahttp.Participant[int, int]{Do: u.increment}, secret)
	if err != nil {
		return nil, err
	}
	step := sagahttp.Step("count", l.serve(handler), func(call *saga.Call[int]) int { return *call.State }, func(*int, int) {}, secret)
	return func(caller int) error {
		call := &saga.Call[int]{ID: "bench", Saga: "bench", Key: rand.Text(), State: &caller}
		return errors.Join(step.Do(ctx, call), step.Confirm(ctx, call))
	}, nil
}

type bareRequest struct {
	Key     string
	Counter int
	Confirm bool
}

// openBareParticipant is the least that a handler with a barrier must do. It has no signature, keeps no input or output, and cannot refuse.
func (l *lab) openBareParticipant(ctx context.Context, u undoLab) (operation, error) {
	gate, err := barrier.Open(ctx, u.store)
	if err != nil {
		return nil, err
	}
	serve := func(request bareRequest, tx *sql.Tx) error {
		if request.Confirm {
			_, err := gate.Confirm(ctx, tx, request.Key)
			return err
		}
		first, err := gate.Try(ctx, tx, request.Key)
		if first {
			_, err = u.increment(ctx, tx, request.Counter)
		}
		return err
	}
	url := l.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request bareRequest
		err := json.NewDecoder(r.Body).Decode(&request)
		if err := errors.Join(err, inTransaction(ctx, u.db, func(tx *sql.Tx) error { return serve(request, tx) })); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))

	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: undoCallers}}
	return func(caller int) error {
		request := bareRequest{Key: rand.Text(), Counter: caller}
		confirm := bareRequest{Key: request.Key, Confirm: true}
		return errors.Join(postBare(ctx, client, url, request), postBare(ctx, client, url, confirm))
	}, nil
}

func postBare(ctx context.Context, client *http.Client, url string, message bareRequest) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return errors.New("the bare handler answered " + response.Status)
	}
	return nil
}
