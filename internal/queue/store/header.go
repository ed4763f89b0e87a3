package store

import "github.com/dblock/dblock/internal/sqldb"

// A Claim says who has a row. A holder's write is conditional on its claim, so a holder that has been replaced changes nothing.
type Claim struct {
	State State
	// Holder is the number of a worker's lease. It is 0 unless the row is running.
	Holder int64
	// Claims counts the times that the row has been claimed. It tells two claims of one holder apart.
	Claims int64
}

// A Header is the part of a row that decides who may work on it, and when. Its methods are the queue's
// transitions, as pure functions. A [ConditionalWrite] stores their result for one row, and a [Writer] makes the same changes to many rows in SQL.
type Header struct {
	Claim
	// Due is when a ready row may be claimed.
	Due sqldb.Time
	// Crashes counts the latest consecutive attempts that have ended with the loss of their holder.
	Crashes int64
}

// Claimable reports whether the row may be claimed. holderGone says whether the lease of a running row's holder is known to have ended.
func (h Header) Claimable(now sqldb.Time, holderGone bool) bool {
	if h.State == Running {
		return holderGone
	}
	return h.State == Ready && h.Due <= now
}

// ClaimedBy returns the header of a claimable row once holder has it. A row that is still running is first recovered from its crash.
func (h Header) ClaimedBy(holder int64) Header {
	if h.State == Running {
		h = h.Recovered()
	}
	h.State = Running
	h.Holder = holder
	h.Claims++
	return h
}

// Recovered returns the header of a running row whose holder has gone. The row keeps its place in the queue.
func (h Header) Recovered() Header {
	h = h.ReadyAt(h.Due)
	h.Crashes++
	return h
}

// Survived returns the header of a row whose attempt has ended without a crash.
func (h Header) Survived() Header {
	h.Crashes = 0
	return h
}

// ReadyAt returns the header of a row that its holder gives up until due.
func (h Header) ReadyAt(due sqldb.Time) Header {
	h.State = Ready
	h.Holder = 0
	h.Due = due
	return h
}

// Parked returns the header of a row that its holder gives up until something wakes it.
func (h Header) Parked() Header {
	h.State = Parked
	h.Holder = 0
	return h
}

// Finished returns the header of a row that is done.
func (h Header) Finished() Header {
	h.State = Done
	h.Holder = 0
	h.Due = 0
	return h
}

// Woken returns the header of a row that is to be looked at now. A row that is running, due or done stays as it is.
func (h Header) Woken(now sqldb.Time) Header {
	notYetDue := h.State == Ready && h.Due > now
	if h.State == Parked || notYetDue {
		return h.ReadyAt(now)
	}
	return h
}

// RunningSince returns the header of a running row whose holder has begun new work. A running
// row has no other use for its due time, so readers can tell by it how long that work has taken.
func (h Header) RunningSince(now sqldb.Time) Header {
	h.Due = now
	return h
}
