package dblock_test

import (
	"context"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
)

func TestScheduleRefusesAnAmbiguousSpec(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		for spec, cures := range map[string][]string{
			"0 9 1-7 * */7":  {`"* * sun#1"`, `"1-7 * 0-6/7"`},
			"0 15 10 ? * 6L": {"give the day's name"},
		} {
			err := store.Schedule(env.Ctx, "report", spec, func(context.Context, *dblock.Attempt) error { return nil })
			env.ErrorIs(err, dblock.ErrInvalid)
			for _, cure := range cures {
				env.ErrorContains(err, cure)
			}
		}
	})
}
