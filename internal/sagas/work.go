package sagas

import (
	"context"
	"errors"

	"github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sagas/sagastore"
)

// Work runs a worker on the queue of the runner's sagas. The worker claims those that are due, and recovers those whose drivers have died.
func (r *Runner) Work(ctx context.Context) error {
	r.workers.Add(1)
	defer r.workers.Add(-1)
	return r.queues.Work(ctx, queue.Config{
		Queue:  r.queueID,
		Name:   r.def.Name,
		Limits: queue.Limits{Workers: r.def.Workers, CallSize: 1, Prefetch: r.def.Workers},
		TTL:    r.def.TTL,
		Prepare: func(ctx context.Context) error {
			return r.queues.Store.AddQueue(ctx, r.queueID)
		},
		Handle: func(ctx context.Context, jobs []*queue.Job) queue.Outcome {
			return queue.Outcome{Err: r.driveJob(ctx, jobs[0])}
		},
		HandlerRecords: true,
	})
}

// driveJob drives a saga that a worker has claimed. It returns nil once the row is no longer that worker's.
func (r *Runner) driveJob(ctx context.Context, job *queue.Job) error {
	d, cancel := r.newDriver(ctx)
	defer cancel()
	d.row = sagastore.Record{Name: r.def.Name, ID: job.ID}
	d.row.Claim = job.Claim

	err := d.reload()
	if err == nil {
		err = d.drive()
	}
	if errors.Is(err, errTakenOver) {
		return nil
	}
	return err
}
