package admin_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/admin"
)

func TestADatabaseInMemoryIsRecognized(t *testing.T) {
	require.True(t, admin.InMemory("sqlite::memory:"))
	require.False(t, admin.InMemory("sqlite:locks.db"))
	require.False(t, admin.InMemory("postgres://127.0.0.1/memory"))
}

func TestExistingOnlyCreatesNoFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "locks.db")
	_, err := connect.Open(t.Context(), admin.ExistingOnly("sqlite:"+path))
	require.Error(t, err)
	require.NoFileExists(t, path)

	const server = "postgres://127.0.0.1/app"
	require.Equal(t, server, admin.ExistingOnly(server))
}
