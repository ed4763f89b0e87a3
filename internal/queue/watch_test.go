package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPollsSlowDownAfterASignOfWork(t *testing.T) {
	start := time.Unix(1e9, 0)
	var schedule pollSchedule
	require.True(t, schedule.expect(BusyPoll, start))
	require.False(t, schedule.expect(idlePoll, start), "a weaker sign does not put the read off")
	require.False(t, schedule.isDue(start))

	var now time.Time
	polls := 0
	for !schedule.next.IsZero() {
		now = schedule.next
		require.True(t, schedule.isDue(now))
		schedule.advance(now)
		polls++
	}
	require.InDelta(t, 2.0, now.Sub(start).Seconds(), 0.3, "the idle polls take over after about two seconds")
	require.Less(t, polls, 40)
}
