package sqldb

import (
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATransactionsPoolIsFoundThroughWrappers(t *testing.T) {
	db := openSQLite(t, "")
	tx, err := db.pool.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()

	type embedsTx struct{ *sql.Tx }
	type embedsExecer struct{ Execer }
	pool := originOfPool(db.pool)
	assert.Equal(t, pool, originOf(tx))
	assert.Equal(t, pool, originOf(embedsTx{tx}))
	assert.Equal(t, pool, originOf(&embedsExecer{embedsTx{tx}}))

	// With two embedded fields there is no telling which one runs the statements.
	assert.Nil(t, originOf(struct {
		*sql.Tx
		embedsExecer
	}{tx, embedsExecer{tx}}))
}
