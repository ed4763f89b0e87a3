package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// ruleFor returns the rule of a worker whose store has no trial.
func ruleFor(retries, callSize int) suspectRule {
	return suspectRule{
		policy:   Policy{Retry: retry.Policy{Delays: make([]time.Duration, retries)}, IsolateSuspects: true},
		callSize: callSize,
		reserve:  func() bool { return true },
		ttl:      time.Minute,
	}
}

// rowsAfterCrashes returns a row for each number, all of whose attempts so far have been crashes.
func rowsAfterCrashes(crashes ...int64) []store.Row {
	rows := rowsOf(make([]string, len(crashes))...)
	for i := range rows {
		rows[i].Crashes = crashes[i]
		rows[i].Attempts = crashes[i]
	}
	return rows
}

func TestWhichSuspectsAreClaimed(t *testing.T) {
	behindATrial := ruleFor(9, 1)
	behindATrial.trialUnderWay = true
	afterTwoSeconds := ruleFor(0, 1)
	afterTwoSeconds.waited = 2 * time.Second
	afterTheTTL := ruleFor(0, 1)
	afterTheTTL.waited = afterTheTTL.ttl + time.Second

	tests := []struct {
		name    string
		rule    suspectRule
		idle    bool
		crashes []int64

		claimed, onTrial, alone sqldb.IDs
		wait                    suspectWait
	}{
		{name: "one goes beside fresh rows", rule: ruleFor(9, 1), crashes: []int64{1, 1, 0},
			claimed: sqldb.IDs{1, 3}, onTrial: sqldb.IDs{1}},
		{name: "none goes during a trial", rule: behindATrial, crashes: []int64{1, 0},
			claimed: sqldb.IDs{2}},
		{name: "one crash halves a call", rule: ruleFor(0, 4), crashes: []int64{1, 2, 1, 1},
			claimed: sqldb.IDs{1, 3}, onTrial: sqldb.IDs{1, 3}},
		{name: "a second halves it again", rule: ruleFor(9, 4), crashes: []int64{2, 2},
			claimed: sqldb.IDs{1}, onTrial: sqldb.IDs{1}},
		{name: "a last trial has the worker to itself", rule: ruleFor(1, 1), idle: true, crashes: []int64{1, 0},
			claimed: sqldb.IDs{1}, alone: sqldb.IDs{1}},
		{name: "a last trial waits for the worker", rule: ruleFor(1, 1), idle: true, crashes: []int64{0, 1, 0},
			claimed: sqldb.IDs{1}, wait: suspectWaits},
		{name: "but not for long", rule: afterTwoSeconds, crashes: []int64{1, 0},
			claimed: sqldb.IDs{1, 2}, wait: suspectOverdue},
		{name: "it waits longer after more crashes", rule: afterTwoSeconds, crashes: []int64{3, 0},
			claimed: sqldb.IDs{}, wait: suspectWaits},
		{name: "and one TTL at most", rule: afterTheTTL, crashes: []int64{30},
			claimed: sqldb.IDs{1}, wait: suspectOverdue},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			p := makePlan(rowsAfterCrashes(test.crashes...), nil, fetchLimits{rows: 10, idle: test.idle, suspects: test.rule})
			require.Equal(t, test.claimed, store.Seqs(p.claim))
			require.Equal(t, test.onTrial, p.claimedAs(store.OnTrial))
			require.Equal(t, test.alone, p.claimedAs(store.Alone))
			require.Equal(t, test.wait, p.wait)
		})
	}
}

func TestAWorkerKnowsHowLongASuspectHasWaited(t *testing.T) {
	rig := newSchedulerRig(Policy{IsolateSuspects: true}, Limits{Workers: 2, CallSize: 1})
	rig.claim(1, scanSummary{wait: suspectWaits})
	rig.now = rig.now.Add(time.Second)
	require.Equal(t, time.Second, rig.look(observation{}).request.limits.suspects.waited)

	rig.claim(0, scanSummary{})
	require.Zero(t, rig.look(observation{}).request.limits.suspects.waited)
}

func TestATrialThatHangsLetsTheNextOneBegin(t *testing.T) {
	rig := newSchedulerRig(Policy{IsolateSuspects: true}, Limits{Workers: 2, CallSize: 1})
	rig.beginTrial(store.OnTrial)
	require.True(t, rig.look(observation{}).request.limits.suspects.trialUnderWay)

	rig.now = rig.now.Add(trialPatience)
	next := rig.look(observation{})
	require.Equal(t, roomForRows, next.reason)
	require.False(t, next.request.limits.suspects.trialUnderWay)
}

func TestNothingRunsBesideALastTrialUntilItsRowSaysSo(t *testing.T) {
	rig := newSchedulerRig(Policy{IsolateSuspects: true}, Limits{Workers: 2, CallSize: 1})
	rig.beginTrial(store.Alone)
	rig.now = rig.now.Add(trialPatience)

	for _, relaxed := range []bool{false, true} {
		next := rig.look(observation{})
		require.Equal(t, recheckDue, next.reason)
		require.Same(t, rig.running[0], next.request.overdueTrial)
		require.Zero(t, next.request.limits.rows)
		rig.exchanged(next.request, reply{trialRelaxed: relaxed}, rig.now)
		rig.now = rig.now.Add(2 * recheckAfter)
	}
	require.Equal(t, 1, rig.look(observation{}).request.limits.rows)
}
