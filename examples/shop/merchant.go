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

	"github.com/dblock/dblock/examples/internal/service"
)

// merchantKey signs the merchant's webhooks. A real key is random, and each merchant has its own.
const merchantKey = "the example's only secret"

// merchantSecret is that key in the form of Standard Webhooks.
var merchantSecret = "whsec_" + base64.StdEncoding.EncodeToString([]byte(merchantKey))

// startMerchant starts the receiver of the shop's webhooks. It prints each notice once, however often that comes.
func startMerchant(ctx context.Context, dir string, out io.Writer) (*service.Service, error) {
	s, err := service.Start(ctx, dir, "merchant", anyPort, service.NoTables)
	if err != nil {
		return nil, err
	}

	s.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil || !hasValidSignature(r.Header, body) {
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

// hasValidSignature checks a notice. A real receiver would use a library for Standard Webhooks, which also checks the notice's age.
func hasValidSignature(header http.Header, body []byte) bool {
	mac := hmac.New(sha256.New, []byte(merchantKey))
	fmt.Fprintf(mac, "%s.%s.%s", header.Get("webhook-id"), header.Get("webhook-timestamp"), body)
	want := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	return hmac.Equal([]byte(want), []byte(header.Get("webhook-signature")))
}
