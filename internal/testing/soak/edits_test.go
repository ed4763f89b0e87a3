//go:build linux

package soak

import "github.com/dblock/dblock/internal/testing/soak/protocol"

// This file has every edit that the soak makes to dblock's source as it compiles a worker. The files on disk stay as they are.
//
// An edit finds its place by text, so a change to dblock can leave it with no match. TestEveryEditStillApplies then fails.
// To mend the edit, find the code that now enforces the rule that its comment names, and aim the edit there.
// Then run the break's own subtest, to see that the edited source still compiles and is still caught.

// An edit replaces one piece of text in one source file.
type edit struct {
	file string // relative to the module's root
	old  string // must occur exactly once in the file
	new  string
}

// shortTimers are made in every build. They remove no rule.
var shortTimers = []edit{
	// A short grace has rows reaped, and made again, during a soak.
	{
		file: "internal/storage/storage.go",
		old:  "const Grace = time.Minute",
		new:  "const Grace = 2 * time.Second",
	},
	// A statement's timeout must stay under half of the grace.
	{
		file: "internal/sqldb/retry.go",
		old:  "Timeout = 10 * time.Second",
		new:  "Timeout = 900 * time.Millisecond",
	},
	// A soak finishes too few rows to need floors. These have it use them all the same, on the servers.
	{
		file: "internal/queue/floors.go",
		old:  "slowPoll = 2 * time.Millisecond",
		new:  "slowPoll = 100 * time.Microsecond",
	},
	{
		file: "internal/queue/store/inflow_floors.go",
		old:  "horizonLag = 1000",
		new:  "horizonLag = 2",
	},
	// Full polls must come as often, for the soak's short TTL, as they do for the default.
	{
		file: "internal/queue/floors.go",
		old:  "longestFullPollGap = 5 * time.Second",
		new:  "longestFullPollGap = time.Second",
	},
}

// A deliberateBreak is a bug that is put in on purpose, and that the checker must catch.
type deliberateBreak struct {
	name  string
	edits []edit
	// violation is part of the text by which the checker must report the bug.
	violation string
	group     breakGroup

	// The rest is for the group ofServices.

	// workload is the only one that the workers run, and faults are the only ones that they suffer.
	workload string
	faults   []string
	// needsDrain is set if the bug shows only once the work has been drained.
	needsDrain bool
	// onPostgres is set if the bug cannot show on SQLite, which has one writer and needs no floors.
	onPostgres bool
}

// A breakGroup says which test looks for a break.
type breakGroup int

const (
	// ofLocks is for TestTheCheckerCatchesDeliberateBreaks.
	ofLocks breakGroup = iota + 1
	// ofServices is for TestTheCheckerCatchesDeliberateBreaksOfTheServices. It covers the opt-in packages and the store's defaults.
	ofServices
	// ofRetention is for TestTheCheckerCatchesADecisionThatIsReapedTooSoon.
	ofRetention
)

// deliberateBreaks has a comment above each break, which states the rule that the break removes.
var deliberateBreaks = []deliberateBreak{
	// A release frees a row only if the row still has the releaser's token, so a former holder cannot free its successor's lock.
	{
		name:      "release without the token check",
		group:     ofLocks,
		violation: "overlap",
		edits: []edit{{
			file: "dialect/sqlite.go",
			old:  "since + ?5))` + sqliteRow",
			new:  "since + ?5))` + ` WHERE space = ?1 AND name = ?2 AND slot = ?3 AND ?4 IS NOT NULL`",
		}},
	},

	// A renewal succeeds only if the row still has the renewer's token and fence, so a former holder learns of its loss.
	{
		name:      "renewal of a claim that was taken over",
		group:     ofLocks,
		violation: "overlap",
		edits: []edit{{
			file: "dialect/sqlite.go",
			old:  "sqliteRow + ` AND state <> ` + released + ` AND expires > {now} AND ?6 IN (0, fence)",
			new:  "` WHERE space = ?1 AND name = ?2 AND slot = ?3 AND ?4 IS NOT NULL AND state <> ` + released + ` AND expires > {now}",
		}},
	},

	// A holder counts its lease from before its request was sent, so it stops before the row expires, however slow the reply.
	{
		name:      "the local deadline counted from the reply",
		group:     ofLocks,
		violation: "overlap",
		edits: []edit{{
			file: "internal/lease/acquire.go",
			old:  "result.Fence, sent.firstSent,",
			new:  "result.Fence, time.Now(),",
		}},
	},

	// A new row's fence starts from the clock, so it is above every fence of the row that was reaped.
	{
		name:      "a fence that restarts after reaping",
		group:     ofLocks,
		violation: "did not rise",
		edits: []edit{
			// The general statement starts a new row at 1.
			{
				file: "dialect/sqlite.go",
				old:  "{now}, {now}, {now})` + takeOver",
				new:  "{now}, 1, 1)` + takeOver",
			},
			// The faster statement, whose fence is the caller's time, never applies. So the general one is always used.
			{
				file: "dialect/sqlite.go",
				old:  "WHERE ?14 - {now} BETWEEN",
				new:  "WHERE false AND ?14 BETWEEN",
			},
		},
	},

	// A swap writes only if the record still has the version that the caller read.
	{
		name:      "a swap that ignores its version",
		group:     ofLocks,
		violation: "not linearizable",
		edits: []edit{{
			file: "dialect/records.go",
			old:  "AND version = ?`",
			new:  "AND ? IS NOT NULL`",
		}},
	},

	// A message whose consumer crashed is delivered again, unless its handler had committed a Complete.
	{
		name:       "a crash that counts as success",
		group:      ofServices,
		violation:  "was lost",
		workload:   protocol.Messages,
		faults:     []string{workerKilled},
		needsDrain: true,
		edits: []edit{{
			file: "internal/queue/policy.go",
			old:  "row.Completed || attempt.ending == succeeded {",
			new:  "row.Completed || attempt.ending == succeeded || attempt.ending == crashed {",
		}},
	},

	// Publish writes in the caller's transaction, so a message exists only if that transaction commits.
	{
		name:      "publishing outside the transaction",
		group:     ofServices,
		violation: "did not commit",
		workload:  protocol.Messages,
		edits: []edit{{
			file: "outbox/publish.go",
			old:  "if _, err := callerTx.Insert(ctx, insertion); err != nil {",
			new:  "_, _ = insertion, callerTx; go b.PublishNow(context.Background(), messages...); if err != nil {",
		}},
	},

	// Complete marks a delivery as done in the handler's transaction, so the handler's writes happen once.
	{
		name:      "a Complete that records nothing",
		group:     ofServices,
		violation: "wrote twice",
		workload:  protocol.Messages,
		edits: []edit{{
			file: "internal/queue/store/direct.go",
			old:  "SET completed = 1",
			new:  "SET completed = 0",
		}},
	},

	// Messages are copied to their consumer groups in the order of their ids, so each key's messages arrive in order.
	{
		name:      "giving messages out in reverse",
		group:     ofServices,
		violation: "out of order",
		workload:  protocol.Messages,
		edits: []edit{{
			file: "internal/queue/store/inflow.go",
			old:  "{among} ORDER BY seq`",
			new:  "{among} ORDER BY seq DESC`",
		}},
	},

	// Workers claim side by side, so each locks the rows that it reads before it claims them.
	{
		name:       "a claim of rows that are not locked",
		group:      ofServices,
		violation:  "two handlers",
		workload:   protocol.Messages,
		onPostgres: true,
		edits: []edit{{
			file: "internal/queue/store/read.go",
			old:  "ORDER BY due, {seq} LIMIT ? {skip_locked}`",
			new:  "ORDER BY due, {seq} LIMIT ?`",
		}},
	},

	// A row's place in its key is judged by all of the key's rows, and not only by those that no other worker has locked.
	{
		name:       "a claim that overlooks a locked row of its key",
		group:      ofServices,
		violation:  "out of order",
		workload:   protocol.Messages,
		onPostgres: true,
		edits: []edit{{
			file: "internal/queue/store/read.go",
			old:  "` ORDER BY queue, work_key, {seq} LIMIT 1)`",
			new:  "` ORDER BY queue, work_key, {seq} LIMIT 1 {skip_locked})`",
		}},
	},

	// A topic's floor passes a seq only once every transaction that may have drawn it has ended.
	{
		name:       "a topic's floor that passes an open transaction",
		group:      ofServices,
		violation:  "out of order",
		workload:   protocol.Messages,
		faults:     []string{oldSnapshot, protocol.LateCommit},
		onPostgres: true,
		edits: []edit{{
			file: "internal/queue/store/inflow_floors.go",
			old:  "if !stillWriting &&",
			new:  "if (true || !stillWriting) &&",
		}},
	},

	// A key's floor stays at its first row until that row is seen to have gone.
	{
		name:       "a key's floor that passes its first row",
		group:      ofServices,
		violation:  "out of order",
		workload:   protocol.Messages,
		faults:     []string{oldSnapshot, protocol.LateCommit},
		onPostgres: true,
		edits: []edit{{
			file: "internal/queue/floors.go",
			old:  "] = head.Seq",
			new:  "] = head.Seq + 1",
		}},
	},

	// A queue's floor is only a guess, so a full poll comes now and then, and finds the rows that lie below it.
	{
		name:       "a queue's floor that is never checked",
		group:      ofServices,
		violation:  "passed over",
		workload:   protocol.Messages,
		faults:     []string{oldSnapshot, protocol.LateCommit},
		onPostgres: true,
		edits: []edit{{
			file: "internal/queue/poller.go",
			old:  "if useFloors && scope == allQueues {",
			new:  "if false {",
		}},
	},

	// Another worker's rows are freed only by somebody who has taken that worker's lock, by when its handlers' contexts have ended.
	{
		name:      "freeing a live consumer's messages",
		group:     ofServices,
		violation: "two handlers",
		workload:  protocol.Messages,
		edits: []edit{{
			file: "internal/optin/leases.go",
			old:  "if !seemsLive && w.confirmGone(ctx, holder) {",
			new:  "if seemsLive || w.confirmGone(ctx, holder) {",
		}},
	},

	// A consumer group that subscribes while its topic keeps a history is given that history first.
	{
		name:       "a late group that starts from the present",
		group:      ofServices,
		violation:  "joined late",
		workload:   protocol.Messages,
		needsDrain: true,
		edits: []edit{{
			file: "outbox/history.go",
			old:  "case done.takesJoins:",
			new:  "case false:",
		}},
	},

	// A graceful stop fails no job. Two rules each see to that, so the break removes both.
	{
		name:      "a stop that refuses a job its next lock",
		group:     ofServices,
		violation: "graceful stop failed",
		workload:  protocol.Locks,
		faults:    []string{protocol.GracefulStop},
		edits: []edit{
			// During Shutdown, work that is under way may still take locks through its own context.
			{
				file: "shutdown.go",
				old:  "if !startsWork && ctx",
				new:  "if false && !startsWork && ctx",
			},
			// Work that fails because the stopping store refused it a call is interrupted, not failed.
			{
				file: "internal/loop/loop.go",
				old:  "case p.RefusedByStop(err):",
				new:  "case false:",
			},
		},
	},

	// A store reserves a connection while it renews locks, so a pool that the application has filled costs no lock.
	{
		name:      "no connection kept for renewals",
		group:     ofServices,
		violation: "a full pool cost a lock",
		workload:  protocol.Locks,
		faults:    []string{protocol.PoolUsedUp},
		edits: []edit{{
			file: "internal/sqldb/reserve.go",
			old:  "if db.neverReserves ||",
			new:  "if true || db.neverReserves ||",
		}},
	},

	// A rollback also compensates the saga's current step if that step's outcome is unknown, since it may have had an effect.
	{
		name:       "a skipped undo",
		group:      ofServices,
		violation:  "not conserved",
		workload:   protocol.Sagas,
		needsDrain: true,
		edits: []edit{{
			file: "internal/sagas/progress/giveup.go",
			old:  "b.Status == Done || b.MayHaveEffect",
			new:  "b.Status == Done",
		}},
	},

	// A branch is stored as started before its first call, so a rollback after a crash knows that it may have had an effect.
	{
		name:       "a branch that starts before that is stored",
		group:      ofServices,
		violation:  "neither kept nor undone",
		workload:   protocol.Sagas,
		faults:     []string{workerKilled},
		needsDrain: true,
		edits: []edit{{
			file: "internal/sagas/progress/calls.go",
			old:  "if !branch.Started {",
			new:  "if false {",
		}},
	},

	// A branch's updates are applied to the latest state, and not to the one that the branch was given.
	{
		name:       "an update that is lost",
		group:      ofServices,
		violation:  "an update was lost",
		workload:   protocol.Sagas,
		needsDrain: true,
		edits: []edit{{
			file: "internal/sagas/plan.go",
			old:  "call.change(stateJSON)",
			new:  "call.change(call.call.StateJSON)",
		}},
	},

	// A barrier's Do or Try lets no work through if the request is a repeat, or comes after its Cancel.
	{
		name:       "a missing barrier",
		group:      ofServices,
		violation:  "not conserved",
		workload:   protocol.Sagas,
		needsDrain: true,
		edits: []edit{{
			file: "barrier/rules.go",
			old:  "\t\treturn false, answerRepeat(ctx, r, stateCancelled, ErrCancelled)",
			new:  "return true, nil",
		}},
	},

	// A saga's progress is written only if its row is as the writer last saw it, so a worker that has lost the saga cannot move it.
	{
		name:      "an unfenced late write",
		group:     ofServices,
		violation: "after its end",
		workload:  protocol.Sagas,
		faults:    []string{workerStopped},
		edits: []edit{
			// A write that goes alone has the condition in its SQL.
			{
				file: "internal/queue/store/direct.go",
				old:  "strings.Join(columnsOf(where), \" = ? AND \") + ` = ?`",
				new:  "where[0].Column + ` = ? AND COALESCE(?, ?, ?, ?, ?) IS NOT NULL`",
			},
			// Writes that share a commit lock their rows, and compare them in Go.
			{
				file: "internal/sagas/sagastore/save.go",
				old:  "case save.From != nil && row.stamp == *save.From:",
				new:  "case save.From != nil:",
			},
		},
	},

	// A step's images commit or roll back together with its writes.
	{
		name:       "an image stored outside the step's transaction",
		group:      ofServices,
		violation:  "still has a claim or an image",
		workload:   protocol.Undo,
		needsDrain: true,
		edits: []edit{{
			file: "undo/undo.go",
			old:  "	records := l.recordsIn(ctx, tx)\n",
			new: `outside, err := l.host.DB().Pool().BeginTx(ctx, nil)
				if err != nil {
					return err
				}
				defer outside.Commit()
				records := l.recordsIn(ctx, outside)
				`,
		}},
	},

	// An addition is undone by subtracting from what the counter has now.
	{
		name:       "an undo that overwrites",
		group:      ofServices,
		violation:  "do not add up",
		workload:   protocol.Undo,
		needsDrain: true,
		edits: []edit{{
			file: "undo/restore.go",
			old:  "return now.Minus(delta)",
			new:  "return counter.Before",
		}},
	},

	// A refusal is committed, since the saga will not undo the step, and a copy of the request may still be on its way.
	{
		name:       "a refusal that leaves no mark",
		group:      ofServices,
		violation:  "not conserved",
		workload:   protocol.Undo,
		needsDrain: true,
		edits: []edit{{
			file: "saga/sagahttp/rules.go",
			old:  "case message.MustFinish:",
			new:  "case true:",
		}},
	},

	// A coordinator stores its decision before it commits any branch, so a recoverer ends the other branches the same way.
	{
		name:       "a commit sent before the decision is stored",
		group:      ofServices,
		violation:  "not conserved",
		workload:   protocol.XA,
		faults:     []string{workerKilled, atBank + protocol.RequestLost},
		needsDrain: true,
		edits: []edit{{
			file: "xa/commit.go",
			old:  "proposal := t.newProposal(branches)",
			new: "if !slices.ContainsFunc(branches, func(b *Branch) bool { return b.participant.carriesDecision() }) { return nil }\n" +
				"proposal := t.newProposal(branches)",
		}},
	},

	// A recoverer stores a decision to abort before it rolls a branch back, so a slow coordinator can no longer decide to commit.
	{
		name:       "a recoverer that aborts without recording that",
		group:      ofServices,
		violation:  "not as its end said",
		workload:   protocol.XA,
		faults:     []string{partition},
		needsDrain: true,
		edits: []edit{{
			file: "xa/recover.go",
			old:  "decision, err := c.decisions.abortUnlessDecided(ctx, tx)",
			new:  "found, err := c.decisions.read(ctx, []txID{tx}); decision := found[tx].decision()",
		}},
	},

	// A decision to commit is pinned against reaping during recovery, since MariaDB can stop listing a branch that is still prepared.
	{
		name:      "a decision that is reaped too soon",
		group:     ofRetention,
		violation: "not conserved",
		edits: []edit{{
			file: "xa/storage_retention.go",
			old:  "pinSQL, pinOffset, []byte(tx)",
			new:  "pinSQL, int64(0), []byte(tx)",
		}},
	},

	// A lock that has been downgraded still keeps writers out.
	{
		name:      "a downgrade that lets a writer in",
		group:     ofLocks,
		violation: "conflicting holders overlap",
		edits: []edit{{
			file: "dialect/claims.go",
			old:  "SET weight = 1, capacity = ?",
			new:  "SET weight = 0, capacity = ?",
		}},
	},

	// Cancel leaves a message alone while a consumer has it.
	{
		name:      "a cancel that ignores consumers",
		group:     ofServices,
		violation: "after it had been cancelled",
		workload:  protocol.Messages,
		faults:    []string{protocol.Latency},
		edits: []edit{{
			file: "outbox/cancel.go",
			old:  "rows[seq].State == store.Running",
			new:  "rows[seq].State == store.Done",
		}},
	},

	// A limiter allows an event only once that has been committed.
	{
		name:      "a limiter that allows what it could not commit",
		group:     ofServices,
		violation: "too many events",
		workload:  protocol.Limits,
		faults:    []string{protocol.RequestLost},
		edits: []edit{{
			file: "ratelimit/storage.go",
			old:  "if err != nil {\n\t\treturn nil, err\n\t}\n\treturn results, nil",
			new:  "if results == nil {\n\t\treturn nil, err\n\t}\n\treturn results, nil",
		}},
	},
}

// breaksIn returns the deliberate breaks of one group.
func breaksIn(group breakGroup) []deliberateBreak {
	var found []deliberateBreak
	for _, broken := range deliberateBreaks {
		if broken.group == group {
			found = append(found, broken)
		}
	}
	return found
}
