package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestQuickstart(t *testing.T) {
	t.Setenv("DBLOCK_URL", "")
	require.NoError(t, run(t.Context()))
}

func TestQuickstartOnPostgres(t *testing.T) {
	defer testdb.StopShared()
	t.Setenv("DBLOCK_URL", testdb.Postgres.New(t).URL)
	require.NoError(t, run(t.Context()))
}
