package queue

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

// drawDueRows returns rows of up to three keys. A key's head is either the first of its rows here, or a row elsewhere.
func drawDueRows(t *rapid.T) (due []store.Row, heads map[string]store.Head) {
	heads = map[string]store.Head{}
	for i := range rapid.IntRange(0, 12).Draw(t, "rows") {
		row := store.Row{
			Seq:  int64(i + 1),
			Key:  rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "key"),
			Size: rapid.Int64Range(0, 9).Draw(t, "size"),
		}
		row.Crashes = rapid.SampledFrom([]int64{0, 0, 0, 1}).Draw(t, "crashes")
		if row.Key != "" && heads[row.Key].Seq == 0 {
			heads[row.Key] = store.Head{Seq: rapid.SampledFrom([]int64{row.Seq, -1}).Draw(t, "head")}
			row.State = rapid.SampledFrom([]store.State{store.Ready, store.Parked}).Draw(t, "state")
		}
		due = append(due, row)
	}
	return due, heads
}

func TestAPlanClaimsOnlyHeadsAndLeavesNoneParked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		due, heads := drawDueRows(t)
		idle := rapid.Bool().Draw(t, "idle")
		room := rapid.IntRange(0, 6).Draw(t, "room")
		suspects := ruleFor(rapid.IntRange(0, 3).Draw(t, "retries"), 1)
		p := makePlan(due, heads, fetchLimits{rows: room, bytes: 20, idle: idle, suspects: suspects})

		require.LessOrEqual(t, len(p.claim), room)
		var size int64
		for _, row := range p.claim {
			size += row.Size
			require.True(t, row.Key == "" || heads[row.Key].Seq == row.Seq)
			runsAlone := idle && len(p.claim) == 1 && row.Solo == store.Alone
			require.True(t, row.Crashes == 0 || runsAlone || row.Solo == store.OnTrial)
		}
		require.LessOrEqual(t, len(p.claimedAs(store.OnTrial)), 1)
		require.LessOrEqual(t, size, int64(20))

		for _, row := range due {
			if row.Key == "" || heads[row.Key].Seq != row.Seq {
				continue
			}
			require.NotContains(t, p.park, row)
			leavesParking := slices.Contains(p.unpark, row) || slices.Contains(store.Seqs(p.claim), row.Seq)
			require.True(t, row.State != store.Parked || leavesParking)
		}
	})
}

// rowsOf returns a ready row for each key, numbered from 1.
func rowsOf(keys ...string) []store.Row {
	rows := make([]store.Row, len(keys))
	for i, key := range keys {
		rows[i] = store.Row{Seq: int64(i + 1), Key: key}
	}
	return rows
}

func TestAKeyWithoutOrderGetsOnlyItsShare(t *testing.T) {
	limits := fetchLimits{rows: 10, perKey: 2, heldPerKey: map[string]int{"a": 1}}
	p := makePlan(rowsOf("a", "a", "b", "b", "b"), nil, limits)
	require.Equal(t, sqldb.IDs{1, 3, 4}, store.Seqs(p.claim))
	require.Equal(t, sqldb.IDs{2, 5}, store.Seqs(p.park))
}

func TestALargeRowIsNotPassedOver(t *testing.T) {
	due := rowsOf("", "")
	due[0].Size = 100
	require.Empty(t, makePlan(due, nil, fetchLimits{rows: 2, bytes: 10}).claim)

	idle := makePlan(due, nil, fetchLimits{rows: 2, bytes: 10, idle: true})
	require.Equal(t, sqldb.IDs{1}, store.Seqs(idle.claim))
}

func TestAKeyThatHangsKeepsOneRowReady(t *testing.T) {
	var hanging hangingKeys
	hanging.add("slow")
	share := hanging.share(Limits{Workers: 2}, time.Minute)
	share.charge(store.Row{Key: "slow"}) // which uses up the share of two workers

	p := makePlan(rowsOf("slow", "slow", "quick"), nil, fetchLimits{rows: 10, perKey: 5, hanging: share})
	require.Equal(t, sqldb.IDs{1}, store.Seqs(p.postpone))
	require.Equal(t, sqldb.IDs{2}, store.Seqs(p.park))
	require.Equal(t, sqldb.IDs{3}, store.Seqs(p.claim))
}
