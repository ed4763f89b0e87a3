package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/dblock/dblock/examples/internal/service"
	"github.com/dblock/dblock/outbox"
)

const anyPort = "127.0.0.1:0"

func startInventory(ctx context.Context, dir string) (*service.Service, error) {
	s, err := service.Start(ctx, dir, "inventory", anyPort, `CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, units INTEGER);
		INSERT OR IGNORE INTO stock VALUES ('tea', 100)`)
	if err != nil {
		return nil, err
	}
	s.Guard("/reserve", s.Barrier.Do, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		return service.Update(ctx, tx, "out of stock", `UPDATE stock SET units = units - 1 WHERE item = ? AND units > 0`, r.Item)
	})
	s.Settle("/release", s.Barrier.Cancel, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		return service.Update(ctx, tx, "no such item", `UPDATE stock SET units = units + 1 WHERE item = ?`, r.Item)
	})
	return s, nil
}

// startPayments takes a charge at once, and confirms it to the shop a little later, through an outbox of its own.
func startPayments(ctx context.Context, dir, shop string) (*service.Service, error) {
	s, err := service.Start(ctx, dir, "payments", anyPort, `CREATE TABLE IF NOT EXISTS charges (id TEXT, amount INTEGER)`)
	if err != nil {
		return nil, err
	}
	box, err := outbox.Open(ctx, s.Store)
	if err != nil {
		return nil, err
	}
	s.Guard("/charge", s.Barrier.Do, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		if err := service.Update(ctx, tx, "the card was declined", `INSERT INTO charges SELECT ?1, ?2 WHERE ?2 <= 100`, r.Order, r.Amount); err != nil {
			return err
		}
		return box.Publish(ctx, tx, outbox.Message{Topic: "cleared", Key: r.Order, Delay: 300 * time.Millisecond})
	})
	s.Settle("/refund", s.Barrier.Cancel, func(ctx context.Context, tx *sql.Tx, r service.Request) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO charges VALUES (?, ?)`, r.Order, -r.Amount)
		return err
	})
	go func() {
		_ = box.Consume(ctx, "cleared", "shop", func(ctx context.Context, d *outbox.Delivery) error { // it ends with ctx
			return service.Post(ctx, shop+"/paid", service.Request{Order: d.Key})
		})
	}()
	return s, nil
}

// A real secret is random, and each merchant has its own.
const merchantKey = "the example's only secret"

var merchantSecret = "whsec_" + base64.StdEncoding.EncodeToString([]byte(merchantKey))

// startMerchant prints each notice once. A real receiver would check it with a library for Standard Webhooks, which also looks at its age.
func startMerchant(ctx context.Context, dir string, out io.Writer) (*service.Service, error) {
	s, err := service.Start(ctx, dir, "merchant", anyPort, `SELECT 1`)
	if err != nil {
		return nil, err
	}
	s.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		mac := hmac.New(sha256.New, []byte(merchantKey))
		fmt.Fprintf(mac, "%s.%s.%s", r.Header.Get("webhook-id"), r.Header.Get("webhook-timestamp"), body)
		if signature := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)); err != nil || !hmac.Equal([]byte(signature), []byte(r.Header.Get("webhook-signature"))) {
			http.Error(w, "bad signature", http.StatusUnauthorized)
			return
		}
		err = s.Transact(r.Context(), func(tx *sql.Tx) error {
			first, err := s.Barrier.First(r.Context(), tx, "shop", r.Header.Get("webhook-id"))
			if first {
				fmt.Fprintf(out, "The merchant hears: %s\n", body)
			}
			return err
		})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	})
	return s, nil
}
