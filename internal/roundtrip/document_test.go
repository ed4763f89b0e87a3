package roundtrip_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/roundtrip"
)

type (
	line struct {
		SKU      string
		Count    int
		Reserved bool
	}
	order struct {
		Note    string `json:",omitempty"`
		Address *box[string]
		Lines   []line          `json:",omitempty"`
		ByName  map[string]line `json:",omitempty"`
		Extra   map[string]any  `json:",omitempty"`
	}
)

// update decodes stored JSON, changes the value, and returns what would be stored then.
func update[T any](t *testing.T, stored string, change func(*T)) (string, *roundtrip.Loss) {
	value, document, err := roundtrip.Decode[T]([]byte(stored))
	require.NoError(t, err)
	change(value)
	encoded, loss, err := document.Update(value, limit)
	require.NoError(t, err)
	return string(encoded), loss
}

func TestUpdateKeepsUnknownFields(t *testing.T) {
	const (
		a     = `{"SKU":"a","Count":1,"Reserved":false,"Gift":"A"}`
		b     = `{"SKU":"b","Count":2,"Reserved":false,"Gift":"B"}`
		lines = `{"Address":null,"Lines":[` + a + `,` + b + `]}`
	)
	for name, test := range map[string]struct {
		stored string
		change func(*order)
		want   string
		// lost is the path of the loss, if there is one.
		lost string
	}{
		"at the top": {
			stored: `{"Note": "x", "Coupon": {"id": 1234567890123456789}}`,
			change: func(o *order) { o.Note = "y" },
			want:   `{"Note":"y","Address":null,"Coupon":{"id":1234567890123456789}}`,
		},
		"a cleared field": {
			stored: `{"Note":"x","Coupon":"\"}"}`,
			change: func(o *order) { o.Note = "" },
			want:   `{"Address":null,"Coupon":"\"}"}`,
		},
		"cleared, another case": {
			stored: `{"note":"x"}`,
			change: func(o *order) { o.Note = "" },
			want:   `{"Address":null}`,
		},
		"nested": {
			stored: `{"Address":{"V":"x","Zip":1}}`,
			change: func(o *order) { o.Address.V = "y" },
			want:   `{"Address":{"V":"y","Zip":1}}`,
		},
		"a cleared struct": {
			stored: `{"Address":{"V":"x","Zip":1}}`,
			change: func(o *order) { o.Address = nil },
			want:   `{"Address":null}`,
		},
		"in a map": {
			stored: `{"ByName":{"a":` + a + `,"b":` + b + `}}`,
			change: func(o *order) { delete(o.ByName, "a") },
			want:   `{"Address":null,"ByName":{"b":` + b + `}}`,
		},
		"a removed element": {
			stored: lines,
			change: func(o *order) { o.Lines = o.Lines[1:] },
			want:   `{"Address":null,"Lines":[` + b + `]}`,
		},
		"a cleared list": {
			stored: lines,
			change: func(o *order) { o.Lines = nil },
			want:   `{"Address":null}`,
		},
		"an added element": {
			stored: lines,
			change: func(o *order) { o.Lines = slices.Insert(o.Lines, 0, line{}) },
			want:   `{"Address":null,"Lines":[{"SKU":"","Count":0,"Reserved":false},` + a + `,` + b + `]}`,
		},
		"changed and reordered": {
			stored: lines,
			change: func(o *order) { o.Lines = []line{{"b", 1, true}, {"a", 2, true}} },
			want: `{"Address":null,"Lines":[{"SKU":"b","Count":1,"Reserved":true,"Gift":"B"},` +
				`{"SKU":"a","Count":2,"Reserved":true,"Gift":"A"}]}`,
		},
		"twins that change in place": {
			stored: `{"Lines":[{"SKU":"a","Gift":1},{"SKU":"a","Gift":2}]}`,
			change: func(o *order) { o.Lines[0].Reserved = true },
			want: `{"Address":null,"Lines":[{"SKU":"a","Count":0,"Reserved":true,"Gift":1},` +
				`{"SKU":"a","Count":0,"Reserved":false,"Gift":2}]}`,
		},
		"a replaced element": {
			stored: lines,
			change: func(o *order) { o.Lines[0] = line{SKU: "c"} },
			want:   `{"Address":null,"Lines":[{"SKU":"c","Count":0,"Reserved":false},` + b + `]}`,
			lost:   "Lines[0]",
		},
		"a new element with the count of a removed one": {
			stored: lines,
			change: func(o *order) { o.Lines = append(o.Lines[1:], line{SKU: "c", Count: 1}) },
			want:   `{"Address":null,"Lines":[` + b + `,{"SKU":"c","Count":1,"Reserved":false}]}`,
			lost:   "Lines[0]",
		},
		"one of two twins is removed": {
			stored: `{"Lines":[{"SKU":"a","Gift":1},{"SKU":"a","Gift":2}]}`,
			change: func(o *order) { o.Lines = o.Lines[1:] },
			want:   `{"Address":null,"Lines":[{"SKU":"a","Count":0,"Reserved":false,"Gift":1}]}`,
			lost:   "Lines[1]",
		},
		"a number that is rounded": {
			stored: `{"Extra":{"account":1234567890123456789}}`,
			change: func(o *order) { o.Note = "y" },
			want:   `{"Note":"y","Address":null,"Extra":{"account":1234567890123456789}}`,
			lost:   "Extra.account",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, loss := update(t, test.stored, test.change)
			require.Equal(t, test.want, got)
			if test.lost == "" {
				require.Nil(t, loss)
			} else {
				require.Equal(t, test.lost, loss.Path)
			}
		})
	}
}

func TestALossNamesNoKeyThatIsData(t *testing.T) {
	_, loss := update(t, `{"V":{"alice@example.com":0.123456789012}}`, func(*box[map[string]float32]) {})
	require.Equal(t, "V[*]", loss.Path)
}

// renamed also reads its field's former name.
type renamed struct{ New string }

func (r *renamed) UnmarshalJSON(data []byte) error {
	var both struct{ Old, New string }
	err := json.Unmarshal(data, &both)
	r.New = both.New + both.Old
	return err
}

func TestUpdateDoesNotBringBackAFieldUnderItsFormerName(t *testing.T) {
	got, loss := update(t, `{"Old":"x","Coupon":1}`, func(r *renamed) { r.New = "" })
	require.Nil(t, loss)
	require.JSONEq(t, `{"New":"","Coupon":1}`, got)
}

func BenchmarkAStep(b *testing.B) {
	stored := []byte(`{"Note":"x","Address":{"V":"street"},` +
		`"Lines":[{"SKU":"a","Count":1,"Reserved":false},{"SKU":"b","Count":2,"Reserved":false}]}`)
	for b.Loop() {
		value, document, err := roundtrip.Decode[order](stored)
		require.NoError(b, err)
		_, _, err = document.Update(value, limit)
		require.NoError(b, err)
	}
}
