package main

import (
	"context"
	"errors"
	"net/http"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/undo"
)

const inventorySchema = `CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units INTEGER);
	INSERT OR IGNORE INTO stock VALUES ('tea', 100)`

// openInventory serves the reservation of an item. If the order is rolled back, package undo puts the item back.
func openInventory(ctx context.Context, store *dblock.Store, mux *http.ServeMux) ([]worker, error) {
	log, err := undo.Open(ctx, store)
	if err != nil {
		return nil, err
	}
	handler, err := sagahttp.Handler(ctx, store, "reserve", undo.Participant(log, reserve), sagahttp.Secrets(secret))
	if err != nil {
		return nil, err
	}
	mux.Handle("/reserve", handler)
	return nil, nil
}

func reserve(ctx context.Context, tx *undo.Tx, item string) (struct{}, error) {
	rows, err := tx.Add(ctx, "stock", "units", -1, undo.SQL("item = ? AND units > 0", item))
	if err == nil && rows == 0 {
		err = saga.Refuse(errors.New("out of stock"))
	}
	return struct{}{}, err
}
