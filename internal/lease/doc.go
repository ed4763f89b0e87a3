// Package lease acquires, renews and releases claims on names. Every kind of lock is such a claim, with a
// weight and a limit. Package storage describes the rows, and package waitqueue has the rule for who holds.
//
// # The life of a claim
//
// A lock that nobody else wants takes one write, to the name's key row. Any other joins the wait queue.
//
//	take the key row ──────────────────────────────────┐
//	  │ refused                                        ▼
//	  └─▶ draw a ticket ─▶ wait ─▶ promote ─▶ hold, renewing ─▶ release
//	           ▲            │ lapsed                   │ deadline, or refused
//	           └────────────┘                          ▼
//	                                                  lost
//
// The files follow that picture:
//
//   - acquire.go takes the key row, and ticket.go draws a ticket, waits and is promoted. contention.go says which to try first.
//   - watcher.go and watch.go read the wait queues, and tell a waiter when nothing is in its way.
//   - lease.go has the holder's deadline, and ends the lease when that passes.
//   - renew.go and renewer.go move the deadline.
//   - share.go downgrades a holder, and release.go frees the row.
//   - send.go repeats a request until it is answered, and records what is known of the copies that were not.
//
// # Why two holders never overlap
//
// The database lets another claim in only when the holder's row has been released, or has expired by
// the database's clock. The holder has stopped before either happens:
//
//   - A release ends the [Lease], and so the lock's context, before it sends its statement.
//   - The database counts the TTL from a moment after a request was sent. The Lease counts from a moment before
//     the request was sent, and ends a tenth of the TTL early. A slow reply can therefore only shorten the Lease.
//   - Only a renewal that the database has confirmed moves the deadline, and a Lease that has ended stays ended.
//   - A waiter never passes an expired claim, whose renewal may be about to commit. The waiter evicts the claim
//     first. The eviction and the renewal are both conditional writes to one row, so one of them fails.
//
// None of this can stop a process that is frozen past its deadline, and then acts without looking. Nor does it cover a row
// that somebody else frees, by ForceRelease or through a handle from Resume: the holder learns of that at its next renewal.
// The fence is for those cases: see Lock.Guard in the root package.
package lease
