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
	server  http.Server
}

// Start starts one whose file is in dir, on address, with its tables made by schema.
func Start(ctx context.Context, dir, name, address, schema string) (_ *Service, err error) {
	s := &Service{ServeMux: http.NewServeMux()}
	if s.DB, err = connect.Open(ctx, "sqlite:"+filepath.Join(dir, name+".db")); err != nil {
		return nil, err
	}
	if _, err = s.DB.ExecContext(ctx, schema); err != nil {
		return nil, err
	}
	if s.Store, err = dblock.New(ctx, s.DB); err != nil {
		return nil, err
	}
	if s.Barrier, err = barrier.Open(ctx, s.Store); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	s.URL, s.server.Handler, s.server.ReadHeaderTimeout = "http://"+listener.Addr().String(), s, 5*time.Second
	go func() { _ = s.server.Serve(listener) }() // it ends with Stop
	return s, nil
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
	// Key is the step's, for the barrier.
	Key    string
	Order  string
	Item   string
	Amount int
}

// ErrNo is a participant's definite refusal.
var ErrNo = errors.New("refused")

// A Gate is one of a barrier's methods.
type Gate func(context.Context, dblock.Tx, string) (bool, error)

// Work is what a request does, in the participant's transaction.
type Work func(context.Context, *sql.Tx, Request) error

// Guard serves a Do or a Try, whose work is done in one transaction with the gate, and only if that says so.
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

// Settle serves an Undo, a Confirm or an event. Those cannot be refused, so after any error nothing is committed, and the sender tries again.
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
		err := json.NewDecoder(r.Body).Decode(&request)
		if err == nil {
			err = handle(r.Context(), request)
		}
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
	if n, err := result.RowsAffected(); n > 0 || err != nil {
		return err
	}
	return fmt.Errorf("%w: %s", ErrNo, reason)
}

// Post sends a request. A 409 is a refusal, and any other failure an unknown outcome.
func Post(ctx context.Context, url string, request Request) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(reply.Body, 200)) // it only explains the status
	switch err = fmt.Errorf("%s", bytes.TrimSpace(text)); reply.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusConflict:
		return saga.Refuse(err)
	}
	return err
}
