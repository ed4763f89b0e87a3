package dblockgocron_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/contrib/dblockgocron"
)

// Every process makes a scheduler like this one, and the process that gets the job's lock runs the job.
func ExampleLocker() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()

	// Each lock is kept for at least a minute, so a process whose clock is late does not run the job again.
	locker := dblockgocron.Locker(store, time.Minute)
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(locker))
	exampleCheck(err)

	ran := make(chan struct{}, 1)
	_, err = scheduler.NewJob(
		gocron.DurationJob(time.Hour),
		gocron.NewTask(func() { ran <- struct{}{} }),
		gocron.WithName("report"), // This is also the lock's name.
		gocron.WithStartAt(gocron.WithStartImmediately()),
	)
	exampleCheck(err)

	scheduler.Start()
	<-ran
	exampleCheck(scheduler.Shutdown())
	fmt.Println("the report ran")

	_, err = locker.Lock(ctx, "report")
	fmt.Println("a late process is kept out:", errors.Is(err, dblock.ErrHeld))
	// Output:
	// the report ran
	// a late process is kept out: true
}

// With an elector, only the process that leads starts jobs.
func ExampleNewElector() {
	ctx := context.Background()
	db, store := exampleOpen()
	defer db.Close()
	defer store.Close()

	elector := dblockgocron.NewElector(store, "scheduler")
	ended := make(chan error, 1)
	go func() { ended <- elector.Run(ctx) }()

	scheduler, err := gocron.NewScheduler(gocron.WithDistributedElector(elector))
	exampleCheck(err)

	ran := make(chan struct{})
	report := sync.OnceFunc(func() { close(ran) })
	_, err = scheduler.NewJob(gocron.DurationJob(20*time.Millisecond), gocron.NewTask(report))
	exampleCheck(err)

	scheduler.Start()
	<-ran
	fmt.Println("this process leads:", elector.IsLeader(ctx) == nil)

	exampleCheck(scheduler.Shutdown())
	exampleCheck(store.Shutdown(ctx))
	<-ended
	// Output: this process leads: true
}

// exampleOpen returns a store on a new database in memory, after it has run the given statements there.
func exampleOpen(statements ...string) (*sql.DB, *dblock.Store) {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	exampleCheck(err)
	for _, statement := range statements {
		_, err := db.ExecContext(ctx, statement)
		exampleCheck(err)
	}

	store, err := dblock.New(ctx, db)
	exampleCheck(err)
	return db, store
}

// exampleCheck stands in for a real program's error handling.
func exampleCheck(err error) {
	if err != nil {
		panic(err)
	}
}
