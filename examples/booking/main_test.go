package main

import (
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/dblocktest"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

func TestBooking(t *testing.T) {
	var out harness.LogBuffer
	require.NoError(t, run(t.Context(), &out))
	require.Regexp(t, `(?s)Lisbon.*seat 1A is sold out.*done, with 620 to pay.*`+
		`Oslo.*cancelled (flight|hotel).*rolled back, with 0 to pay.*`+
		`Kyoto.*restarts.*done, with 425 to pay`, out.String())
	require.Equal(t, 1, strings.Count(out.String(), "booked flight JL 44"))
	require.Equal(t, 1, strings.Count(out.String(), "reminder: flight JL 44"))
}

// A unit test needs no server, and does not wait for the ten days.
func TestATripSleepsUntilTheDayBeforeItLeaves(t *testing.T) {
	ctx := t.Context()
	store := dblocktest.New(t)
	services := &agency{out: io.Discard, booked: map[string]string{}}
	trips, err := saga.Open(ctx, store, "trip", tripSteps(services))
	require.NoError(t, err)
	go func() { _ = trips.Work(ctx) }()

	wanted := newTrip("JL 44", "Gion", "7", "8")
	wanted.Departure = time.Now().AddDate(0, 0, 11)
	tx, err := dblocktest.DB(t, store).BeginTx(ctx, nil)
	require.NoError(t, err)
	require.NoError(t, trips.Start(ctx, tx, "kyoto", wanted))
	require.NoError(t, tx.Commit())

	dblocktest.Advance(t, store, 9*24*time.Hour)
	_, info, err := trips.Get(ctx, "kyoto")
	require.NoError(t, err)
	require.NotEqual(t, saga.Done, info.Standing)

	dblocktest.Advance(t, store, 2*24*time.Hour)
	state, err := trips.Wait(ctx, "kyoto")
	require.NoError(t, err)
	require.Equal(t, []string{"flight JL 44", "hotel Gion", "room 7", "room 8", "seat 23C"}, slices.Sorted(maps.Keys(state.Prices)))
}
