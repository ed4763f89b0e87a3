//go:build linux

package main_test

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestTheUINeedsItsTokenAndALocalHost(t *testing.T) {
	host := onSQLite(t)
	host.succeeds("migrate")
	ui := host.start("ui", "--read-only")
	address, err := url.Parse(strings.TrimSpace(ui.readLine()))
	host.NoError(err)
	host.Equal("127.0.0.1", address.Hostname())

	statusOf := func(method, hostHeader, path string) int {
		request, err := http.NewRequestWithContext(t.Context(), method, "http://"+address.Host+path, nil)
		host.NoError(err)
		request.Host = hostHeader
		response, err := http.DefaultClient.Do(request)
		host.NoError(err)
		host.NoError(response.Body.Close())
		return response.StatusCode
	}
	host.Equal(http.StatusOK, statusOf(http.MethodGet, address.Host, address.Path))
	host.Equal(http.StatusOK, statusOf(http.MethodGet, "localhost:9000", address.Path+"app.css"))
	host.Equal(http.StatusForbidden, statusOf(http.MethodGet, "rebound.example", address.Path))
	host.Equal(http.StatusForbidden, statusOf(http.MethodGet, address.Host, "/"))
	host.Equal(http.StatusForbidden, statusOf(http.MethodGet, address.Host, "/wrong/locks"))
	host.Equal(http.StatusForbidden, statusOf(http.MethodPost, address.Host, address.Path+"pause-job?name=x"))

	host.NoError(ui.Process.Signal(syscall.SIGTERM))
	host.Zero(ui.wait().code)
}

func TestTheUIIsGivenTheDatabasesOfXA(t *testing.T) {
	host := onSQLite(t)
	host.succeeds("migrate", "xa")
	ui := host.withEnv("DBLOCK_XA=own=" + host.database.URL).start("ui")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.TrimSpace(ui.readLine())+"transactions", nil)
	host.NoError(err)
	response, err := http.DefaultClient.Do(request)
	host.NoError(err)
	page, err := io.ReadAll(response.Body)
	host.NoError(errors.Join(err, response.Body.Close()))
	host.Contains(string(page), "None. A branch")
	host.NoError(ui.Process.Signal(syscall.SIGTERM))
	host.Zero(ui.wait().code)

	closedPort, err := testdb.FreeAddress()
	host.NoError(err)
	down := host.run("ui", "ledger=postgres://app:secret@"+closedPort+"/ledger")
	host.Equal(69, down.code)
	host.Contains(down.stderr, "database 1")
	host.NotContains(down.stderr, "secret")
}
