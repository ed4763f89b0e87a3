package queue

import (
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

const (
	// heldBytes bounds the bodies that a worker holds at once.
	heldBytes = 32 << 20
	// recheckAfter is the wait before something is tried again that gives no sign when it is over, such as a lock on a row.
	recheckAfter = 20 * time.Millisecond
	// searchWhileBusy is how many rows an exchange that has results may read, in search of ordered keys that are free.
	searchWhileBusy = 32
	// longestSearchRest bounds the time between two steps of that search.
	longestSearchRest = 250 * time.Millisecond
	// forever is the wait of a worker that has nothing to do until it is woken.
	forever = time.Hour
)

// A scheduler decides what a worker does next. It does no I/O and reads no clock: the worker's loop tells it each event,
// and carries out the step that it returns. Only that loop's goroutine uses it.
//
// The events are beginSession, observe, exchanged, exchangeFailed and endRest.
type scheduler struct {
	policy  Policy
	limits  Limits
	timeout time.Duration
	// ttl is that of the worker's lease.
	ttl time.Duration
	// reserveTrial is passed on to each [suspectRule].
	reserveTrial func() bool

	// holder is the number of the worker's present lease.
	holder int64
	// held has every job whose result has not been recorded. unrecorded has the results of those that have ended.
	held       map[*Job]struct{}
	unrecorded []result
	gathering  gathering
	// exchangeTime is how long the last exchange took.
	exchangeTime time.Duration

	supply supply
	// claimsInDoubt is set after an exchange that failed. That exchange may have committed
	// all the same, so the next one releases the rows that carry the worker's number and that it does not hold.
	claimsInDoubt bool
	lastScan      scanSummary
	// searchAt is when the search for free keys may next have an exchange of its own.
	searchAt time.Time
	// recheckAt is when to try again what the last exchange had to leave.
	recheckAt time.Time
	// throttledUntil is when the queue's rate next allows a claim.
	throttledUntil time.Time

	trial trial
	// suspectWaitingSince is zero unless a last trial is waiting for the worker's other rows.
	suspectWaitingSince time.Time

	batches batchHealth
	hanging hangingKeys
}

// supply is what a worker knows of the rows that it could claim.
type supply int

const (
	// mayHaveRows: the worker claims rows as soon as it has room.
	mayHaveRows supply = iota
	// drained: the last exchange found fewer rows than it had room for. The worker waits to be told of more.
	drained
)

// An observation is what has happened around the worker since its loop last looked.
type observation struct {
	now time.Time
	poolStatus
	news
	// slowCalls and slowBytes are those of the calls that only wait for their receivers.
	slowCalls int
	slowBytes int64
	// trialElsewhere is set while another worker of the store has a trial.
	trialElsewhere bool
}

// A step is what the worker's loop is to do: make an exchange if there is a reason to, and otherwise wait.
type step struct {
	reason  reason
	request request
	wait    time.Duration
}

// A reason says why a worker goes to the database.
type reason int

const (
	noReason reason = iota
	// jobsEnded: there are new results to record.
	jobsEnded
	// holdersGone: there are rows to recover from a crash.
	holdersGone
	// roomForRows: rows may be due, and the worker can start some.
	roomForRows
	// backlogToPark: a busy key's rows hide those of other keys, and are to be parked even while the worker has no room.
	backlogToPark
	// recheckDue: an earlier exchange has left something undone.
	recheckDue
)

// beginSession takes in that the worker has a new lease. The jobs of an earlier lease stay until their results are recorded.
func (s *scheduler) beginSession(holder int64, now time.Time) {
	s.holder = holder
	s.supply = mayHaveRows
	s.recheckAt = now
}

// observe takes in what has happened, and returns the next step.
func (s *scheduler) observe(seen observation) step {
	s.takeIn(seen)
	if seen.notified {
		s.supply = mayHaveRows
	}
	for _, r := range seen.finished {
		s.gathering.add(r, s.exchangeTime, seen.now)
		s.learn(r, seen.now)
	}

	next := step{request: s.request(seen)}
	next.reason = s.reasonToExchange(seen, next.request.limits)
	if next.reason == noReason {
		next.wait = s.wait(seen)
	}
	return next
}

// takeIn keeps the results until they are recorded, and ends a trial that is over.
func (s *scheduler) takeIn(seen observation) {
	s.unrecorded = append(s.unrecorded, seen.finished...)

	returned := slices.ContainsFunc(seen.finished, func(r result) bool { return r.job == s.trial.job })
	// An overdue last trial goes on until an exchange has relaxed it.
	lapsed := s.trial.isOverdue(seen.now) && !s.trial.isLast()
	if returned || lapsed {
		s.endTrial()
	}
}

func (s *scheduler) endTrial() {
	s.trial = trial{}
	s.supply = mayHaveRows
}

// learn updates what the worker knows of its receivers.
func (s *scheduler) learn(r result, now time.Time) {
	if s.policy.Endless {
		s.batches.learn(r, s.policy.Retry.Delay(1, 1), now)
	}
	if s.limits.PerKey > 0 {
		s.hanging.learn(r, s.timeout)
	}
}

func (s *scheduler) reasonToExchange(seen observation, limits fetchLimits) reason {
	switch {
	case len(seen.goneHolders) > 0:
		return holdersGone
	case s.gathering.goesOn(seen):
		return noReason
	case s.gathering.hasResults():
		return jobsEnded
	case s.searchRests(seen):
		return noReason
	case s.supply == mayHaveRows && limits.rows > 0:
		return roomForRows
	case s.lastScan.moreDue && s.lastScan.setAside > 0:
		return backlogToPark
	case s.needsRecheck(seen.now) && seen.now.After(s.recheckAt):
		return recheckDue
	}
	return noReason
}

// searchRests reports whether the worker is between two steps of a search through a backlog of busy keys. That search costs as much
// as the backlog is long, and may find nothing. So while calls are running, it leaves the database to them for half of the time.
func (s *scheduler) searchRests(seen observation) bool {
	searching := s.lastScan.moreDue && s.lastScan.setAside > 0
	return searching && seen.activeCalls > 0 && seen.now.Before(s.searchAt)
}

func (s *scheduler) needsRecheck(now time.Time) bool {
	return s.owesWrites() || s.lastScan.wait == suspectWaits || s.trial.isOverdue(now)
}

// owesWrites reports whether rows may carry the worker's number although it is not working on them.
func (s *scheduler) owesWrites() bool {
	return len(s.unrecorded) > 0 || s.claimsInDoubt
}

// wait returns how long the loop may sleep if nothing wakes it.
func (s *scheduler) wait(seen observation) time.Duration {
	switch {
	case s.gathering.goesOn(seen):
		return s.gathering.until.Sub(seen.now)
	case s.searchRests(seen):
		return s.searchAt.Sub(seen.now)
	case s.needsRecheck(seen.now):
		return s.recheckAt.Sub(seen.now)
	case seen.anyWaiting: // prefetched rows must be released in time
		return longestPrefetch / 4
	case s.trial.job != nil && s.trial.patienceEnds.Before(s.restUntil()):
		return s.trial.patienceEnds.Sub(seen.now)
	case !seen.now.After(s.restUntil()):
		return s.restUntil().Sub(seen.now)
	case s.trial.job != nil:
		return s.trial.patienceEnds.Sub(seen.now)
	}
	return forever
}

// restUntil is the time until which the worker claims nothing.
func (s *scheduler) restUntil() time.Time {
	if s.throttledUntil.After(s.batches.restUntil) {
		return s.throttledUntil
	}
	return s.batches.restUntil
}

// exchanged takes in the reply to a request.
func (s *scheduler) exchanged(asked request, answer reply, now time.Time) {
	s.unrecorded = slices.Concat(s.unrecorded[len(asked.results):], answer.deferred) // the old array would keep the bodies alive
	s.gathering = gathering{}
	s.exchangeTime = now.Sub(asked.madeAt)
	s.claimsInDoubt = s.claimsInDoubt && answer.orphansLeft
	for _, r := range answer.recorded {
		delete(s.held, r.job)
	}
	for _, job := range answer.jobs {
		s.held[job] = struct{}{}
	}

	s.supply = drained
	if asked.limits.rows == 0 || len(answer.jobs) == asked.limits.rows || answer.scan.moreDue {
		s.supply = mayHaveRows
	}
	if answer.throttledFor > 0 {
		s.supply = mayHaveRows
		s.throttledUntil = now.Add(answer.throttledFor)
	}
	s.lastScan = answer.scan
	s.searchAt = now.Add(min(s.exchangeTime, longestSearchRest))
	s.recheckAt = now.Add(recheckAfter)

	if answer.trialRelaxed {
		s.endTrial()
	}
	if begun, ok := trialAmong(answer.jobs, now); ok {
		s.trial = begun
	}
	s.noteSuspectsWait(asked, answer.scan.wait, now)
}

// noteSuspectsWait keeps the time since which suspects have waited to run alone.
func (s *scheduler) noteSuspectsWait(asked request, wait suspectWait, now time.Time) {
	switch {
	case wait == suspectWaits:
		if s.suspectWaitingSince.IsZero() {
			s.suspectWaitingSince = now
		}
	case asked.limits.rows == 0:
		// The exchange could not have claimed a suspect, so it says nothing about one.
	case wait == suspectOverdue:
		// The wait stays overdue for the next suspect.
	case wait == noSuspectWaits:
		s.suspectWaitingSince = time.Time{}
	}
}

// exchangeFailed takes in that an exchange has got no reply. Its results stay unrecorded.
func (s *scheduler) exchangeFailed(now time.Time) {
	s.gathering = gathering{}
	s.claimsInDoubt = true
	s.supply = mayHaveRows
	s.lastScan = scanSummary{}
	s.recheckAt = now.Add(recheckAfter)
}

// endRest takes in that an operator has acted, or that a test has moved the time.
func (s *scheduler) endRest() {
	s.batches.restUntil = time.Time{}
	s.throttledUntil = time.Time{}
}

// observeStopped is observe for a worker that has stopped. Its request records results, and claims nothing.
func (s *scheduler) observeStopped(seen observation) request {
	s.takeIn(seen)
	final := s.request(seen)
	final.limits.rows = 0
	final.scanRows = 0
	return final
}

// request returns what the next exchange is to record, and how much it may claim.
func (s *scheduler) request(seen observation) request {
	req := request{
		madeAt:      seen.now,
		policy:      s.policy,
		holder:      s.holder,
		results:     slices.Clone(s.unrecorded[:min(len(s.unrecorded), sqldb.MaxIDs)]),
		goneHolders: seen.goneHolders,
		callSize:    s.limits.CallSize,
		retrySize:   s.batches.retrySize(s.limits.CallSize),
		limits:      s.wholeLimits(seen),
	}
	if s.claimsInDoubt {
		req.knownClaims = s.knownClaims()
	}

	ended := make(map[*Job]bool, len(req.results))
	for _, r := range req.results {
		ended[r.job] = true
	}
	for job := range s.held {
		if ended[job] {
			continue
		}
		req.limits.bytes -= job.Size
		req.limits.hanging.charge(job.Row)
		// The end of an earlier lease's job may not bring a transaction to its key, so no row may be parked behind it.
		if s.limits.PerKey > 0 && job.Holder == s.holder {
			req.limits.heldPerKey[job.Key]++
		}
	}

	if s.trial.isOverdue(seen.now) {
		req.overdueTrial = s.trial.job
	}
	resting := !seen.now.After(s.restUntil())
	if !s.trial.isLast() && !resting {
		req.limits.rows = s.freeRows(seen)
	}
	req.scanRows = s.scanRows(req.limits.rows)
	return req
}

// wholeLimits returns the limits of a worker that holds nothing, but for the number of rows.
func (s *scheduler) wholeLimits(seen observation) fetchLimits {
	limits := fetchLimits{
		bytes:      heldBytes,
		idle:       seen.activeCalls == 0,
		perKey:     s.limits.PerKey,
		heldPerKey: map[string]int{},
		hanging:    s.hanging.share(s.limits, s.timeout),
		suspects:   s.suspectRule(seen),
	}
	if s.limits.SpareCalls > 0 {
		limits.bytes += min(seen.slowBytes, spareBytes)
		if seen.slowCalls > s.limits.SpareCalls/2 { // the rest of the spare calls then go round as many keys as they can
			limits.perKey = 1
		}
	}
	return limits
}

func (s *scheduler) suspectRule(seen observation) suspectRule {
	rule := suspectRule{
		policy:        s.policy,
		callSize:      s.limits.CallSize,
		trialUnderWay: s.trial.job != nil || seen.trialElsewhere,
		reserve:       s.reserveTrial,
		ttl:           s.ttl,
	}
	if !s.suspectWaitingSince.IsZero() {
		rule.waited = seen.now.Sub(s.suspectWaitingSince)
	}
	return rule
}

// knownClaims returns the latest claim that the worker holds of each row, under its present lease.
func (s *scheduler) knownClaims() map[int64]int64 {
	known := map[int64]int64{}
	for job := range s.held {
		if job.Holder == s.holder {
			known[job.Seq] = max(known[job.Seq], job.Claims)
		}
	}
	return known
}

// freeRows returns how many rows the worker has room for. It prefetches only as far as
// the calls that have just ended say that the rows will soon be started.
func (s *scheduler) freeRows(seen observation) int {
	prefetch := min(s.gathering.prefetch(s.limits.Workers), s.limits.Prefetch)
	if s.lastScan.keysAreScarce { // a prefetched row would keep its key from a worker that has nothing to do
		prefetch = 0
	}
	calls := s.limits.mostCalls(seen.slowCalls) + prefetch
	freeCalls := max(calls-seen.activeCalls, 0)
	return min(freeCalls*s.limits.CallSize, sqldb.MaxIDs)
}

// scanRows returns how many due rows to read in order to claim so many.
func (s *scheduler) scanRows(rows int) int {
	if rows == 0 && s.lastScan.setAside == 0 {
		return 0
	}
	// While rows are being parked, each scan reaches twice as far into the backlog as the last one did.
	backlog := 2 * s.lastScan.setAside
	if s.gathering.hasResults() && s.limits.PerKey == 0 { // the next rows of these results' keys are waiting for this exchange
		backlog = min(backlog, searchWhileBusy)
	}
	// Where keys only limit, the scan looks further, so that one key's backlog is parked before the others need the room.
	lookAhead := 8 * min(s.limits.PerKey, 4)
	return min(rows+backlog+lookAhead, sqldb.MaxIDs)
}
