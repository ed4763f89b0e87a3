package store

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyADueRowOrAnOrphanCanBeClaimed(t *testing.T) {
	ready := Header{Due: 10}
	require.False(t, ready.Claimable(9, false))
	require.True(t, ready.Claimable(10, false))

	running := ready.ClaimedBy(1)
	require.False(t, running.Claimable(10, false))
	require.True(t, running.Claimable(10, true))

	require.False(t, running.Parked().Claimable(10, true))
	require.False(t, running.Finished().Claimable(10, true))
}

func TestEveryClaimIsNewAndATakeoverCountsACrash(t *testing.T) {
	first := Header{}.ClaimedBy(1)
	require.Equal(t, Header{Claim: Claim{State: Running, Holder: 1, Claims: 1}}, first)

	again := first.ReadyAt(0).ClaimedBy(1)
	require.NotEqual(t, first.Claim, again.Claim)
	require.Zero(t, again.Crashes)

	takenOver := first.ClaimedBy(2)
	require.Equal(t, Header{Claim: Claim{State: Running, Holder: 2, Claims: 2}, Crashes: 1}, takenOver)
	require.Zero(t, takenOver.Survived().Crashes)
}

func TestWakingOnlyBringsARowForward(t *testing.T) {
	running := Header{Due: 1}.ClaimedBy(1)
	require.Equal(t, running.ReadyAt(5), running.Parked().Woken(5))
	require.Equal(t, running.ReadyAt(5), running.ReadyAt(9).Woken(5))
	for _, unchanged := range []Header{running, running.ReadyAt(2), running.Finished()} {
		require.Equal(t, unchanged, unchanged.Woken(5))
	}
}
