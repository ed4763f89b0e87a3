package release

import (
	"testing"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

func awaitShown(e *harness.Env, n node, name, id, want string) {
	e.Until(id+" is "+want, func() bool { return n.ask("trip", "show", name, id) == want })
}

func TestASagaThatOneReleaseLeavesInAnyStateIsFinishedByTheOther(t *testing.T) {
	const (
		shipped = "[hold note pay ship mail keep]"
		aborted = "aborted [hold note erase free]"
		waiting = "waiting await pay 0"
	)
	// request is what the first node is asked once the saga waits, and left is the state that it leaves the saga in.
	parcels := []struct{ id, request, left, end string }{
		{id: "fail-hold", left: "running do hold 1", end: shipped},
		{id: "hang-hold", left: "running do hold 0", end: shipped},
		{id: "fail-note", left: "running do note 1", end: shipped},
		{id: "waiting", left: waiting, end: shipped},
		{id: "hang-pay", request: "signal", end: shipped},
		{id: "fail-ship", request: "signal", left: "running do ship 1", end: shipped},
		{id: "hang-ship", request: "signal", left: "running do ship 0", end: shipped},
		{id: "stick-mail", request: "signal", left: "stuck do mail 1", end: shipped},
		{id: "stick-keep", request: "signal", left: "stuck confirm hold 1", end: shipped},
		{id: "hang-keep", request: "signal", left: "running confirm hold 0", end: shipped},
		{id: "done", request: "signal", left: "done   0", end: shipped},
		{id: "fail-erase", request: "abort", left: "undoing undo note 1", end: aborted},
		{id: "stick-free", request: "abort", left: "stuck undo hold 1", end: aborted},
		{id: "hang-free", request: "abort", left: "undoing undo hold 0", end: aborted},
		{id: "aborted", request: "abort", left: "aborted   0", end: aborted},
	}

	inBothOrders(t, func(e *harness.Env, first node, startSecond func() node) {
		first.do("work", "parcel", "troubled")
		for _, parcel := range parcels {
			first.do("trip", "start", "parcel", parcel.id)
		}
		for _, parcel := range parcels {
			if parcel.request != "" {
				awaitShown(e, first, "parcel", parcel.id, waiting)
				first.do("trip", parcel.request, "parcel", parcel.id)
			}
			if parcel.left != "" {
				awaitShown(e, first, "parcel", parcel.id, parcel.left)
			}
		}
		first.do("await-hung", "5")
		first.kill()

		second := startSecond()
		for _, parcel := range parcels {
			if parcel.left != "" {
				e.Equal(parcel.left, second.ask("trip", "show", "parcel", parcel.id), "both releases read the row alike")
			}
			if parcel.request == "" {
				second.do("trip", "signal", "parcel", parcel.id)
			}
			second.ask("trip", "retry", "parcel", parcel.id) // this is a conflict for a saga that has ended
		}
		second.do("work", "parcel")
		for _, parcel := range parcels {
			e.Equal(parcel.end, second.ask("trip", "wait", "parcel", parcel.id), parcel.id)
		}
	})
}

func TestTheReleaseNeitherDrivesNorMisreadsAWorkflow(t *testing.T) {
	testdb.Slow(t)
	releasedProgram, todaysProgram := buildNodes(t)

	harness.Each(t, func(e *harness.Env) {
		today := startNode(e.T, todaysProgram, "today", e.Database)
		old := startNode(e.T, releasedProgram, "old", e.Database)
		oldCaller := startNode(e.T, releasedProgram, "old caller", e.Database)
		storedProgress := func() (progress string) {
			e.NoError(e.DB.QueryRowContext(e.Ctx, `SELECT progress FROM dblock_sagas ORDER BY seq LIMIT 1`).Scan(&progress))
			return progress
		}

		// While the release is alone with the saga, it claims the saga again and again, and only puts it back.
		today.do("trip", "start", "tour", "kept")
		today.do("trip", "start", "tour", "aborted")
		before := storedProgress()
		old.do("work", "tour")
		oldCaller.send("trip", "run", "tour", "kept")
		e.Until("the release has had each saga", func() bool { return e.Number(`SELECT MIN(claims) FROM dblock_sagas`) >= 3 })
		for _, verb := range []string{"signal", "abort", "retry"} {
			e.Contains(old.ask("trip", verb, "tour", "kept"), "error:")
		}
		e.Equal(before, storedProgress())

		today.do("work", "tour")
		old.send("trip", "wait", "tour", "aborted")
		for _, id := range []string{"kept", "aborted"} {
			awaitShown(e, today, "tour", id, "waiting await pay 0")
		}
		today.do("trip", "signal", "tour", "kept")
		today.do("trip", "abort", "tour", "aborted")
		e.Equal("[book1 book2 pay]", oldCaller.readAnswer())
		e.Equal("aborted [book1 book2 free2 free1]", old.readAnswer())

		ended := storedProgress()
		for _, verb := range []string{"signal", "abort", "retry"} {
			e.Contains(old.ask("trip", verb, "tour", "kept"), "error:")
		}
		e.Equal(ended, storedProgress())
		e.Equal("done   0", old.ask("trip", "show", "tour", "kept"))
		e.Equal("aborted   0", old.ask("trip", "show", "tour", "aborted"))
	})
}
