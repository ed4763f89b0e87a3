package batch_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/batch"
	"github.com/dblock/dblock/internal/sqldb"
)

type (
	step = func(context.Context) error
	call = batch.Call[step, struct{}]
)

func newSender() (*batch.Sender[step, struct{}], *batch.Group) {
	s, tasks := new(batch.Sender[step, struct{}]), &batch.Group{Context: context.Background()}
	s.Init(tasks, 1, 1, func(ctx context.Context, steps []step) ([]struct{}, error) {
		return make([]struct{}, 1), steps[0](ctx)
	}, nil)
	return s, tasks
}

func newCall(do step) *call { return &call{Request: do, Timeout: time.Hour, Done: func() {}} }

func TestAStragglerIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, tasks := newSender()
		free := make(chan struct{})
		c, answers := newCall(func(context.Context) error {
			<-free
			return nil
		}), 0
		c.Done = func() { answers++ }
		s.Submit(c)
		<-tasks.Idle()
		close(free)
		synctest.Wait()
		require.ErrorContains(t, c.Err, sqldb.ErrDriverHung.Error())
		require.Equal(t, 1, answers)
	})
}
