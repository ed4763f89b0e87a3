package sqldb

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASweepByKeyResumesAfterTheLastRow(t *testing.T) {
	previous := sweptPage{rows: []sweepRow{{values: []any{int64(1), int64(2), int64(99)}}}}
	for engine, want := range map[Engine]pageQuery{
		Postgres: {where: "(a, b) > (?, ?)", args: []any{int64(1), int64(2)}, orderBy: "a, b"},
		MySQL:    {where: "(a > ? OR a = ? AND b > ?)", args: []any{int64(1), int64(1), int64(2)}, orderBy: "a, b"},
	} {
		nextPage := offlineDB(t, engine).pagerByKey([]string{"a", "b"})
		assert.Equal(t, "true", nextPage(sweptPage{}).where)
		assert.Equal(t, want, nextPage(previous))
	}
}

func TestASweepByExpiryMovesOnOnlyWhenItIsStuck(t *testing.T) {
	nextPage := pagerByExpiry("expires", 100)
	rows := []sweepRow{{expiry: 5}, {expiry: 7}}
	assert.Equal(t, []any{int64(7), int64(100)}, nextPage(sweptPage{rows: rows, deleted: 1}).args)
	assert.Equal(t, []any{int64(8), int64(100)}, nextPage(sweptPage{rows: rows, deleted: 0}).args)
}
