package sqldb

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLongTransactionsLeaveRoomInThePool(t *testing.T) {
	for poolSize, want := range map[int]int{0: math.MaxInt, 1: 1, 2: 1, 3: 2, 4: 2, 16: 14} {
		assert.Equal(t, want, permitsForPool(poolSize), "a pool of %d", poolSize)
	}
}
