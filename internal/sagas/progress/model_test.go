package progress

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// In the model the time stands still. It passes by moving what is stored into the past.
const (
	longAgo = sqldb.Time(1)
	present = sqldb.Time(1e12)
)

// A stage is what matters of a Progress, in a form that can be compared.
type stage struct {
	phase       Phase
	forwardOnly bool
	pivoted     bool
	Position
}

// stageOf drops the counts that could grow without end, and that no decision in the model depends on.
func stageOf(p Progress) stage {
	p.Calls = 0
	p.Interruptions = 0
	p.Errors = min(p.Errors, 2)
	return stage{phase: p.Phase, forwardOnly: p.ForwardOnly, pivoted: p.Pivoted, Position: p.Position}
}

// A scene is one state of the model: a saga's row, its driver, and what the participants have seen. The arrays are by step.
type scene struct {
	stored stage
	// calling is where the call that is under way was made from. Its phase is empty if there is no such call.
	calling stage
	crashed bool
	aborted bool
	late    bool

	signalled, done, undone, confirmed [3]bool
	// touched is set if a Do may have had an effect, and doubted if a crash has left no way to know that it has not.
	touched, doubted          [3]bool
	undoCalled, confirmCalled bool
	// pivotOpen is set if a pivot may have had its effect.
	pivotOpen bool
}

type model struct {
	t     *testing.T
	steps []Step
}

func (m model) progress(s stage) Progress {
	return Progress{Steps: m.steps, Deadline: time.Hour, Phase: s.phase, ForwardOnly: s.forwardOnly, Pivoted: s.pivoted, Position: s.Position}
}

func (m model) world(s scene) World {
	started := present
	if s.late {
		started = longAgo
	}
	return World{
		Now:            present,
		Started:        started,
		AbortRequested: s.aborted,
		Signalled:      func(step string) bool { return s.signalled[step[0]-'0'] },
		AwaitTimeout:   func(Step) time.Duration { return time.Minute },
	}
}

func (m model) require(ok bool, what string, s scene) {
	if !ok {
		require.FailNow(m.t, what, "steps: %+v\nscene: %+v", m.steps, s)
	}
}

// drive is the driver's next act, when it has no call under way.
func (m model) drive(s scene) scene {
	stored := m.progress(s.stored)
	p := stored
	if s.crashed {
		p = p.AfterCrash(Crash{Count: 1}, m.world(s))
	}
	p, move := p.Next(m.world(s))
	if !move.Call || s.crashed || !p.SameCall(stored) {
		s.stored = stageOf(p)
		s.crashed = false
		return s
	}

	s.calling = stageOf(p)
	m.checkCall(s, p)
	s.undoCalled = s.undoCalled || p.Action() == Undo
	s.confirmCalled = s.confirmCalled || p.Action() == Confirm
	return s
}

// checkCall has the rules for when a call may be made.
func (m model) checkCall(s scene, p Progress) {
	for i, step := range m.steps {
		switch p.Action() {
		case Do:
			m.require(s.done[i] == (i < p.At) && !s.undoCalled && !s.confirmCalled, "a Do is out of turn", s)
			m.require(i != p.At || !step.Await || s.signalled[i], "a Do has not waited for its signal", s)
		case Confirm:
			m.require(s.done[i] && !s.undoCalled, "a Confirm is out of turn", s)
		default:
			m.require(!s.confirmCalled && !s.pivotOpen, "an Undo comes after a Confirm or a pivot", s)
			m.require(i <= p.At || !m.needsUndo(s, i), "a later step has not been undone", s)
			mayHaveEffect := s.touched[i] || s.doubted[i]
			m.require(i != p.At || (step.Undo && mayHaveEffect), "a step that had no effect is undone", s)
		}
	}
}

// checkEnd has the rules for a saga that is over.
func (m model) checkEnd(s scene) {
	for i, step := range m.steps {
		if s.stored.phase == Finished {
			stepDone := s.done[i] && s.confirmed[i] == step.Confirm
			m.require(stepDone && !s.undoCalled && !s.aborted, "it is done, but not wholly", s)
		} else {
			m.require(!m.needsUndo(s, i) && !s.confirmCalled && !s.pivotOpen, "it is rolled back, but not wholly", s)
		}
	}
}

func (m model) needsUndo(s scene, i int) bool {
	return m.steps[i].Undo && s.touched[i] && !s.undone[i]
}

// touch notes that the Do which is under way has had its effect, or may have.
func (m model) touch(s scene) scene {
	s.touched[s.calling.At] = true
	s.pivotOpen = s.pivotOpen || m.steps[s.calling.At].Pivot
	return s
}

// unknown notes that nobody knows the outcome of the call that is under way.
func (m model) unknown(s scene) scene {
	if s.calling.phase == Doing && !m.steps[s.calling.At].Local {
		return m.touch(s)
	}
	return s
}

// end has the call that is under way end with a result.
func (m model) end(s scene, result Result) scene {
	p := m.progress(s.calling)
	switch {
	case result.Outcome == Succeeded && p.Phase == Doing:
		s = m.touch(s)
		s.done[p.At] = true
	case result.Outcome == Succeeded && p.Phase == Undoing:
		s.undone[p.At] = true
	case result.Outcome == Succeeded:
		s.confirmed[p.At] = true
	case result.TxEnd == TxCommitted && p.Phase == Doing:
		s = m.touch(s)
	case result.Outcome != Refused:
		s = m.unknown(s)
	case p.AtPivot(): // its refusal is final, so only an earlier pivot can have had an effect
		s.pivotOpen = slices.ContainsFunc(m.steps[:p.At], func(step Step) bool { return step.Pivot })
	}

	oneRetry := retry.Policy{Delays: []time.Duration{time.Second}}
	p, _ = p.After(result, oneRetry, present).Next(m.world(s))
	s.stored = stageOf(p)
	s.calling = stage{}
	return s
}

func (m model) crash(s scene) scene {
	if s.calling.phase != "" {
		s = m.unknown(s)
	}
	s.calling = stage{}
	s.crashed = true
	if s.stored.phase == Doing && !m.steps[s.stored.At].Local {
		s.doubted[s.stored.At] = true
	}
	return s
}

var possibleResults = []Result{
	{Outcome: Succeeded},
	{Outcome: Refused},
	{Outcome: Failed},
	{Outcome: Failed, Permanent: true},
	{Outcome: Interrupted},
	{Outcome: Interrupted, Stopped: true},
}

// following returns every scene that can come next. The first is that of a world in which all goes well.
func (m model) following(s scene) []scene {
	var next []scene
	with := func(change func(*scene)) {
		changed := s
		change(&changed)
		if changed != s {
			next = append(next, changed)
		}
	}

	if s.calling.phase == "" {
		with(func(n *scene) { *n = m.drive(s) })
	} else {
		for _, result := range possibleResults {
			next = append(next, m.end(s, result))
		}
		if m.steps[s.calling.At].Local && len(m.steps) != 2 { // there are too many sagas of two steps
			next = append(next, m.end(s, CommittedItself))
		}
	}

	with(func(n *scene) { n.stored.Due = 0 })
	for i, step := range m.steps {
		with(func(n *scene) { n.signalled[i] = step.Await })
	}
	with(func(n *scene) { n.stored.WaitingSince = min(n.stored.WaitingSince, longAgo) })
	with(func(n *scene) { n.late = true })
	with(func(n *scene) { n.aborted = n.aborted || m.progress(s.stored).MayRollBack() })
	with(func(n *scene) { *n = m.crash(s) })
	return next
}

// explore visits every scene that can be reached, and returns how many there are.
func (m model) explore() int {
	first := scene{stored: stage{phase: Doing}}
	seen := map[scene]bool{first: true}
	canEnd := map[scene]bool{}
	for queue := []scene{first}; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if m.progress(s.stored).Over() {
			m.checkEnd(s)
			continue
		}
		for _, next := range m.following(s) {
			if !seen[next] {
				seen[next] = true
				queue = append(queue, next)
			}
		}
		m.checkCanEnd(s, canEnd)
		canEnd[s] = true
	}
	return len(seen)
}

// checkCanEnd requires that the saga ends if all goes well from here on.
func (m model) checkCanEnd(from scene, known map[scene]bool) {
	s := from
	for moves := 0; !known[s] && !m.progress(s.stored).Over(); moves++ {
		m.require(moves < 50, "it does not end", from)
		s = m.following(s)[0]
	}
}

// allKinds returns every combination of flags that a step may have.
func allKinds() []Step {
	var kinds []Step
	for flags := range 32 {
		step := Step{Local: flags&1 > 0, Pivot: flags&2 > 0, Await: flags&4 > 0, Undo: flags&8 > 0, Confirm: flags&16 > 0}
		if !step.Pivot || !step.Undo {
			kinds = append(kinds, step)
		}
	}
	return kinds
}

var usualKinds = []Step{{Undo: true}, {Undo: true, Local: true}, {Undo: true, Confirm: true}, {Undo: true, Await: true}, {Pivot: true}}

// exploreAll goes through every mix of success, refusal, unknown outcome, crash, signal,
// timeout, deadline and abort, for every saga of this length whose steps are of these kinds.
func exploreAll(t *testing.T, kinds []Step, length int) {
	var sagas, scenes int
	var grow func(steps []Step)
	grow = func(steps []Step) {
		if len(steps) == length {
			sagas++
			scenes += model{t: t, steps: steps}.explore()
			return
		}
		for _, step := range kinds {
			step.Name = fmt.Sprint(len(steps))
			grow(append(slices.Clip(steps), step))
		}
	}
	grow(nil)
	t.Logf("%d steps: %d sagas, %d scenes", length, sagas, scenes)
}

func TestEveryShortSagaEndsOneOfTwoWays(t *testing.T) {
	exploreAll(t, allKinds(), 1)
	exploreAll(t, usualKinds, 2)
}

func TestEverySagaEndsOneOfTwoWays(t *testing.T) {
	testdb.Slow(t)
	exploreAll(t, allKinds(), 2)
	exploreAll(t, usualKinds, 3)
}
