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
	dir, ended := t.TempDir(), make(chan error, 1)
	printed, out := io.Pipe()
	go func() {
		ended <- run(ctx, dir, anyPort, out)
		_ = out.Close()
	}()
	lines := bufio.NewScanner(printed)
	require.True(t, lines.Scan())
	url := regexp.MustCompile(`http\S+`).FindString(lines.Text())
	lines.Scan()

	place := func(password, key, body string) string {
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
		require.NoError(t, err)
		r.Header.Set("Idempotency-Key", key)
		r.SetBasicAuth("ada", password)
		reply, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		defer reply.Body.Close()
		id, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusAccepted, reply.StatusCode, string(id))
		return strings.TrimSpace(string(id))
	}
	for body, end := range map[string]string{
		`{"item": "tea", "amount": 5}`: "paid", `{"item": "tea", "amount": 500}`: "cancelled", `{"item": "coffee", "amount": 5}`: "cancelled",
	} {
		key := fmt.Sprintf("%x", body)
		id := place("old", key, body)
		require.Equal(t, id, place("new", key, body), "a retry with fresh credentials is the same customer's")
		var heard, want []string
		for _, status := range []string{"placed", "accepted", end} {
			require.True(t, lines.Scan())
			heard, want = append(heard, lines.Text()), append(want, fmt.Sprintf(`The merchant hears: {"order": %q, "status": %q}`, id, status))
		}
		require.ElementsMatch(t, want, heard)
	}
	stop()
	require.NoError(t, <-ended)

	for file, query := range map[string]string{"inventory": `SELECT units = 99 FROM stock`, "payments": `SELECT SUM(amount) = 5 FROM charges`} {
		db, err := connect.Open(t.Context(), dir+"/"+file+".db")
		require.NoError(t, err)
		var right bool
		require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&right))
		require.True(t, right, query)
		require.NoError(t, db.Close())
	}
}
