package queue

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
)

const testHolder = 7

// A schedulerRig plays the worker's loop, its pool and the database around a scheduler, with a clock that only it moves.
type schedulerRig struct {
	*scheduler
	now     time.Time
	running []*Job
	lastSeq int64
	// latency is how long each exchange takes.
	latency time.Duration
}

func newSchedulerRig(policy Policy, limits Limits) *schedulerRig {
	rig := &schedulerRig{
		scheduler: &scheduler{policy: policy, limits: limits, ttl: time.Minute, held: map[*Job]struct{}{}},
		now:       time.Unix(1e9, 0),
	}
	rig.beginSession(testHolder, rig.now)
	return rig
}

// look has the scheduler observe the rig, together with what seen already says.
func (r *schedulerRig) look(seen observation) step {
	seen.now = r.now
	seen.activeCalls = len(r.running)
	return r.observe(seen)
}

// answer replies to a request: every result is recorded, and so many rows are claimed.
func (r *schedulerRig) answer(req request, claimed int, scan scanSummary) {
	r.now = r.now.Add(r.latency)
	answer := reply{scan: scan}
	for _, result := range req.results {
		answer.recorded = append(answer.recorded, recorded{result: result})
	}
	for range claimed {
		r.lastSeq++
		job := &Job{}
		job.Seq = r.lastSeq
		job.Header = store.Header{}.ClaimedBy(testHolder)
		answer.jobs = append(answer.jobs, job)
	}
	r.running = append(r.running, answer.jobs...)
	r.exchanged(req, answer, r.now)
}

// claim goes through one exchange that claims so many rows.
func (r *schedulerRig) claim(claimed int, scan scanSummary) {
	r.answer(r.look(observation{}).request, claimed, scan)
}

// beginTrial goes through one exchange that claims a suspect.
func (r *schedulerRig) beginTrial(solo store.Solo) {
	job := &Job{}
	job.Header = store.Header{Crashes: 1}.ClaimedBy(testHolder)
	job.Solo = solo
	req := r.look(observation{}).request
	r.running = append(r.running, job)
	r.exchanged(req, reply{jobs: []*Job{job}}, r.now)
}

// endFirst ends the oldest job that is running.
func (r *schedulerRig) endFirst(how result) observation {
	how.job = r.running[0]
	how.started = true
	r.running = r.running[1:]
	return observation{poolStatus: poolStatus{finished: []result{how}}}
}

func TestWhatAWorkerDoesNext(t *testing.T) {
	notice := observation{news: news{notified: true}}
	tests := []struct {
		name string
		// before brings a worker of two calls into a state, and returns what it then observes.
		before     func(*schedulerRig) observation
		wantReason reason
		wantRows   int
		wantWait   time.Duration
	}{
		{
			name:       "a new worker claims as much as it has room for",
			before:     func(*schedulerRig) observation { return observation{} },
			wantReason: roomForRows, wantRows: 2,
		},
		{
			name: "a worker that has drained its queue waits",
			before: func(r *schedulerRig) observation {
				r.claim(1, scanSummary{})
				return observation{}
			},
			wantRows: 1, wantWait: forever,
		},
		{
			name: "a notice ends that wait",
			before: func(r *schedulerRig) observation {
				r.claim(1, scanSummary{})
				return notice
			},
			wantReason: roomForRows, wantRows: 1,
		},
		{
			name: "a full worker ignores a notice",
			before: func(r *schedulerRig) observation {
				r.claim(2, scanSummary{})
				return notice
			},
			wantWait: forever,
		},
		{
			name: "a full worker still recovers from another's crash",
			before: func(r *schedulerRig) observation {
				r.claim(2, scanSummary{})
				return observation{news: news{notified: true, goneHolders: []int64{3}}}
			},
			wantReason: holdersGone,
		},
		{
			name: "a full worker goes on parking a backlog",
			before: func(r *schedulerRig) observation {
				r.claim(2, scanSummary{moreDue: true, setAside: 5})
				return observation{}
			},
			wantReason: backlogToPark,
		},
		{
			name: "a quick call has rows prefetched",
			before: func(r *schedulerRig) observation {
				r.claim(2, scanSummary{})
				return r.endFirst(result{took: time.Millisecond})
			},
			wantReason: jobsEnded, wantRows: 3,
		},
		{
			name: "a slow call has none prefetched",
			before: func(r *schedulerRig) observation {
				r.claim(2, scanSummary{})
				return r.endFirst(result{took: time.Second})
			},
			wantReason: jobsEnded, wantRows: 1,
		},
		{
			name: "a result waits a moment for that of another call",
			before: func(r *schedulerRig) observation {
				r.latency = 3 * time.Millisecond
				r.claim(2, scanSummary{})
				return r.endFirst(result{took: time.Second})
			},
			wantRows: 1, wantWait: 3 * time.Millisecond,
		},
		{
			name: "the last call's result does not wait",
			before: func(r *schedulerRig) observation {
				r.latency = 3 * time.Millisecond
				r.claim(2, scanSummary{})
				r.look(r.endFirst(result{took: time.Second}))
				return r.endFirst(result{took: time.Second})
			},
			wantReason: jobsEnded, wantRows: 2,
		},
		{
			name: "a database that is slow for its calls has rows prefetched",
			before: func(r *schedulerRig) observation {
				r.latency = 30 * time.Millisecond
				r.claim(1, scanSummary{})
				return r.endFirst(result{took: 60 * time.Millisecond})
			},
			wantReason: jobsEnded, wantRows: 4,
		},
		{
			name: "prefetched rows are looked after",
			before: func(r *schedulerRig) observation {
				r.claim(2, scanSummary{})
				return observation{poolStatus: poolStatus{anyWaiting: true}}
			},
			wantWait: longestPrefetch / 4,
		},
		{
			name: "rows are claimed beside a trial",
			before: func(r *schedulerRig) observation {
				r.beginTrial(store.OnTrial)
				return notice
			},
			wantReason: roomForRows, wantRows: 1,
		},
		{
			name: "nothing is claimed beside a last trial",
			before: func(r *schedulerRig) observation {
				r.beginTrial(store.Alone)
				return notice
			},
			wantWait: trialPatience,
		},
		{
			name: "a suspect that waits is looked for again soon",
			before: func(r *schedulerRig) observation {
				r.claim(1, scanSummary{wait: suspectWaits})
				return observation{}
			},
			wantRows: 1, wantWait: recheckAfter,
		},
		{
			name: "a full worker resolves a lost reply",
			before: func(r *schedulerRig) observation {
				r.claim(2, scanSummary{})
				r.exchangeFailed(r.now)
				r.now = r.now.Add(time.Second)
				return observation{}
			},
			wantReason: recheckDue,
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			rig := newSchedulerRig(Policy{IsolateSuspects: true}, Limits{Workers: 2, CallSize: 1, Prefetch: 10})
			next := rig.look(test.before(rig))
			require.Equal(t, test.wantReason, next.reason)
			require.Equal(t, test.wantRows, next.request.limits.rows)
			require.Equal(t, test.wantWait, next.wait)
		})
	}
}

func TestAfterALostReplyTheWorkerNamesTheClaimsItKnows(t *testing.T) {
	rig := newSchedulerRig(Policy{}, Limits{Workers: 3, CallSize: 1})
	rig.claim(2, scanSummary{})
	require.Nil(t, rig.look(observation{}).request.knownClaims)

	rig.exchangeFailed(rig.now)
	req := rig.look(observation{}).request
	require.Equal(t, map[int64]int64{1: 1, 2: 1}, req.knownClaims)

	rig.answer(req, 0, scanSummary{})
	require.Nil(t, rig.look(observation{}).request.knownClaims)
}

func TestARelayRestsDuringAnOutage(t *testing.T) {
	policy := Policy{Endless: true, Retry: retry.Policy{Delays: []time.Duration{time.Hour}}}
	rig := newSchedulerRig(policy, Limits{Workers: 1, CallSize: 10})
	rig.claim(1, scanSummary{})

	next := rig.look(rig.endFirst(result{ending: failed, Outcome: Outcome{Err: errBoom}}))
	require.Zero(t, next.request.limits.rows)
	rig.answer(next.request, 0, scanSummary{})
	require.Equal(t, longestRest, rig.look(observation{}).wait)

	rig.endRest()
	require.Equal(t, roomForRows, rig.look(observation{}).reason)
}

// Whatever fails, the worker never holds more than its limits allow, never sleeps on a result, and records each result once.
func TestEveryResultIsRecordedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{Workers: rapid.IntRange(1, 4).Draw(t, "workers"), CallSize: 1, Prefetch: rapid.IntRange(0, 4).Draw(t, "prefetch")}
		rig := newSchedulerRig(Policy{}, limits)
		var unrecorded []*Job

		for range 40 {
			rig.now = rig.now.Add(time.Duration(rapid.IntRange(0, 30).Draw(t, "milliseconds")) * time.Millisecond)
			var seen observation
			if len(rig.running) > 0 && rapid.Bool().Draw(t, "a job ends") {
				unrecorded = append(unrecorded, rig.running[0])
				seen = rig.endFirst(result{})
			}
			seen.notified = rapid.Bool().Draw(t, "notified")

			next := rig.look(seen)
			switch {
			case next.reason == noReason:
				require.True(t, len(unrecorded) == 0 || next.wait <= recheckAfter)
			case rapid.Bool().Draw(t, "the exchange fails"):
				rig.exchangeFailed(rig.now)
			default:
				for _, result := range next.request.results {
					require.Contains(t, unrecorded, result.job)
					unrecorded = slices.DeleteFunc(unrecorded, func(job *Job) bool { return job == result.job })
				}
				require.Empty(t, unrecorded)
				rig.answer(next.request, rapid.IntRange(0, next.request.limits.rows).Draw(t, "claimed"), scanSummary{})
			}
			require.LessOrEqual(t, len(rig.running), limits.Workers+limits.Prefetch)
			require.Len(t, rig.held, len(rig.running)+len(unrecorded))
		}
	})
}
