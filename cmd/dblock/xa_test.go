//go:build linux

package main_test

import (
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestListingBranchesWritesNothing(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		h := newHost(t, e)
		h.Equal(0, h.run("migrate").code)
		h.Equal(0, h.run("migrate", "xa").code)
		h.Equal(result{0, "[]\n", ""}, h.run("xa", "--json", "own="+h.d.URL))

		// A coordinator, which would recover in the background, begins by storing its store's name.
		var rows int
		h.NoError(h.d.Open(t).QueryRowContext(t.Context(), `SELECT COUNT(*) FROM dblock_xa_store`).Scan(&rows))
		h.Zero(rows)
	})
}
