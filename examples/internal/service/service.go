// Package service is what the examples' services have in common: a database of their own, and HTTP on loopback.
package service

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/saga"
)

// A Service has a SQLite file and an HTTP server.
type Service struct {
	*http.ServeMux
	URL     string
	DB      *sql.DB
	Store   *dblock.Store
	Barrier *barrier.Barrier
	server  *http.Server
}

// NoTables is the schema of a service that has no tables of its own.
const NoTables = `SELECT 1`

// Start starts a service that listens on address. Its database is the file name.db in dir, and schema makes its tables.
func Start(ctx context.Context, dir, name, address, schema string) (*Service, error) {
	db, err := connect.Open(ctx, "sqlite:"+filepath.Join(dir, name+".db"))
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return nil, err
	}
	store, err := dblock.New(ctx, db)
	if err != nil {
		return nil, err
	}
	requests, err := barrier.Open(ctx, store)
	if err != nil {
		return nil, err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = server.Serve(listener) }() // Stop ends it.

	return &Service{
		ServeMux: mux,
		URL:      "http://" + listener.Addr().String(),
		DB:       db,
		Store:    store,
		Barrier:  requests,
		server:   server,
	}, nil
}

// Stop lets the work that is under way finish.
func (s *Service) Stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(s.Store.Shutdown(ctx), s.server.Close(), s.DB.Close())
}

// Transact commits what fn writes, unless it fails.
func (s *Service) Transact(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := s.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// A Request is what one service asks of another.
type Request struct {
	// Key is the same in every copy of a request, which is how the barrier recognizes a repeat.
	Key    string
	Order  string
	Item   string
	Amount int
}

// ErrNo is a participant's definite refusal.
var ErrNo = errors.New("refused")

// A Gate is one of a barrier's methods. It reports whether the work for a key is still to be done.
type Gate func(context.Context, dblock.Tx, string) (bool, error)

// Work is what a request does, in the participant's transaction.
type Work func(context.Context, *sql.Tx, Request) error

// Guard serves a Do or a Try. It calls the gate, and then the work if the gate allows that, in one transaction.
//
// If the work refuses, its writes are taken back, and the key is committed as cancelled. The saga
// does not undo a step that was refused, so a late copy of the request must be refused too.
func (s *Service) Guard(path string, gate Gate, work Work) {
	s.serve(path, func(ctx context.Context, request Request) error {
		var refusal error
		err := s.Transact(ctx, func(tx *sql.Tx) error {
			if first, err := gate(ctx, tx, request.Key); !first {
				return err
			}
			if _, err := tx.ExecContext(ctx, `SAVEPOINT work`); err != nil {
				return err
			}
			err := work(ctx, tx, request)
			if !errors.Is(err, ErrNo) {
				return err
			}
			refusal = err
			if _, err := tx.ExecContext(ctx, `ROLLBACK TO SAVEPOINT work`); err != nil {
				return err
			}
			_, err = s.Barrier.Cancel(ctx, tx, request.Key)
			return err
		})
		if errors.Is(err, barrier.ErrCancelled) {
			return fmt.Errorf("%w: %w", ErrNo, err)
		}
		return cmp.Or(err, refusal)
	})
}

// Settle serves an Undo, a Confirm or an event.
// Those cannot be refused, so after any error nothing is committed, and the sender tries again.
func (s *Service) Settle(path string, gate Gate, work Work) {
	s.serve(path, func(ctx context.Context, request Request) error {
		return s.Transact(ctx, func(tx *sql.Tx) error {
			if first, err := gate(ctx, tx, request.Key); !first {
				return err
			}
			return work(ctx, tx, request)
		})
	})
}

// serve answers ErrNo with 409, and any other error with 500.
func (s *Service) serve(path string, handle func(context.Context, Request) error) {
	s.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}

		err := handle(r.Context(), request)
		if errors.Is(err, ErrNo) {
			http.Error(w, err.Error(), http.StatusConflict)
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
}

// Update runs a statement, and refuses for the given reason if that changes no row.
func Update(ctx context.Context, tx *sql.Tx, reason, statement string, args ...any) error {
	result, err := tx.ExecContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	changed, err := result.RowsAffected()
	if err != nil {
		return err
	}
	if changed == 0 {
		return fmt.Errorf("%w: %s", ErrNo, reason)
	}
	return nil
}

// Post sends a request. A 409 is a refusal, and any other failure an unknown outcome.
func Post(ctx context.Context, url string, request Request) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(post)
	if err != nil {
		return err
	}
	defer reply.Body.Close()

	text, _ := io.ReadAll(io.LimitReader(reply.Body, 200)) // The text only explains the status.
	failure := errors.New(string(bytes.TrimSpace(text)))
	switch reply.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusConflict:
		return saga.Refuse(failure)
	default:
		return failure
	}
}
