package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/connect"
)

func TestOrdersAreFinishedOrUndone(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	dir := t.TempDir()
	printed, out := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, dir, anyPort, out)
		_ = out.Close()
	}()

	lines := bufio.NewScanner(printed)
	nextLine := func() string {
		require.True(t, lines.Scan())
		return lines.Text()
	}
	url := regexp.MustCompile(`http\S+`).FindString(nextLine())
	nextLine() // The second line only gives hints.

	for body, lastStatus := range map[string]string{
		`{"item": "tea", "amount": 5}`:    "paid",
		`{"item": "tea", "amount": 500}`:  "cancelled",
		`{"item": "coffee", "amount": 5}`: "cancelled",
	} {
		id := placeOrder(t, url, "old password", body)
		require.Equal(t, id, placeOrder(t, url, "new password", body), "a retry with fresh credentials is the same customer's")

		var heard, want []string
		for _, status := range []string{"placed", "accepted", lastStatus} {
			heard = append(heard, nextLine())
			want = append(want, fmt.Sprintf(`The merchant hears: {"order":%q,"status":%q}`, id, status))
		}
		require.ElementsMatch(t, want, heard)
	}
	stop()
	require.NoError(t, <-ended)

	// Only the order that was paid has left any trace in the other services.
	require.Equal(t, 99, queryNumber(t, dir+"/inventory.db", `SELECT units FROM stock`))
	require.Equal(t, 5, queryNumber(t, dir+"/payments.db", `SELECT SUM(amount) FROM charges`))
}

// placeOrder posts an order as the customer Ada, and returns its id. Orders with the same body have the same idempotency key.
func placeOrder(t *testing.T, url, password, body string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Idempotency-Key", fmt.Sprintf("%x", body))
	request.SetBasicAuth("ada", password)

	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	id, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusAccepted, reply.StatusCode, string(id))
	return strings.TrimSpace(string(id))
}

// queryNumber runs a query that returns one integer, on a SQLite file.
func queryNumber(t *testing.T, file, query string) int {
	db, err := connect.Open(t.Context(), file)
	require.NoError(t, err)
	var number int
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&number))
	require.NoError(t, db.Close())
	return number
}
