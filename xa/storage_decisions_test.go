package xa

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
)

func TestTheFirstDecisionStandsAndALateOneIsRefused(t *testing.T) {
	testdb.Each(t, func(t *testing.T, e testdb.Engine) {
		ctx := t.Context()
		store, err := dblock.New(ctx, e.New(t).Open(t))
		require.NoError(t, err)
		defer store.Close()
		host, err := optin.Open(ctx, store, migrations.XA)
		require.NoError(t, err)
		decisions := newDecisionStore(host.DB())
		now, err := host.DB().Now(ctx)
		require.NoError(t, err)

		_, err = decisions.abortUnlessDecided(ctx, "already aborted")
		require.NoError(t, err)

		knownToBeStored, err := decisions.insertCommits(ctx, []commitProposal{
			{tx: "on time", deadline: now.Add(maxDecisionDelay)},
			{tx: "already aborted", deadline: now.Add(maxDecisionDelay)},
			{tx: "late", deadline: now.Add(-time.Second)},
		})
		require.NoError(t, err)
		require.Equal(t, []bool{false, false, false}, knownToBeStored, "a count does not say which proposals were refused")

		wantDecisions := map[txID]Decision{
			"on time":         Commit,
			"already aborted": Abort,
			"late":            Abort,
		}
		for tx, want := range wantDecisions {
			decision, err := decisions.abortUnlessDecided(ctx, tx)
			require.NoError(t, err)
			require.Equal(t, want, decision, tx)
		}
	})
}
