package host

import (
	"context"

	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/storage"
)

// CommandLine is what cmd/dblock needs from a store, beyond its public API and [Host]. Opt-in packages do not use it.
type CommandLine[Lock, Option any] interface {
	// Upgrade is [Host.Migrate] for the store's own tables.
	Upgrade(ctx context.Context) error
	// Scheduler returns a scheduler that calls fn for each attempt at the job. The caller must give it its cron spec.
	Scheduler(job string, fn func(context.Context, Lock, storage.Run) error, opts ...Option) (*jobs.Scheduler, error)
}
