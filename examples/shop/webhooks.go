package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/dblock/dblock/webhook"
)

// always returns a lookup that leads every endpoint to one URL.
func always(url string) func(context.Context, string) (webhook.Endpoint, error) {
	return func(context.Context, string) (webhook.Endpoint, error) {
		return webhook.Endpoint{URL: url, Secrets: []string{secret}}, nil
	}
}

// receiver returns a handler that calls fn for each notice that is signed.
// A real one would use a library for Standard Webhooks, which also checks the notice's age.
func receiver(fn func(ctx context.Context, id string, body []byte) error) http.HandlerFunc {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_")) // the constant is valid
	return func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get("webhook-id")
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		mac := hmac.New(sha256.New, key)
		fmt.Fprintf(mac, "%s.%s.%s", id, r.Header.Get("webhook-timestamp"), body)
		want := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))

		if err != nil || !hmac.Equal([]byte(want), []byte(r.Header.Get("webhook-signature"))) {
			http.Error(w, "bad signature", http.StatusUnauthorized)
		} else if err := fn(r.Context(), id, body); err != nil {
			http.Error(w, "try again later", http.StatusInternalServerError)
		}
	}
}
