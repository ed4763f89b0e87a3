package jobs

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/storage"
)

// Nodes of different releases must work out the same retry delay, so these values can never change.
func TestARetryDelayIsTheSameInEveryRelease(t *testing.T) {
	cases := []struct {
		failures      int
		fence, micros int64
	}{
		{failures: 1, fence: 1, micros: 57013},
		{failures: 2, fence: 1798761600000000, micros: 146242},
		{failures: 5, fence: 42, micros: 1152769},
		{failures: 9, fence: 42, micros: 13952769},
		{failures: 10, fence: 42, micros: 18952769},
		{failures: 17, fence: 7, micros: 22613285},
		{failures: 1000, fence: 7, micros: 22613285},
	}
	for _, c := range cases {
		row := storage.Run{
			RunKey:   storage.RunKey{Job: storage.Name{Text: "report"}},
			State:    storage.Retrying,
			Failures: c.failures,
			Fence:    c.fence,
		}
		require.Equal(t, c.micros, RetryDelayLeft(row).Microseconds(), "after %d failures", c.failures)
	}
}
