package queue

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/errs"
)

func TestATurnTakesOnlyHeadsAndLeavesNoneParked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		due, heads := make([]Row, rapid.IntRange(0, 12).Draw(t, "rows")), map[string]int64{}
		for i := range due {
			r := Row{Seq: int64(i + 1), Key: rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "key"), Size: rapid.Int64Range(0, 9).Draw(t, "size")}
			if r.Crashes = rapid.SampledFrom([]int64{0, 0, 0, 1}).Draw(t, "crashes"); r.Key != "" && heads[r.Key] == 0 {
				heads[r.Key] = rapid.SampledFrom([]int64{r.Seq, -1}).Draw(t, "head")
				r.State = rapid.SampledFrom([]State{Ready, Parked}).Draw(t, "state")
			}
			due[i] = r
		}
		idle, room := rapid.Bool().Draw(t, "idle"), rapid.IntRange(0, 6).Draw(t, "room")
		p := choose(due, heads, &appetite{rows: room, bytes: 20, suspect: func() (Solo, bool) { return Alone, idle }})

		require.LessOrEqual(t, len(p.take), room)
		var size int64
		for _, r := range p.take {
			size += r.Size
			require.True(t, r.Key == "" || heads[r.Key] == r.Seq)
			require.True(t, r.Crashes == 0 || idle && len(p.take) == 1 && r.Solo == Alone)
		}
		require.LessOrEqual(t, size, int64(20))
		for _, r := range due {
			if r.Key != "" && heads[r.Key] == r.Seq {
				require.NotContains(t, p.park, r)
				require.True(t, r.State != Parked || slices.Contains(p.unpark, r) || slices.Contains(seqsOf(p.take), r.Seq))
			}
		}
	})
}

func TestOnlyARowsOwnFaultMakesItDead(t *testing.T) {
	boom := errors.New("boom")
	rapid.Check(t, func(t *rapid.T) {
		p := Policy{Pauses: make([]time.Duration, rapid.IntRange(0, 3).Draw(t, "pauses")), Endless: rapid.Bool().Draw(t, "endless"), Isolate: true}
		r := Row{
			Attempts: rapid.Int64Range(1, 6).Draw(t, "attempts"), Crashes: rapid.Int64Range(0, 4).Draw(t, "crashes"),
			Solo: Solo(rapid.Int64Range(0, 2).Draw(t, "solo")), Completed: rapid.Bool().Draw(t, "completed"),
		}
		o := Outcome{Ending: Ending(rapid.IntRange(0, 3).Draw(t, "ending")), Err: rapid.SampledFrom([]error{boom, errs.Permanent(boom)}).Draw(t, "error")}
		o.batched = p.Endless && r.Solo == Together && rapid.Bool().Draw(t, "batched")
		c := p.settle(r, o, 0)

		require.Equal(t, r.Completed || o.Ending == Succeeded, c.state == Done)
		if c.state != Done {
			require.Equal(t, o.Ending == Stopped, c.attempts < r.Attempts)
		}
		if c.state == Dead {
			require.NotEmpty(t, c.failure)
			require.False(t, o.batched)
			spent := r.Attempts > int64(len(p.Pauses))
			require.True(t, o.Ending == Crashed && r.Solo == Alone || o.Ending == Failed && (errs.IsPermanent(o.Err) || spent && !p.Endless))
		}
	})
}
