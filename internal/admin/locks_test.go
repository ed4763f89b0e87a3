package admin_test

import (
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestClaimsHaveAStateAndAMode(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		view := openAdmin(env)
		for name, opts := range map[string][]dblock.LockOption{
			"app:a": nil,
			"app:b": {dblock.Shared()},
			"app:c": {dblock.Limit(5), dblock.Weight(2)},
			"other": nil,
		} {
			_, err := store.Acquire(env.Ctx, name, opts...)
			env.NoError(err)
		}
		granted := env.Go(func() error {
			_, err := store.Acquire(env.Ctx, "app:a")
			return err
		})

		var claims []admin.Claim
		env.Until("the waiter is listed", func() bool {
			var err error
			claims, err = view.Claims(env.Ctx, "app:")
			env.NoError(err)
			return len(claims) == 4
		})
		var listed []string
		for _, claim := range claims {
			listed = append(listed, claim.Name+" "+claim.State()+" "+claim.Mode())
		}
		env.Equal([]string{"app:a held exclusive", "app:a waiting exclusive", "app:b held shared", "app:c held 2 of 5"}, listed)

		env.ErrorIs(view.ForceRelease(env.Ctx, "app:a", 1), dblock.ErrNotFound)
		env.NoError(view.ForceRelease(env.Ctx, "app:a", claims[0].Fence))
		env.NoError(harness.Await(env, granted))
	})
}
