package outbox

import (
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A topic keeps a history for its first ten minutes, counted from its first group's subscription. Groups that are meant to
// start together therefore get the same messages, whichever of them subscribes first.
//
// A group that comes later within that time is first only joining. Each transaction that dispatches the topic's messages also
// copies a page of the history to the group, and the transaction that reaches the end of the history subscribes it. So the
// group gets every message once and in order, and any process can finish a join that another has begun.

// historySpan is how long after its first group's subscription a topic gives a new group everything from the beginning.
const historySpan = 10 * time.Minute

// An audience is everything that a topic's messages are copied to.
type audience struct {
	groups []int64
	joins  []join
	// historyEnd is 0 unless the topic is keeping a history.
	historyEnd sqldb.Time
	// takesJoins is set until historyEnd. After that the history is kept only for the joins that have begun.
	takesJoins bool
}

// A join is a group that is being given its topic's history.
type join struct {
	group int64
	// copied is the seq of the last row of the history that the group has got.
	copied int64
}

// admit is called after each page that a new group has waited for. A group that is to get the topic's history begins its join with
// the first page, since a backlog may take longer than the history lasts. Any other group is subscribed after the last page.
func admit(tx topicTx, group string, done page) error {
	id := groupID(tx.topic, group)
	joining := slices.ContainsFunc(done.joins, func(j join) bool { return j.group == id })
	switch {
	case joining, slices.Contains(done.groups, id):
		return nil
	case len(done.groups) == 0:
		if err := tx.beginHistory(group, historySpan); err != nil {
			return err
		}
	case done.takesJoins:
		// A group that has left may have handled some of the history, and must not get that again.
		known, err := tx.knowsGroup(id)
		if err != nil {
			return err
		}
		if !known {
			return tx.beginJoin(group, done.historyEnd)
		}
	}
	if done.more {
		return nil
	}
	return tx.addGroup(group)
}

// advanceJoins copies a page of the history to each group that is joining, and subscribes those that reach its end.
// It returns the audience as it then is.
func advanceJoins(tx topicTx, to audience) (audience, error) {
	var unfinished []join
	for _, j := range to.joins {
		// An older release may have subscribed the group meanwhile, and the rest of the history would then come after newer messages.
		subscribed := slices.Contains(to.groups, j.group)
		if !subscribed {
			more, err := copyHistoryPage(tx, to, j)
			if err != nil {
				return audience{}, err
			}
			if more {
				unfinished = append(unfinished, j)
				continue
			}
			to.groups = append(to.groups, j.group)
		}
		if err := tx.finishJoin(j.group); err != nil {
			return audience{}, err
		}
	}
	to.joins = unfinished
	return to, nil
}

// copyHistoryPage gives a joining group its next page, and reports whether there may be more.
func copyHistoryPage(tx topicTx, to audience, j join) (more bool, err error) {
	next, err := tx.historyAfter(j.copied, to.historyEnd, pageLimit(len(to.joins)))
	if err != nil || len(next) == 0 {
		return false, err
	}
	next, more = cutPage(next, len(to.joins))
	return more, tx.copyHistoryToGroup(next, j.group)
}
