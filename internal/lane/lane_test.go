package lane_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/lane"
	"github.com/dblock/dblock/internal/storage"
)

type (
	step = func(context.Context) error
	call = lane.Call[step, struct{}]
)

func newLane() (*lane.Lane[step, struct{}], *lane.Tasks) {
	l, tasks := new(lane.Lane[step, struct{}]), new(lane.Tasks)
	l.Init(tasks, 1, 1, func(ctx context.Context, steps []step) ([]struct{}, error) {
		return make([]struct{}, 1), steps[0](ctx)
	}, nil)
	return l, tasks
}

func newCall(do step) *call { return &call{Request: do, Timeout: time.Hour, Done: func() {}} }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestACarriedCallThatPanicsHandsTheLaneOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, tasks := newLane()
		ran := false
		behind := newCall(func(context.Context) error {
			ran = true
			return nil
		})
		first := newCall(func(context.Context) error {
			l.Submit(behind)
			panic("a driver's bug")
		})
		require.Panics(t, func() { l.Carry(t.Context(), first) })
		<-tasks.Idle()
		require.Equal(t, storage.Unknown, storage.KindOf(first.Err))
		require.True(t, ran)
	})
}

func TestACarriedCallOutlastsItsContextByAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := newLane()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c, began := newCall(hang), time.Now()
		l.Carry(ctx, c)
		require.Error(t, c.Err)
		require.Equal(t, time.Second+storage.Straggle, time.Since(began))
	})
}

func TestAStragglerIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, tasks := newLane()
		free := make(chan struct{})
		c, answers := newCall(func(context.Context) error {
			<-free
			return nil
		}), 0
		c.Done = func() { answers++ }
		l.Submit(c)
		<-tasks.Idle()
		close(free)
		synctest.Wait()
		require.ErrorContains(t, c.Err, storage.ErrStraggled.Error())
		require.Equal(t, 1, answers)
	})
}

func TestSharedDeadlinesAreNeverLate(t *testing.T) {
	var deadlines lane.Deadlines
	const span = time.Hour
	contexts := map[context.Context]bool{}
	for d := span; d < 2*span; d += time.Second {
		before := time.Now()
		ctx := deadlines.Within(d)
		end, _ := ctx.Deadline()
		require.WithinRange(t, end, before.Add(d-d/32), time.Now().Add(d))
		contexts[ctx] = true
	}
	require.Less(t, len(contexts), 100)
}
