package jobs

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

func drawRequest(t *rapid.T) RunRequest {
	request := RunRequest{Key: storage.RunKey{Job: storage.Name{Text: "job"}}, Owner: "me"}
	switch rapid.SampledFrom([]string{"once", "tick", "key"}).Draw(t, "kind") {
	case "tick":
		request.Scheduled = sqldb.Time(1)
	case "key":
		request.Key.Job.Space, request.Request = storage.Idempotency, []byte("request")
	}
	request.AtMostOnce = rapid.Bool().Draw(t, "at most once")
	if !request.AtMostOnce && !request.idempotent() {
		request.Retries = rapid.IntRange(0, 3).Draw(t, "retries")
	}
	return request
}

// A story is one run, as callers come to it one after another.
type story struct {
	RunRequest
	row   storage.Run
	fence int64
	// These count the calls of the function, and how they went.
	calls, crashes int
	endings        map[Ending]int
}

// caller plays one caller, and reports whether it found the run settled.
func (s *story) caller(t *rapid.T) bool {
	if settled, _ := s.Answer(s.row); settled {
		return true
	}
	s.fence++
	start := s.Start(s.row, s.fence)
	require.Equal(t, s.row, start.From)
	require.Equal(t, s.fence, start.To.Fence, "a write by an earlier holder must no longer match")
	s.row = start.After()
	if s.row.State != storage.Running {
		return false
	}
	switch rapid.SampledFrom([]string{"returns", "returns", "crashes", "never starts"}).Draw(t, "fate") {
	case "never starts":
		s.row = UndoStart(start).After()
		require.Equal(t, start.From, s.row, "it leaves no trace")
	case "crashes":
		s.calls, s.crashes = s.calls+1, s.crashes+1
	default:
		ending := rapid.SampledFrom([]Ending{Done, Errored, Errored, Errored, Stopped, Stopped, FailedPermanently}).Draw(t, "ending")
		s.calls++
		s.endings[ending]++
		s.row = s.Finish(s.row, ending, []byte("result"), "boom").After()
		require.NotEqual(t, storage.Running, s.row.State)
	}
	return false
}

func TestAnyStoryKeepsTheRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &story{RunRequest: drawRequest(t), endings: map[Ending]int{}}
		s.row.RunKey = s.Key
		for callers := 0; callers < 40 && !s.caller(t); callers++ {
			require.LessOrEqual(t, s.endings[Done]+s.endings[FailedPermanently], 1, "nothing starts after a final ending")
			require.Equal(t, s.endings[Done] == 1, s.row.State == storage.Succeeded)
			if s.AtMostOnce {
				require.LessOrEqual(t, s.calls, 1)
			}
			if !s.idempotent() {
				require.LessOrEqual(t, s.endings[Errored], s.Retries+1)
				require.LessOrEqual(t, s.crashes, maxTakeovers+1)
			}
			excused := s.AtMostOnce && s.calls > 0 || s.endings[FailedPermanently] > 0 ||
				!s.idempotent() && (s.endings[Errored] > s.Retries || s.crashes > maxTakeovers)
			require.True(t, s.row.State != storage.Failed || excused, "it was given up too soon")
			if !s.idempotent() && !s.AtMostOnce && s.row.State != storage.Interrupted {
				require.Equal(t, s.calls-s.endings[Stopped], s.row.Attempts, "being stopped uses no attempt")
			}
		}
		switch _, err := s.Answer(s.row); s.row.State {
		case storage.Succeeded:
			require.NoError(t, err)
			require.Equal(t, "result", string(s.row.Result))
		case storage.Failed:
			require.ErrorIs(t, err, errs.ErrRunFailed)
		}
	})
}

func TestAnExpiredRunStartsAfreshUnlessItIsATick(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		request := drawRequest(t)
		row := request.Start(storage.Run{RunKey: request.Key}, 1).After()
		row = request.Finish(row, rapid.SampledFrom([]Ending{Done, FailedPermanently}).Draw(t, "ending"), nil, "boom").After()
		row.Expired = true
		settled, _ := request.Answer(row)
		if require.Equal(t, request.Scheduled != 0, settled); !settled {
			again := request.Start(row, 2)
			require.Equal(t, request.Start(storage.Run{RunKey: request.Key}, 2).To, again.To)
			require.True(t, UndoStart(again).Delete)
		}
	})
}

func TestAKeyAnswersOnlyItsOwnRequest(t *testing.T) {
	mine := RunRequest{Key: storage.RunKey{Job: storage.Name{Space: storage.Idempotency}}, Request: []byte("mine")}
	theirs := mine
	theirs.Request = []byte("theirs")
	running := mine.Start(storage.Run{}, 1).After()
	for _, row := range []storage.Run{running, mine.Finish(running, Done, []byte("secret"), "").After()} {
		settled, err := theirs.Answer(row)
		require.True(t, settled)
		require.ErrorIs(t, err, errs.ErrConflict)
	}
}

func TestARestDoublesAndRunsOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		row := storage.Run{
			State:    storage.Retrying,
			Failures: rapid.IntRange(1, 1000).Draw(t, "failures"),
			Fence:    rapid.Int64().Draw(t, "fence"),
		}
		longest := longestRetryDelay
		if row.Failures < 10 {
			longest = firstRetryDelay << (row.Failures - 1)
		}
		delay := RetryDelayLeft(row)
		require.True(t, longest/2 <= delay && delay <= longest, delay)
		row.Now = row.Now.Add(delay)
		require.Zero(t, RetryDelayLeft(row))
	})
}

func TestARevivedRunStartsAtOnceWithItsRetriesWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		request := drawRequest(t)
		row := request.Finish(request.Start(storage.Run{RunKey: request.Key}, 1).After(), FailedPermanently, nil, "boom").After()
		row.Failures, row.Crashes = request.Retries+1, maxTakeovers+1
		row = Revive(row).After()
		require.Zero(t, RetryDelayLeft(row))
		row = request.Start(row, 2).After()
		require.Equal(t, storage.Running, row.State)
		require.Equal(t, request.AtMostOnce, request.Start(row, 3).To.State == storage.Failed, "after a crash")
		require.Equal(t, request.Retries > 0, request.Finish(row, Errored, nil, "boom").To.State == storage.Retrying)
	})
}
