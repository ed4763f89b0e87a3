package admin_test

import (
	"context"
	"slices"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/testing/harness"
)

// scheduleBriefly stores a schedule with a tick every second, and leaves no scheduler running.
func scheduleBriefly(env *harness.Env, store *dblock.Store, view *admin.Admin, job string) {
	scheduler := func(ctx context.Context) error {
		return store.Schedule(ctx, job, "* * * * * *", func(context.Context, *dblock.Attempt) error { return nil })
	}
	workUntil(env, scheduler, "the job is scheduled", func() bool {
		jobs, err := view.Jobs(env.Ctx, job)
		return err == nil && jobs[0].Spec != ""
	})
}

func TestJobsAreSelectedByName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		view := openAdmin(env)
		scheduleBriefly(env, store, view, "backup")
		scheduleBriefly(env, store, view, "report")

		jobs, err := view.Jobs(env.Ctx)
		env.NoError(err)
		env.Len(jobs, 2)

		env.NoError(view.PauseJob(env.Ctx, "report"))
		jobs, err = view.Jobs(env.Ctx, "report")
		env.NoError(err)
		env.Len(jobs, 1)
		env.True(jobs[0].Paused)

		env.NoError(view.ResumeJob(env.Ctx, "report"))
		jobs, err = view.Jobs(env.Ctx, "report")
		env.NoError(err)
		env.False(jobs[0].Paused)

		_, err = view.Jobs(env.Ctx, "backup", "typo")
		env.Equal(admin.UnknownJobError{Name: "typo"}, err)
		env.ErrorIs(err, dblock.ErrNotFound)
	})
}

func TestSkippedTicksAreListedOnlyIfAsked(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		view := openAdmin(env)
		scheduleBriefly(env, store, view, "backup")
		env.NoError(view.PauseJob(env.Ctx, "backup"))

		listsSkipped := func(query admin.RunQuery) bool {
			runs, err := view.Runs(env.Ctx, query)
			env.NoError(err)
			return slices.ContainsFunc(runs, func(run admin.Run) bool { return run.State == dblock.RunSkipped })
		}
		env.Until("a tick has been skipped", func() bool {
			return listsSkipped(admin.RunQuery{Job: "backup", Limit: 10, WithSkipped: true})
		})
		env.False(listsSkipped(admin.RunQuery{Job: "backup", Limit: 10}))
	})
}

func TestARunIsRetriedAndForgotten(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		view := openAdmin(env)
		query := admin.RunQuery{Job: "import", Limit: 10}
		onlyRun := func() admin.Run {
			runs, err := view.Runs(env.Ctx, query)
			env.NoError(err)
			env.Len(runs, 1)
			return runs[0]
		}

		_, err := store.Once(env.Ctx, "import", "1", func(context.Context, *dblock.Attempt) error {
			_, finished := onlyRun().Took()
			env.False(finished)
			return errBroken
		})
		env.ErrorIs(err, dblock.ErrRunFailed)
		_, finished := onlyRun().Took()
		env.True(finished)

		env.NoError(view.RetryRun(env.Ctx, "import", "1"))
		env.Equal(dblock.RunRetrying, onlyRun().State)

		env.NoError(view.ForgetRun(env.Ctx, "import", "1"))
		_, err = view.Runs(env.Ctx, query)
		env.ErrorIs(err, dblock.ErrNotFound)
	})
}
