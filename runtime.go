package dblock

import (
	"context"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/jobs"
	"github.com/dblock/dblock/internal/loop"
	"github.com/dblock/dblock/internal/migrate"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
	"github.com/dblock/dblock/internal/tracing"
)

type (
	hostRuntime = host.Runtime[*Lock, LockOption, Claim, Event]
	// hostHandle is embedded in a Store, so that host.Of can take one.
	hostHandle = host.Handle[hostRuntime]
)

// A storeRuntime is the inside of a store, as other packages of this module
// see it. This file implements host.Host, which documents each method.
type storeRuntime struct{ store *Store }

func (r storeRuntime) DB() *sqldb.DB { return r.store.db }

func (r storeRuntime) Migrate(ctx context.Context, set migrate.Set) error {
	if err := r.store.checkOpen(); err != nil {
		return err
	}
	return r.store.migrate(ctx, set)
}

func (r storeRuntime) CheckTables(ctx context.Context, set migrate.Set) error {
	if err := r.store.checkOpen(); err != nil {
		return err
	}
	return r.store.checkTables(ctx, set)
}

func (r storeRuntime) AddSweep(sweep sqldb.Sweep) { r.store.reaper.Add(sweep) }

func (r storeRuntime) Namespace(name string) host.Locks[*Lock, LockOption, Claim] {
	return namespace{store: r.store, space: storage.SpaceOf(name)}
}

func (r storeRuntime) StoredResponse(ctx context.Context, key string) ([]byte, error) {
	row, err := r.store.runs.Read(ctx, storage.RunKey{Job: idempotencyName(key)})
	if err != nil || jobs.Forgotten(row) {
		return nil, err
	}
	return row.Result, nil
}

func (r storeRuntime) Attach(name string, build func() any) any {
	// The map has functions rather than values, so that of two callers that race, only one builds.
	buildOnce, _ := r.store.attached.LoadOrStore(name, sync.OnceValue(build))
	return buildOnce.(func() any)()
}

func (r storeRuntime) Owner() string { return r.store.owner }

func (r storeRuntime) TTL() time.Duration { return r.store.ttl }

func (r storeRuntime) Pacer() loop.Pacer { return r.store.pacer() }

func (r storeRuntime) Stopping() context.Context { return r.store.stopping }

func (r storeRuntime) Err() error { return r.store.checkOpen() }

func (r storeRuntime) BeginUserWork() (leave func(), err error) {
	// The store starts to stop under this mutex, so the work is either refused or waited for.
	r.store.mu.Lock()
	defer r.store.mu.Unlock()
	if err := context.Cause(r.store.stopping); err != nil {
		return nil, err
	}
	r.store.userWork.Add()
	return r.store.userWork.Done, nil
}

func (r storeRuntime) BeginOwnWork() (done func()) {
	r.store.ownWork.Add()
	return sync.OnceFunc(r.store.ownWork.Done)
}

func (r storeRuntime) Warn(message string, args ...any) { r.store.events.warn(message, args...) }

func (r storeRuntime) Emit(event Event) { r.store.events.emit(event) }

func (r storeRuntime) Tracer() tracing.Tracer { return r.store.tracer }
