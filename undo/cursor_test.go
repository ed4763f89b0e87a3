package undo_test

import (
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/undo"
)

func TestRecordsArePagedWithConflictsFirst(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		inspector, err := undo.Inspect(env.Ctx, env.Store())
		env.NoError(err)
		const conflict, open = 1, 2
		for id, standing := range map[string]int{"a": open, "b": open, "c": open, "x": conflict, "y": conflict, "z": conflict} {
			env.Exec(`INSERT INTO dblock_undo_records (record, part, saga, claim, depth, standing, saga_id, step, images, created)
				VALUES (?, 0, ?, ?, 0, ?, ?, ?, ?, 1)`, []byte(id), []byte{}, []byte{}, standing, []byte{}, []byte{}, []byte{})
		}

		records, _ := harness.AllPages(env, func(cursor dblock.ListOption) ([]undo.Record, error) { return inspector.List(env.Ctx, 2, cursor) })
		order := ""
		for _, record := range records {
			order += record.ID
		}
		env.Equal("xyzabc", order)
	})
}
