package outbox

import "context"

// Pause keeps a group's consumers, in every process, from taking more messages until [Box.Resume]. They finish those that they have
// taken, which may include some that are yet to start. Publishing goes on, and the backlog grows. A pause outlasts restarts.
//
// Pausing twice is harmless. It gives [dblock.ErrNotFound] if there is no such subscription.
func (b *Box) Pause(ctx context.Context, topic, group string) error {
	_, err := onGroup(ctx, b, topic, group, "pausing", func(id int64) (struct{}, error) {
		return struct{}{}, b.queues.Store.SetPaused(ctx, id, true)
	})
	return err
}

// Resume ends a group's pause, if it has one.
func (b *Box) Resume(ctx context.Context, topic, group string) error {
	_, err := onGroup(ctx, b, topic, group, "resuming", func(id int64) (struct{}, error) {
		defer b.queues.Wake(id)
		return struct{}{}, b.queues.Store.SetPaused(ctx, id, false)
	})
	return err
}
