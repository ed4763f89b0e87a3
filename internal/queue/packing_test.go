package queue

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/queue/store"
)

func TestPackingKeepsEveryJobAndEachKeysOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var jobs []*Job
		for i := range rapid.IntRange(0, 20).Draw(t, "jobs") {
			job := &Job{}
			job.Seq = int64(i)
			job.Key = rapid.SampledFrom([]string{"", "", "a", "b"}).Draw(t, "key")
			job.Attempts = rapid.Int64Range(1, 4).Draw(t, "attempts")
			if job.Key == "" {
				job.Solo = rapid.SampledFrom([]store.Solo{store.Together, store.OwnBatch}).Draw(t, "solo")
			}
			jobs = append(jobs, job)
		}
		const callSize = 20
		calls := packCalls(jobs, callSize, rapid.IntRange(2, callSize).Draw(t, "retrySize"))

		require.ElementsMatch(t, jobs, slices.Concat(calls...))
		callOfKey := map[string]int{}
		lastOfKey := map[string]int64{}
		for i, call := range calls {
			for _, job := range call {
				require.True(t, mayShareCall(job.Row) || len(call) == 1)
				if earlier, seen := callOfKey[job.Key]; seen && job.Key != "" {
					require.Equal(t, earlier, i)
					require.Greater(t, job.Seq, lastOfKey[job.Key])
				}
				callOfKey[job.Key] = i
				lastOfKey[job.Key] = job.Seq
			}
		}
	})
}
