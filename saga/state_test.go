package saga_test

import (
	"context"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
)

type (
	money   struct{ cents int }
	invoice struct {
		Price   money
		Scratch string `json:"-"`
	}
)

func TestAFirstStateThatWouldLoseAValueIsRefused(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		invoices := open(env, env.Store(), []saga.Step[invoice]{{Name: "a", Do: succeed[invoice]}})
		_, err := invoices.Run(env.Ctx, "1", invoice{Price: money{4999}})
		env.ErrorIs(err, dblock.ErrInvalid)
		env.ErrorContains(err, `"Price.cents"`)
		env.NotContains(err.Error(), "4999")
		env.ErrorIs(start(env, invoices, "1", invoice{Price: money{4999}}), dblock.ErrInvalid)
		env.Zero(env.Number(`SELECT COUNT(*) FROM dblock_sagas`))

		_, err = invoices.Run(env.Ctx, "1", invoice{Scratch: "not stored"})
		env.NoError(err)
	})
}

func TestANumberInAnInterfaceIsExactOrRefused(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		orders := open(env, env.Store(), []saga.Step[map[string]any]{{Name: "a", Do: succeed[map[string]any]}})
		_, err := orders.Run(env.Ctx, "1", map[string]any{"account": int64(1234567890123456789)})
		env.ErrorIs(err, dblock.ErrInvalid)
		env.ErrorContains(err, `"account"`)

		state, err := orders.Run(env.Ctx, "1", map[string]any{"account": 7})
		env.NoError(err)
		env.EqualValues(7, state["account"])
	})
}

func TestASagaInFlightIsWarnedOfALossAndGoesOn(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		price := func(_ context.Context, call *saga.Call[invoice]) error {
			call.State.Price.cents = 4999
			return nil
		}
		invoices := open(env, env.Store(), []saga.Step[invoice]{{Name: "price", Do: price}})
		_, err := invoices.Run(env.Ctx, "1", invoice{})
		env.NoError(err)
		env.Until("the loss is logged", func() bool {
			return strings.Contains(env.Log(), `id=1 step=price error="the field \"Price.cents\"`)
		})

		// An earlier release may have started it with such a value.
		_, err = invoices.Run(env.Ctx, "1", invoice{Price: money{1}})
		env.NoError(err)
		env.NoError(start(env, invoices, "1", invoice{Price: money{1}}))
	})
}

type (
	oldLine struct {
		Item     string
		Reserved bool
	}
	oldOrder struct {
		Note  string `json:",omitempty"`
		Paid  bool
		Lines []oldLine
	}
	newLine struct {
		Item     string
		Reserved bool
		Gift     bool
	}
	newOrder struct {
		Note   string `json:",omitempty"`
		Coupon string
		Paid   bool
		Lines  []newLine
	}
)

func TestAProcessKeepsTheFieldsThatItDoesNotKnow(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		reserve := func(_ context.Context, call *saga.Call[oldOrder]) error {
			call.State.Note = ""
			call.State.Lines = call.State.Lines[1:]
			call.State.Lines[0].Reserved = true
			return nil
		}
		newer := open(env, env.Store(), []saga.Step[newOrder]{{Name: "reserve", Do: succeed[newOrder]}})
		env.NoError(start(env, newer, "1", newOrder{
			Note:   "to be cleared",
			Coupon: "SPRING",
			Lines:  []newLine{{Item: "tea"}, {Item: "cups", Gift: true}},
		}))
		work(env, open(env, env.Store(), []saga.Step[oldOrder]{{Name: "reserve", Do: reserve}}))

		state, err := newer.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal(newOrder{Coupon: "SPRING", Lines: []newLine{{Item: "cups", Reserved: true, Gift: true}}}, state)
	})
}

func TestARepeatJoinsAfterADeployHasAddedAField(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		older := open(env, env.Store(), []saga.Step[oldOrder]{{Name: "a", Do: succeed[oldOrder]}})
		newer := open(env, env.Store(), []saga.Step[newOrder]{{Name: "a", Do: succeed[newOrder]}})
		before := oldOrder{Lines: []oldLine{{Item: "tea"}}}
		after := newOrder{Lines: []newLine{{Item: "tea"}}}
		other := newOrder{Coupon: "SPRING", Lines: after.Lines}

		for _, id := range []string{"this release", "an earlier release"} {
			_, err := older.Run(env.Ctx, id, before)
			env.NoError(err)
			if id == "an earlier release" {
				rewriteProgress(env, id, func(p string) string {
					return regexp.MustCompile(`"first":"[^"]*",`).ReplaceAllString(p, "")
				})
			}

			_, err = newer.Run(env.Ctx, id, after)
			env.NoError(err, id)
			env.NoError(start(env, newer, id, after), id)
			_, err = newer.Run(env.Ctx, id, other)
			env.ErrorIs(err, dblock.ErrConflict)
			env.ErrorIs(start(env, newer, id, other), dblock.ErrConflict)
		}

		// During the deploy, the repeat may also reach a process that lacks the field.
		env.NoError(start(env, newer, "newer first", after))
		env.NoError(start(env, older, "newer first", before))
		_, err := older.Run(env.Ctx, "newer first", before)
		env.NoError(err)
	})
}

// A blob counts how often it is decoded.
type blob struct{ Text string }

var blobsDecoded atomic.Int64

func (*blob) UnmarshalJSON([]byte) error {
	blobsDecoded.Add(1)
	return nil
}

func TestAStateThatIsTooLargeIsRefusedBeforeItIsDecoded(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		blobs := open(env, env.Store(), []saga.Step[blob]{{Name: "a", Do: succeed[blob]}})
		_, err := blobs.Run(env.Ctx, "1", blob{strings.Repeat("x", 2<<20)})
		env.ErrorIs(err, dblock.ErrInvalid)
		env.Zero(blobsDecoded.Load())
	})
}
