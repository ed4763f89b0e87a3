package roundtrip_test

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/roundtrip"
)

const limit = 1 << 20

type money struct{ cents int }

type box[T any] struct{ V T }

// amount has marshalers of its own, and a cache.
type amount struct {
	cents int
	text  string
}

func (a amount) MarshalJSON() ([]byte, error)     { return json.Marshal(a.cents) }
func (a *amount) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &a.cents) }

// writeOnly has no unmarshaler.
type writeOnly struct{ cents int }

func (w writeOnly) MarshalJSON() ([]byte, error) { return json.Marshal(box[int]{w.cents}) }

type redacted string

func (redacted) MarshalText() ([]byte, error) { return []byte("***"), nil }

// salted never has the same JSON twice.
type salted struct{ secret, salt string }

func (s salted) MarshalText() ([]byte, error) { return []byte(rand.Text() + " " + s.secret), nil }
func (s *salted) UnmarshalText(text []byte) error {
	s.salt, s.secret, _ = strings.Cut(string(text), " ")
	return nil
}

// family restores its cycle when it is decoded.
type family struct {
	Child  *family
	Parent *family
}

func (f family) MarshalJSON() ([]byte, error) { return []byte("1"), nil }
func (f *family) UnmarshalJSON([]byte) error {
	f.Child = &family{Parent: f}
	return nil
}

type stamped struct {
	time.Time
	Note string
}

type (
	left     struct{ ID int }
	right    struct{ ID int }
	clashing struct {
		left
		right
	}
	shadowing struct {
		left
		ID int
	}
	ring struct{ Next *ring }
	tags struct {
		Skipped  int            `json:"-"`
		Empty    []int          `json:",omitempty"`
		EmptyMap map[string]int `json:",omitempty"`
		Quoted   int64          `json:",string"`
		mu       sync.Mutex
		none     []int
	}
)

// outcome returns what Encode says of a value: nothing, a loss or an error.
func outcome[T any](value T) string {
	_, loss, err := roundtrip.Encode(&value, limit)
	switch {
	case err != nil:
		return "error: " + err.Error()
	case loss != nil:
		return loss.String()
	}
	return ""
}

// Optional is exported, since package json cannot make an embedded pointer to any other struct.
type Optional struct {
	Note string `json:",omitempty"`
}

func TestEncodeAcceptsWhatSurvives(t *testing.T) {
	cyclic := &family{}
	cyclic.Child = &family{Parent: cyclic}
	var noList []int
	tagged := &tags{
		Skipped:  1,
		Empty:    []int{},
		EmptyMap: map[string]int{},
		Quoted:   math.MaxInt64,
		mu:       sync.Mutex{},
		none:     []int{},
	}

	for name, got := range map[string]string{
		"a zero unexported field":   outcome(box[money]{}),
		"tags and empty values":     outcome(tagged),
		"a typed large number":      outcome(box[uint64]{math.MaxUint64}),
		"floats":                    outcome([]float32{0.1, math.MaxFloat32, float32(math.Copysign(0, -1))}),
		"a time with a clock":       outcome(box[time.Time]{time.Now().In(time.FixedZone("east", 3600))}),
		"times as keys":             outcome(map[time.Time]int{time.Now(): 1, time.Now().Add(time.Hour): 2}),
		"big numbers":               outcome(box[[]*big.Int]{[]*big.Int{new(big.Int).Lsh(big.NewInt(1), 200), big.NewInt(0), nil}}),
		"a fraction":                outcome(big.NewRat(4, 2)),
		"addresses":                 outcome(box[netip.Addr]{netip.MustParseAddr("127.0.0.1")}) + outcome(net.IP{127, 0, 0, 1}),
		"a marshaler with a cache":  outcome(box[amount]{amount{4999, "49.99"}}),
		"a marshaler that encrypts": outcome(box[salted]{salted{"secret", "salt"}}),
		"a restored cycle":          outcome(cyclic),
		"raw JSON":                  outcome(box[json.RawMessage]{[]byte(`{ "a": 1234567890123456789 }`)}),
		"bytes":                     outcome([]byte{0xff, 0}),
		"a pointer to nil":          outcome(box[*[]int]{&noList}),
		"an embedded struct":        outcome(struct{ left }{left{1}}),
		"an embedded marshaler":     outcome(struct{ amount }{amount{4999, "49.99"}}),
		"an embedded zero":          outcome(struct{ *Optional }{&Optional{}}),
		"a quoted number in an any": outcome(map[string]any{"tags": &tags{Quoted: math.MaxInt64}}),
		"a shadowed zero":           outcome(shadowing{ID: 1}),
		"interfaces": outcome(map[string]any{
			"int":        7,
			"safe":       int64(1 << 53),
			"float":      1e300,
			"short":      float32(0.1),
			"nil":        nil,
			"list":       []string{"a"},
			"no list":    noList,
			"struct":     left{1},
			"time":       time.Now(),
			"write only": writeOnly{1},
			"number":     json.Number("1.50"),
			"floats":     []float64{1 << 60, 0.1},
		}),
	} {
		require.Empty(t, got, name)
	}
}

func TestEncodeNamesWhatIsLost(t *testing.T) {
	loop := &ring{}
	loop.Next = loop
	for _, test := range []struct{ got, want string }{
		{outcome(box[money]{money{4999}}), `the field "V.cents" is unexported`},
		{outcome(money{4999}), `the field "cents" is unexported`},
		{outcome([]*money{{}, {4999}}), `"[1].cents" is unexported`},
		{outcome(map[string]money{"4999": {4999}}), `"[*].cents" is unexported`},
		{outcome(map[string]any{"price": money{4999}}), `"price.cents" is unexported`},
		{outcome(struct{ at time.Time }{time.Now()}), `"at" is unexported`},
		{outcome(struct{ price amount }{amount{cents: 4999}}), `"price" is unexported`},
		{outcome(struct{ seen map[int]bool }{map[int]bool{4999: true}}), `"seen" is unexported`},
		{outcome(struct{ set *bool }{new(false)}), `"set" is unexported`},
		{outcome(map[string]any{"account": int64(1234567890123456789)}), `"account" has a number`},
		{outcome(box[any]{[]uint64{1<<53 + 1}}), `"V" has a number`},
		{outcome(box[any]{new(big.Int).Lsh(big.NewInt(4999), 80)}), `"V" has a number`},
		{outcome(box[any]{json.Number("0.12345678901234567890123")}), `"V" has a number`},
		{outcome(box[string]{"4999\xff"}), `"V" is not valid UTF-8`},
		{outcome(map[string]int{"4999\xff": 1}), `"[*]" is not valid UTF-8`},
		{outcome(clashing{left{4999}, right{}}), `"left.ID" comes back`},
		{outcome(shadowing{left{4999}, 1}), `"left.ID" comes back`},
		{outcome(stamped{time.Now(), "4999"}), `"Note" comes back`},
		{outcome(box[writeOnly]{writeOnly{4999}}), `"V.cents" is unexported`},
		{outcome(box[redacted]{"4999"}), `"V" comes back`},
		{outcome(box[[]float64]{[]float64{1, math.NaN()}}), `error: the field "V[1]" is NaN`},
		{outcome(loop), `error: the field "Next.Next`},
		{outcome(box[func()]{}), `error: the field "V" is a func()`},
		{outcome(box[error]{errors.New("4999")}), `error: the field "V" is not a error`},
		{outcome(strings.Repeat("x", limit)), "the limit is 1048576"},
	} {
		require.Contains(t, test.got, test.want)
		require.NotContains(t, test.got, "4999")
	}
}
