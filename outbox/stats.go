package outbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/errs"
)

// Stats is one group's backlog.
type Stats struct {
	// Group is empty for a topic whose messages are waiting for its first group.
	Topic, Group string
	// Pending counts all that is neither done nor dead.
	Pending, Dead int
	// Oldest is the earliest time at which a pending message fell due: when it was published or
	// redriven, or when its Delay ended or its At came. A failure does not move it, and a message
	// that waits behind another of its key does not count. It is zero if none has fallen due.
	Oldest time.Time
	// Paused is set between [Box.Pause] and [Box.Resume].
	Paused bool
}

// Stats returns a row for each group, even if it has no messages, in order of topic and group. It reads every message that is not done.
func (b *Box) Stats(ctx context.Context) ([]Stats, error) {
	if err := b.host.Err(); err != nil {
		return nil, err
	}
	tallies, err := b.storage.tallies(ctx)
	if err != nil {
		return nil, errs.Wrap(err, "counting messages")
	}
	return sumTallies(tallies), nil
}

// sumTallies adds up the tallies of each group.
func sumTallies(tallies []tally) []Stats {
	// In this order, each row of the result exists before anything is added to it.
	slices.SortFunc(tallies, func(a, b tally) int { return cmp.Compare(a.kind, b.kind) })

	var all []Stats
	// rowsOf has the indexes in all that a queue's tallies count towards. A topic's messages count towards each of its groups.
	rowsOf := map[int64][]int{}
	for _, t := range tallies {
		switch {
		case t.kind == subscription:
			rowsOf[t.queue] = []int{len(all)}
			rowsOf[topicID(t.topic)] = append(rowsOf[topicID(t.topic)], len(all))
			all = append(all, Stats{Topic: t.topic, Group: t.group, Paused: t.count > 0})
			continue
		case t.kind == undispatched && rowsOf[t.queue] == nil:
			rowsOf[t.queue] = []int{len(all)}
			all = append(all, Stats{Topic: t.topic})
		}
		for _, i := range rowsOf[t.queue] {
			all[i].add(t)
		}
	}

	slices.SortFunc(all, func(a, b Stats) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
	})
	return all
}

func (s *Stats) add(t tally) {
	if t.kind == dead {
		s.Dead += t.count
		return
	}
	s.Pending += t.count
	oldest := t.oldest.UTC()
	if !oldest.IsZero() && (s.Oldest.IsZero() || oldest.Before(s.Oldest)) {
		s.Oldest = oldest
	}
}
