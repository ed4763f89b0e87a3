package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dblocktest"
)

func TestOrdersArePaidOrCancelledAndTheServiceStops(t *testing.T) {
	url := "sqlite:" + filepath.Join(t.TempDir(), "orders.db")
	db, err := connect.Open(t.Context(), url)
	require.NoError(t, err)
	defer db.Close()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, url, listener) }()

	paid := postOrder(t, listener, "1", `{"amount": 5}`)
	require.Equal(t, paid, postOrder(t, listener, "1", `{"amount": 5}`))
	declined := postOrder(t, listener, "2", `{"amount": 500}`)

	for id, want := range map[string]string{paid: "accepted,paid", declined: "accepted,cancelled"} {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			var history string
			row := db.QueryRowContext(ctx, `SELECT group_concat(status ORDER BY rowid) FROM history WHERE order_id = ?`, id)
			require.NoError(t, row.Scan(&history))
			require.Equal(t, want, history)
		}, time.Minute, 10*time.Millisecond)
	}

	stop()
	require.NoError(t, <-ended)
}

// postOrder places an order under an idempotency key, and returns the order's id.
func postOrder(t *testing.T, listener net.Listener, key, body string) string {
	url := "http://" + listener.Addr().String() + "/orders"
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	require.NoError(t, err)
	request.SetBasicAuth("ada", "secret")
	request.Header.Set("Idempotency-Key", key)

	client := &http.Client{Timeout: time.Minute}
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusAccepted, response.StatusCode)

	id, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return strings.TrimSpace(string(id))
}

func TestTheReportIsWrittenOnce(t *testing.T) {
	store := dblocktest.New(t)
	db := dblocktest.DB(t, store)
	s, err := newService(t.Context(), db, store)
	require.NoError(t, err)

	for range 2 { // as two replicas would
		_, err := store.Once(t.Context(), "report", "tonight", s.writeReport)
		require.NoError(t, err)
	}

	var reports int
	require.NoError(t, db.QueryRowContext(t.Context(), `SELECT COUNT(*) FROM reports`).Scan(&reports))
	require.Equal(t, 1, reports)
}
