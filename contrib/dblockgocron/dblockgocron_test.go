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

// channelRoom is more than a test's schedulers can send, so that none of them ever blocks.
const channelRoom = 10_000

// startNode starts a scheduler whose one job fires every 20 ms.
func startNode(t *testing.T, option gocron.SchedulerOption, task func(), opts ...gocron.JobOption) {
	scheduler, err := gocron.NewScheduler(option)
	require.NoError(t, err)
	opts = append(opts, gocron.WithName("report"))
	_, err = scheduler.NewJob(gocron.DurationJob(20*time.Millisecond), gocron.NewTask(task), opts...)
	require.NoError(t, err)

	scheduler.Start()
	t.Cleanup(func() { require.NoError(t, scheduler.Shutdown()) })
}

func TestLockerKeepsLateNodesOut(t *testing.T) {
	store := dblocktest.New(t)
	ranOn := make(chan int, channelRoom)
	refusals := make(chan error, channelRoom)
	onRefusal := gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { refusals <- err })
	for node := range 3 {
		locker := dblockgocron.Locker(dblocktest.Peer(t, store), time.Hour)
		startNode(t, gocron.WithDistributedLocker(locker), func() { ranOn <- node }, gocron.WithEventListeners(onRefusal))
	}

	// After the first run, the minimum hold keeps every node out.
	<-ranOn
	for range 20 {
		require.ErrorIs(t, <-refusals, dblock.ErrHeld)
	}
	require.Empty(t, ranOn)

	// The job runs again once the lock is free.
	holders, err := store.Holders(t.Context(), "report")
	require.NoError(t, err)
	require.NoError(t, store.ForceRelease(t.Context(), "report", holders[0].Fence))
	<-ranOn
}

func TestElectorHandsOver(t *testing.T) {
	store := dblocktest.New(t)
	ranOn := make(chan int, channelRoom)
	var electors [2]*dblockgocron.Elector
	var resign [2]context.CancelFunc
	ended := make(chan error, len(electors))
	for node := range electors {
		electors[node] = dblockgocron.NewElector(dblocktest.Peer(t, store), "scheduler")
		ctx, cancel := context.WithCancel(t.Context())
		resign[node] = cancel
		go func() { ended <- electors[node].Run(ctx) }()
		startNode(t, gocron.WithDistributedElector(electors[node]), func() { ranOn <- node })
	}

	leader := <-ranOn
	follower := 1 - leader
	for range 10 {
		require.Equal(t, leader, <-ranOn)
	}

	resign[leader]()
	require.ErrorIs(t, <-ended, context.Canceled)
	require.Error(t, electors[leader].IsLeader(t.Context()))
	for node := range ranOn {
		if node == follower {
			break
		}
	}
	require.NoError(t, electors[follower].IsLeader(t.Context()))
}
