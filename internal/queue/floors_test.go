package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/sqldb"
)

var now = time.Unix(1e9, 0)

func TestFloorsAreNeededOnlyAfterTwoSlowPolls(t *testing.T) {
	var schedule fullPollSchedule
	require.False(t, schedule.polled(time.Second, now))
	require.True(t, schedule.polled(10*time.Millisecond, now))
	require.Equal(t, now.Add(500*time.Millisecond), schedule.next)

	schedule.polled(time.Second, now)
	schedule.polled(time.Second, now)
	require.Equal(t, now.Add(longestFullPollGap), schedule.next)
	require.False(t, schedule.polled(time.Millisecond, now))
}

func TestAFloorWaitsForLateCommitsOnlyForAMoment(t *testing.T) {
	due := rowsOf("", "")
	due[0].Due = 5e6
	due[1].Due = 6e6
	require.Equal(t, due[0].Position(), front{}.afterScan(due, true, now).floor(now), "behind a backlog")

	drained := front{}.afterScan(due, false, now)
	require.Equal(t, due[0].Due.Add(-lateCommitMargin), drained.floor(now).Due)
	later := now.Add(lateCommitMargin)
	require.Equal(t, due[0].Position(), drained.floor(later), "the rows may not have been claimed")

	empty := drained.afterScan(nil, false, later)
	require.Equal(t, due[1].Position(), empty.floor(later))
	require.Equal(t, due[0].Position(), empty.including(due[:1]).floor(later))
}

func backlogAt(due sqldb.Time) front {
	return front{first: store.Position{Due: due}}
}

func TestAScanDoesNotUndoWhatAFullPollHasFoundMeanwhile(t *testing.T) {
	var all floors
	all.use(true)
	all.of(1).learn(backlogAt(100), nil, now)

	scan := all.of(1)
	all.of(1).learn(backlogAt(50), nil, now)
	scan.learn(backlogAt(200), nil, now)
	require.Equal(t, backlogAt(50), all.of(1).front)

	all.of(1).learn(backlogAt(200), nil, now)
	require.Equal(t, backlogAt(200), all.of(1).front)
}

func TestAKeyWithARowBelowItsFloorHasNone(t *testing.T) {
	var all floors
	all.use(true)
	all.of(1).learn(front{}, map[string]store.Head{"a": {Seq: 1}, "b": {Seq: 3}}, now)

	rows := rowsOf("a", "b", "b", "c", "")
	require.Equal(t, map[string]int64{"a": 1, "b": 0, "c": 0}, exactFloors(all.of(1), rows))
	require.Zero(t, all.of(2).ofKey("a"), "another queue has floors of its own")

	all.use(false)
	require.Zero(t, all.of(1).ofKey("a"))
}
