package dblock_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestRunsAndHistoryArePagedThroughTies(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		for i := range 12 {
			_, err := env.A.Once(env.Ctx, "job", fmt.Sprintf("%02d", i), succeed)
			env.NoError(err)
		}
		env.Exec(`UPDATE dblock_runs SET started = ? WHERE run < ?`, time.Now().Add(-time.Hour).UnixMicro(), []byte("09"))

		for _, list := range []func(dblock.ListOption) ([]dblock.Run, error){
			func(cursor dblock.ListOption) ([]dblock.Run, error) { return env.B.Runs(env.Ctx, "job", 5, cursor) },
			func(cursor dblock.ListOption) ([]dblock.Run, error) { return env.B.History(env.Ctx, "job", 5, cursor) },
		} {
			runs, pages := harness.AllPages(env, list)
			env.Equal(3, pages)
			env.Len(runs, 12)
			for i, run := range runs {
				env.Equal(fmt.Sprintf("%02d", 11-i), run.Run)
			}
		}

		var cursor string
		_, err := env.B.Runs(env.Ctx, "job", 1, dblock.Cursor(&cursor))
		env.NoError(err)
		_, err = env.B.Jobs(env.Ctx, dblock.Cursor(&cursor))
		env.ErrorIs(err, dblock.ErrInvalid, "the cursor is another list's")
		_, err = env.B.Jobs(env.Ctx, dblock.Cursor(nil))
		env.ErrorIs(err, dblock.ErrInvalid)
	})
}

func TestLocksAndJobsArePagedByName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		env.MustAcquire(env.A, "other")
		env.NoError(harness.Concurrently(120, func(i int) error {
			_, err := env.A.Acquire(env.Ctx, fmt.Sprintf("n/%03d", i), dblock.Shared())
			return err
		}))
		env.MustAcquire(env.B, "n/099", dblock.Shared())
		claims, pages := harness.AllPages(env, func(cursor dblock.ListOption) ([]dblock.Claim, error) { return env.B.List(env.Ctx, "n/", cursor) })
		env.Equal(2, pages)
		env.Equal(env.Claims("n/"), claims)

		env.Exec(`INSERT INTO dblock_jobs (name, horizon) SELECT name, 1 FROM dblock_locks WHERE slot = 0`)
		jobs, pages := harness.AllPages(env, func(cursor dblock.ListOption) ([]dblock.Job, error) { return env.B.Jobs(env.Ctx, cursor) })
		env.Equal(2, pages)
		env.Len(jobs, 121)
		env.Equal("n/100", jobs[100].Name)
	})
}
