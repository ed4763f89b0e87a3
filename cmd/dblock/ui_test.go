//go:build linux

package main_test

import (
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"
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
