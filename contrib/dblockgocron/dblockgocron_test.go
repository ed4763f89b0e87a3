package dblockgocron_test

import (
	"context"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockgocron"
	"github.com/dblock/dblock/dblocktest"
)

// node starts a scheduler whose one job fires every 20 ms.
func node(t *testing.T, option gocron.SchedulerOption, task func(), opts ...gocron.JobOption) {
	scheduler, err := gocron.NewScheduler(option)
	require.NoError(t, err)
	_, err = scheduler.NewJob(gocron.DurationJob(20*time.Millisecond), gocron.NewTask(task), append(opts, gocron.WithName("report"))...)
	require.NoError(t, err)
	scheduler.Start()
	t.Cleanup(func() { require.NoError(t, scheduler.Shutdown()) })
}

func TestLockerKeepsLateNodesOut(t *testing.T) {
	first := dblocktest.New(t)
	ran, refused := make(chan int, 10_000), make(chan error, 10_000)
	for i := range 3 {
		node(t, gocron.WithDistributedLocker(dblockgocron.Locker(dblocktest.Peer(t, first), time.Hour)), func() { ran <- i },
			gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { refused <- err })))
	}
	<-ran
	for range 20 {
		require.ErrorIs(t, <-refused, dblock.ErrHeld)
	}
	require.Empty(t, ran)

	holders, err := first.Holders(t.Context(), "report")
	require.NoError(t, err)
	require.NoError(t, first.ForceRelease(t.Context(), "report", holders[0].Fence))
	<-ran
}

func TestElectorHandsOver(t *testing.T) {
	first := dblocktest.New(t)
	ran := make(chan int, 10_000)
	var electors [2]*dblockgocron.Elector
	var resign [2]context.CancelFunc
	ended := make(chan error, 2)
	for i := range electors {
		electors[i] = dblockgocron.NewElector(dblocktest.Peer(t, first), "scheduler")
		ctx, cancel := context.WithCancel(t.Context())
		resign[i] = cancel
		go func() { ended <- electors[i].Run(ctx) }()
		node(t, gocron.WithDistributedElector(electors[i]), func() { ran <- i })
	}
	leader := <-ran
	for range 10 {
		require.Equal(t, leader, <-ran)
	}
	resign[leader]()
	require.ErrorIs(t, <-ended, context.Canceled)
	require.Error(t, electors[leader].IsLeader(t.Context()))
	for <-ran == leader {
		continue
	}
	require.NoError(t, electors[1-leader].IsLeader(t.Context()))
}
