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

func TestABatchByKeyHasOneKeysCallsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sender batch.Sender[string, struct{}]
		tasks := &batch.Group{Context: context.Background()}
		var batches [][]string
		sender.InitByKey(tasks, 10, 1, func(_ context.Context, requests []string) ([]struct{}, error) {
			batches = append(batches, requests)
			return make([]struct{}, len(requests)), nil
		})

		var calls []*batch.Call[string, struct{}]
		for _, request := range []string{"a3", "b1", "a2", "a-hurried", "a1", "b0"} {
			next := &batch.Call[string, struct{}]{Request: request, Timeout: time.Hour, Done: func() {}}
			next.Key.Text = request[:1]
			if request == "a-hurried" {
				next.Timeout = time.Second
			}
			calls = append(calls, next)
		}
		sender.Submit(calls...)
		<-tasks.Idle()
		require.Equal(t, [][]string{{"a3", "a2"}, {"b1", "b0"}, {"a-hurried"}, {"a1"}}, batches)
	})
}
