package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/barrier"
)

// merchant receives the shop's webhooks. It prints each notice once, however often that comes.
type merchant struct{ out io.Writer }

func (m merchant) open(ctx context.Context, store *dblock.Store, mux *http.ServeMux) ([]worker, error) {
	seen, err := barrier.Open(ctx, store)
	if err != nil {
		return nil, err
	}

	mux.Handle("POST /", receiver(func(ctx context.Context, id string, body []byte) error {
		var first bool
		err := store.Transact(ctx, func(tx *sql.Tx) (err error) {
			first, err = seen.First(ctx, tx, "shop", id)
			return err
		})
		if err == nil && first {
			fmt.Fprintf(m.out, "The merchant hears: %s\n", body)
		}
		return err
	}))
	return nil, nil
}
