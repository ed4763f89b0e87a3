package examples_test

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dblocktest"
)

// newDatabase returns a store on a database of its own, whose tables are made by schema.
func newDatabase(t *testing.T, schema string) (*dblock.Store, *sql.DB) {
	store := dblocktest.New(t)
	db := dblocktest.DB(t, store)
	_, err := db.ExecContext(t.Context(), schema)
	require.NoError(t, err)
	return store, db
}

// queryValue runs a query that returns one value.
func queryValue(t *testing.T, db *sql.DB, query string) string {
	var value string
	require.NoError(t, db.QueryRowContext(t.Context(), query).Scan(&value))
	return value
}
