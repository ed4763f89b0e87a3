package admin_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/xa"
)

func TestLookingAtBranchesStartsNoCoordinator(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Store()
		env.NoError(migrations.XA.Apply(env.Ctx, env.DB, env.Engine.Dialect(), "dblock_"))
		view := openAdmin(env)

		branches, err := view.Branches(env.Ctx, map[string]*sql.DB{"own": view.Pool()})
		env.NoError(err)
		count, err := admin.CountBranches(env.Ctx, branches)
		env.NoError(err)
		env.Zero(count)

		// A coordinator, which would recover in the background, begins by storing its store's name.
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_xa_store`))
	})
}

// partlyReadable lists two branches, and has a participant that cannot be read.
type partlyReadable struct{}

func (partlyReadable) InDoubt(context.Context) ([]xa.Doubt, error) {
	return []xa.Doubt{{Age: time.Hour}, {Age: time.Second}}, errBroken
}

func TestAParticipantThatIsDownHidesNoOtherBranch(t *testing.T) {
	count, err := admin.CountBranches(t.Context(), partlyReadable{})
	require.ErrorIs(t, err, errBroken)
	require.Equal(t, admin.BranchCount{InDoubt: 2, OldestAge: time.Hour}, count)
}
