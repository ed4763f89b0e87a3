package progress

import (
	"slices"

	"github.com/stretchr/testify/require"
)

// These rules go by the model's own facts, and not by what the progress says.

func (m model) require(ok bool, what string, s scene) {
	if !ok {
		require.FailNow(m.t, what, "width: %d\nfacts: %+v\nprogress: %s\nitems: %s", m.width, s.facts, s.stored.Encode(), itemsOf(s.stored))
	}
}

func itemsOf(p Progress) (all [][]byte) {
	for _, item := range p.ChangedItems(Progress{}) {
		all = append(all, item.Progress)
	}
	return all
}

// branches returns every branch that the saga may come to have.
func (m model) branches() []BranchID {
	var ids []BranchID
	for index, step := range m.steps {
		if !step.IsGroup() {
			ids = append(ids, BranchID{Step: index})
		}
		if step.ForEach {
			ids = append(ids, BranchID{Step: index, Index: 1})
		}
	}
	return ids
}

func (m model) top(step int) int { return Progress{Steps: m.steps}.Top(step) }

func (m model) skipped(s scene, step int) bool {
	return s.steps[step].skipped || s.steps[m.top(step)].skipped
}

// groupMayBeDropped reports whether a step is in an optional group that has a reason to fail.
func (m model) groupMayBeDropped(s scene, step int) bool {
	top := m.top(step)
	if top == step || !m.steps[top].Optional {
		return false
	}
	for member := top; member <= top+m.steps[top].Children; member++ {
		if s.steps[member].troubled && (member == top || !m.steps[member].Optional) {
			return true
		}
	}
	return false
}

// mayBeDropped reports whether the saga has a reason to go on without a branch.
func (m model) mayBeDropped(s scene, id BranchID) bool {
	failedItself := m.steps[id.Step].Optional && s.steps[id.Step].troubled && !s.branch(id).done
	return failedItself || m.groupMayBeDropped(s, id.Step)
}

func (m model) settled(s scene, id BranchID) bool {
	return s.branch(id).done || m.skipped(s, id.Step) || m.mayBeDropped(s, id)
}

func (m model) needsUndo(s scene, id BranchID) bool {
	branch := s.branch(id)
	return m.steps[id.Step].Undo && branch.touched && !branch.undone
}

// checkCall has the rules for when a call may be made.
func (m model) checkCall(s scene, id BranchID, action Action) {
	branch := s.branch(id)
	m.require(branch.running == noCall && !m.skipped(s, id.Step), "a branch is called twice at once, or although it was skipped", s)
	m.checkNeighbours(s, id)

	switch action {
	case Do:
		m.checkDo(s, id)
	case Confirm:
		m.require(branch.done && !branch.undoCalled && !branch.confirmed && !s.aborted, "a branch must not be confirmed", s)
		for _, other := range m.all {
			m.require(m.settled(s, other) && s.branch(other).running != callDo, "a Confirm comes before a Do", s)
			m.require(!s.branch(other).undoCalled || m.mayBeDropped(s, other), "a Confirm comes after a rollback", s)
		}
	default:
		m.checkUndo(s, id)
	}
}

// checkNeighbours has the rules for what may run at once.
func (m model) checkNeighbours(s scene, id BranchID) {
	callsByStep := map[int]int{id.Step: 1}
	for _, other := range s.running() {
		m.require(m.top(other.Step) == m.top(id.Step), "calls of different steps overlap", s)
		m.require(!m.steps[other.Step].Local || !m.steps[id.Step].Local, "Local branches overlap", s)
		callsByStep[other.Step]++
	}
	m.require(len(callsByStep) <= m.width && callsByStep[id.Step] <= m.width, "more branches run than the width allows", s)
}

func (m model) checkDo(s scene, id BranchID) {
	branch := s.branch(id)
	m.require(!branch.done && !branch.undoCalled && !s.refused && !s.aborted, "a Do is no longer wanted", s)
	for _, index := range []int{id.Step, m.top(id.Step)} {
		step, facts := m.steps[index], s.steps[index]
		m.require(facts.entered || !step.NeedsDecision(), "a Do comes before its decision is stored", s)
		m.require(!facts.asleep && (facts.signalled || !step.Await), "a Do has not waited", s)
	}
	for _, other := range m.all {
		facts := s.branch(other)
		m.require(other.Step >= m.top(id.Step) || m.settled(s, other), "a Do comes before that of an earlier step", s)
		m.require(!facts.confirmCalled && (!facts.undoCalled || m.mayBeDropped(s, other)), "a Do comes after a Confirm or a rollback", s)
	}
}

func (m model) checkUndo(s scene, id BranchID) {
	branch := s.branch(id)
	m.require(m.steps[id.Step].Undo && (branch.touched || branch.doubted), "a branch that had no effect is undone", s)
	m.require(!branch.confirmCalled && !branch.undone, "an Undo comes after its Confirm, or after its own success", s)
	if m.steps[id.Step].Optional && m.mayBeDropped(s, id) {
		return
	}
	for _, other := range m.all {
		m.require(s.branch(other).running != callDo, "an Undo has not waited for a running branch", s)
		if !m.mayBeDropped(s, id) {
			m.require(!s.branch(other).confirmCalled && !s.pivotOpen, "an Undo comes after a Confirm or a pivot", s)
			m.require(m.top(other.Step) <= m.top(id.Step) || !m.needsUndo(s, other), "a later step has not been undone", s)
		}
	}
}

// checkMove has the rules for a move as a whole.
func (m model) checkMove(s scene, move Move) {
	anyDoRunning := slices.ContainsFunc(s.running(), func(id BranchID) bool { return s.branch(id).running == callDo })
	m.require(move.Interrupt == Do || !anyDoRunning || (!s.refused && !s.aborted), "a running branch is not interrupted", s)
	for _, id := range s.running() {
		m.require(move.Interrupt != Undo || m.mayBeDropped(s, id), "a call that holds nothing up is interrupted", s)
	}
	m.require(move.Until == 0 || move.Until > present, "the driver would spin", s)
}

func (m model) checkRollbackHasCause(s scene) {
	m.require(!s.stored.RollingBack() || s.aborted || s.late || s.mayFail, "it rolls back although only an optional step has failed", s)
}

// checkEnd has the rules for a saga that is over.
func (m model) checkEnd(s scene) {
	m.require(len(s.running()) == 0, "it has ended while a call is under way", s)
	if s.stored.Phase == Undone {
		for _, id := range m.all {
			m.require(!m.needsUndo(s, id) && !s.branch(id).confirmCalled && !s.pivotOpen, "it is rolled back, but not wholly", s)
		}
		return
	}

	m.require(!s.aborted && !s.refused, "it is done, although it had to roll back", s)
	for _, id := range m.all {
		m.require(m.kept(s, id) || m.gone(s, id), "it is done, but a branch is neither kept nor undone", s)
		for _, other := range m.all {
			inOneGroup := m.top(id.Step) == m.top(other.Step) && m.steps[id.Step].Child
			groupHasFailed := !m.kept(s, other) && !m.steps[other.Step].Optional && !m.skipped(s, other.Step)
			m.require(!inOneGroup || !groupHasFailed || m.gone(s, id), "it is done, but only a part of a group is undone", s)
		}
	}
}

func (m model) kept(s scene, id BranchID) bool {
	branch := s.branch(id)
	return branch.done && !branch.undoCalled && branch.confirmed == m.steps[id.Step].Confirm
}

func (m model) gone(s scene, id BranchID) bool {
	excused := m.skipped(s, id.Step) || m.mayBeDropped(s, id)
	return excused && !m.needsUndo(s, id) && !s.branch(id).confirmCalled
}
