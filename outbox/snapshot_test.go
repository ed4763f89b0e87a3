package outbox_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func TestLoadAnOldSnapshotDoesNotSlowDelivery(t *testing.T) {
	for _, keys := range []int{0, 100} {
		t.Run(fmt.Sprint(keys, " keys"), func(t *testing.T) {
			harness.LoadOn(t, func(env *harness.Env) {
				env.RequireFlatUnderSnapshot(func(store *dblock.Store) func(int) {
					box := open(env, store)
					got := receiveIDs(env, box, "g")
					return func(count int) {
						env.NoError(box.PublishNow(env.Ctx, messages(numbered(count, keys)...)...))
						harness.AwaitN(env, got, count)
					}
				})
			}, testdb.Postgres)
		})
	}
}

// Every floor has had reason to rise past the late message by the time that it commits.
func TestALateCommitIsNeitherLostNorOvertakenBelowAFloor(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		fullPolls := harness.SlowFullPolls(tap, 20*time.Millisecond)
		box := open(env, store)
		got := receiveIDs(env, box, "g")
		env.Until("floors are in use", func() bool { return fullPolls.Load() >= 2 })

		late := env.Begin()
		env.NoError(box.Publish(env.Ctx, late, messages("k/1", "alone")...))
		for range 6 {
			env.NoError(box.PublishNow(env.Ctx, messages(numbered(600, 0)...)...))
			harness.AwaitN(env, got, 600)
			time.Sleep(100 * time.Millisecond) // so that the late messages are older than any margin
		}
		env.NoError(late.Commit())
		publish(env, box, "k/2")

		arrived := harness.AwaitN(env, got, 3)
		env.ElementsMatch([]string{"k/1", "alone", "k/2"}, arrived)
		env.Less(slices.Index(arrived, "k/1"), slices.Index(arrived, "k/2"))
	})
}

func TestACrashIsNoticedWhileFloorsAreInUse(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		store, tap := env.TappedStore()
		fullPolls := harness.SlowFullPolls(tap, 10*time.Millisecond)
		box := open(env, store)
		got := receiveIDs(env, box, "g")
		env.Until("floors are in use", func() bool { return fullPolls.Load() >= 2 })
		publish(env, box, "new")
		env.Equal("new", harness.Await(env, got))

		env.Exec(`INSERT INTO dblock_outbox_deliveries (queue, state, holder, claims, attempts, due, size, created, id, headers, payload)
			SELECT id, 1, 12345, 1, 1, 1, 0, 1, name, ` + env.Engine.Bytes("'{}'") + `, name FROM dblock_outbox_groups WHERE length(name) > 0`)
		env.Equal("g", harness.Await(env, got))
	})
}
