package examples_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/examples/internal/service"
)

// startService starts a service whose tables are made by schema. The service stops with the test.
func startService(t *testing.T, schema string) *service.Service {
	started, err := service.Start(t.Context(), t.TempDir(), "service", "127.0.0.1:0", schema)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, started.Stop()) })
	return started
}

// queryValue runs a query that returns one value, on a service's database.
func queryValue(t *testing.T, s *service.Service, query string) string {
	var value string
	require.NoError(t, s.DB.QueryRowContext(t.Context(), query).Scan(&value))
	return value
}
