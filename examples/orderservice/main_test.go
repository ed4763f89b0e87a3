//go:build unix

package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/dblocktest"
)

// TestMain lets a test start this very binary as the service.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_SERVICE") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestOrdersArePaidOrCancelledAndTheServiceStops(t *testing.T) {
	ctx := t.Context()
	url := "sqlite:" + filepath.Join(t.TempDir(), "orders.db")
	db, err := connect.Open(ctx, url)
	require.NoError(t, err)
	defer db.Close()

	process := exec.CommandContext(ctx, os.Args[0])
	process.Env = append(os.Environ(), "BE_THE_SERVICE=1", "DBLOCK_URL="+url, "ADDRESS=127.0.0.1:0")
	process.Stderr = t.Output()
	printed, err := process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start())
	var address string
	_, err = fmt.Fscanf(printed, "listening on %s\n", &address)
	require.NoError(t, err)

	paid := postOrder(t, address, "1", `{"amount": 5}`)
	require.Equal(t, paid, postOrder(t, address, "1", `{"amount": 5}`))
	declined := postOrder(t, address, "2", `{"amount": 500}`)

	for id, want := range map[string]string{paid: "accepted,paid", declined: "accepted,cancelled"} {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			var history string
			row := db.QueryRowContext(ctx, `SELECT group_concat(status ORDER BY rowid) FROM history WHERE order_id = ?`, id)
			require.NoError(t, row.Scan(&history))
			require.Equal(t, want, history)
		}, time.Minute, 10*time.Millisecond)
	}

	require.NoError(t, process.Process.Signal(syscall.SIGTERM))
	require.NoError(t, process.Wait())
	var held int
	require.NoError(t, db.QueryRowContext(ctx, `SELECT COUNT(*) FROM dblock_locks WHERE state <> 0`).Scan(&held))
	require.Zero(t, held, "the workers have released their leases")
}

// postOrder places an order under an idempotency key, and returns the order's id.
func postOrder(t *testing.T, address, key, body string) string {
	url := "http://" + address + "/orders"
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
