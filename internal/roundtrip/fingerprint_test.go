package roundtrip_test

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/roundtrip"
)

type (
	older struct {
		Item  string
		Paid  bool
		Lines []box[int]
	}
	newerLine struct {
		V    int
		Gift string
	}
	newer struct {
		Coupon *int
		Item   string
		Paid   bool
		Lines  []newerLine
		Due    time.Time
	}
)

func encoded[T any](t *testing.T, value T) []byte {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

func fingerprint[T any](t *testing.T, value T) [32]byte {
	return roundtrip.Fingerprint(&value, encoded(t, value))
}

func TestAValueIsRecognisedAfterItsTypeHasGainedFields(t *testing.T) {
	old := older{Item: "tea", Lines: []box[int]{{1}, {0}}}
	same := newer{Item: "tea", Lines: []newerLine{{V: 1}, {}}}
	require.Equal(t, fingerprint(t, old), fingerprint(t, same))
	require.Contains(t, slices.Collect(roundtrip.EarlierEncodings(&same, encoded(t, same))), encoded(t, old))

	for _, change := range []func(*newer){
		func(n *newer) { n.Coupon = new(0) },
		func(n *newer) { n.Item = "" },
		func(n *newer) { n.Lines = n.Lines[:1] },
		func(n *newer) { n.Lines = []newerLine{{V: 1, Gift: "x"}, {}} },
	} {
		other := same
		change(&other)
		require.NotEqual(t, fingerprint(t, old), fingerprint(t, other))
		require.NotContains(t, slices.Collect(roundtrip.EarlierEncodings(&other, encoded(t, other))), encoded(t, old))
	}
	require.NotEqual(t, fingerprint(t, map[string]int{"a": 0}), fingerprint(t, map[string]int{}))
}
