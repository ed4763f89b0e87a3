package dblock

import (
	"context"

	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/storage"
)

func (l storeRuntime) StoredResponse(ctx context.Context, key string) ([]byte, error) {
	book := jobs.RunStore{Runs: l.s.tables.Runs}
	row, err := book.Read(ctx, storage.RunKey{Job: storage.Name{Space: storage.Idempotency, Text: key}})
	if err != nil || jobs.Forgotten(row) {
		return nil, err
	}
	return row.Result, nil
}
