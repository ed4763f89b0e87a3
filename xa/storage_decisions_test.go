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
		host, err := optin.Lend(ctx, store, migrations.XA)
		require.NoError(t, err)
		ds := newDecisions(host.DB())
		now, err := ds.db.Now(ctx)
		require.NoError(t, err)

		_, err = ds.abort(ctx, "forestalled")
		require.NoError(t, err)
		soon := now.Add(lateness)
		known, err := ds.insert(ctx, []decision{{id: "on time", until: soon}, {id: "forestalled", until: soon}, {id: "late", until: now.Add(-time.Second)}})
		require.NoError(t, err)
		require.Equal(t, []bool{false, false, false}, known)
		for tx, want := range map[id]bool{"on time": true, "forestalled": false, "late": false} {
			commits, err := ds.abort(ctx, tx)
			require.NoError(t, err)
			require.Equal(t, want, commits, tx)
		}
	})
}
