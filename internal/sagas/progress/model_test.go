package progress

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A model goes through every mix of success, refusal, unknown outcome, crash, decision, sleep, signal, timeout, deadline and abort, for one saga.
type model struct {
	t     *testing.T
	steps []Step
	width int
	// all has every branch. thorough adds a Local step that commits itself, and an operator who marks calls as done.
	all      []BranchID
	thorough bool
}

func (m model) index(step string) int {
	return slices.IndexFunc(m.steps, func(s Step) bool { return s.Name == step })
}

func (m model) world(s scene, code *modelCode) World {
	w := World{
		Now:            present,
		Started:        present,
		AbortRequested: s.aborted,
		Running:        map[BranchID]bool{},
		Signalled:      func(step string) bool { return s.steps[m.index(step)].signalled },
		Code:           code,
	}
	if s.late {
		w.Started = longAgo
	}
	for _, id := range s.running() {
		w.Running[id] = true
	}
	return w
}

// drive returns what the driver's next act may lead to, for every answer to the decisions that come after those in script.
func (m model) drive(s scene, script []answer) []scene {
	code := &modelCode{width: m.width, script: script}
	next := []scene{m.driveWith(s, code)}
	for question := len(script); question < len(code.asked); question++ {
		step := code.asked[question]
		for other := enter + 1; other < answers; other++ {
			if other == passOver && !step.If && !step.ForEach {
				continue
			}
			entered := make([]answer, question-len(script))
			next = append(next, m.drive(s, slices.Concat(script, entered, []answer{other}))...)
		}
	}
	return next
}

// driveWith stores the next progress if that is new, and otherwise makes its calls.
func (m model) driveWith(s scene, code *modelCode) scene {
	w := m.world(s, code)
	p := s.stored
	if s.crashed {
		p = p.AfterCrash(Crash{Count: 1}, w)
	}
	p, move := p.Next(w)
	m.checkMove(s, move)

	for question, step := range code.asked {
		facts := &s.steps[m.index(step.Name)]
		m.require(!facts.entered && !facts.skipped, "a decision is made again", s)
		answer := code.answerTo(question)
		facts.entered = answer == enter
		facts.asleep = answer == enter && step.NotBefore
		facts.skipped = answer == passOver
		if answer == fail {
			s = m.trouble(s, m.index(step.Name))
		}
	}
	if s.crashed || !p.Same(s.stored) {
		s.stored = p
		s.crashed = false
		return s
	}

	for _, id := range move.Calls {
		action := p.NextAction(id)
		m.checkCall(s, id, action)
		branch := s.branch(id)
		branch.running = modelActions[action]
		branch.undoCalled = branch.undoCalled || action == Undo
		branch.confirmCalled = branch.confirmCalled || action == Confirm
	}
	return s
}

// touch notes that a Do has had its effect, or may have.
func (m model) touch(s scene, id BranchID) scene {
	s.branch(id).touched = true
	s.pivotOpen = s.pivotOpen || m.steps[id.Step].Pivot
	return s
}

// unknown notes that nobody knows the outcome of a branch's call.
func (m model) unknown(s scene, id BranchID) scene {
	if s.branch(id).running == callDo && !m.steps[id.Step].Local {
		return m.touch(s, id)
	}
	return s
}

func (m model) succeed(s scene, id BranchID, action modelAction) scene {
	switch action {
	case callDo:
		s = m.touch(s, id)
		s.branch(id).done = true
	case callUndo:
		s.branch(id).undone = true
	default:
		s.branch(id).confirmed = true
	}
	return s
}

// trouble notes something that may make a step fail.
func (m model) trouble(s scene, step int) scene {
	if m.steps[step].Optional || m.steps[m.top(step)].Optional {
		s.steps[step].troubled = true
	} else {
		s.mayFail = true
	}
	return s
}

// refuse notes the refusal of a Do.
func (m model) refuse(s scene, id BranchID) scene {
	afterPivot := false
	for step := range id.Step {
		afterPivot = afterPivot || (m.steps[step].Pivot && s.steps[step].branches[0].done)
	}
	optional := m.steps[id.Step].Optional || m.steps[m.top(id.Step)].Optional
	m.require(s.stored.MustFinish(id) == (afterPivot && !optional), "MustFinish is wrong", s)
	s.refused = s.refused || (!afterPivot && !optional)
	if m.steps[id.Step].Pivot { // its refusal is final, so only an earlier pivot can have had an effect
		s.pivotOpen = afterPivot
	}
	return s
}

// end has a call that is under way end with a result.
func (m model) end(s scene, id BranchID, result Result) scene {
	action := s.branch(id).running
	switch {
	case result.Outcome == Succeeded:
		s = m.succeed(s, id, action)
	case action != callDo:
	case result.TxEnd == TxCommitted:
		s = m.touch(s, id)
	case result.Outcome == Refused:
		s = m.refuse(s, id)
	default:
		s = m.unknown(s, id)
	}
	if action == callDo && (result.Outcome == Refused || result.Outcome == Failed) {
		s = m.trouble(s, id.Step)
	}

	s.branch(id).running = noCall
	s.stored = s.stored.After(id, result, oneRetry, present)
	return s
}

// crash loses the calls that are under way. The next driver has only what was stored, so the progress goes through its stored form.
func (m model) crash(s scene) scene {
	for _, id := range s.running() {
		s = m.unknown(s, id)
		s.branch(id).running = noCall
	}
	s.crashed = true

	decoded, err := Decode(s.stored.Encode())
	require.NoError(m.t, err)
	s.stored, err = decoded.WithItems(s.stored.ChangedItems(Progress{}))
	require.NoError(m.t, err)

	for _, id := range m.all {
		if s.stored.Phase == Doing && m.top(id.Step) == s.stored.At && !m.steps[id.Step].Local {
			s.branch(id).doubted = true
		}
	}
	return s
}

// markedDone returns the scenes in which an operator has done a call by hand.
func (m model) markedDone(s scene) []scene {
	var next []scene
	for id, branch := range s.stored.openCalls() {
		action := s.stored.ActionOf(id)
		if s.aborted && s.stored.AtPivot() {
			continue
		}
		marked := m.succeed(s, id, modelActions[action])
		var err error
		marked.stored, err = s.stored.MarkDone(Target{Step: m.steps[id.Step].Name, Item: branch.Item}, action, "me", present)
		require.NoError(m.t, err)
		next = append(next, marked)
	}
	return next
}

var possibleResults = []Result{
	{Outcome: Succeeded},
	{Outcome: Refused},
	{Outcome: Failed},
	{Outcome: Failed, Permanent: true},
	{Outcome: Interrupted},
	{Outcome: Interrupted, Stopped: true},
}

// following returns every scene that can come next. The first that differs from s is that of a world in which all goes well.
func (m model) following(s scene) []scene {
	var next []scene
	running := s.running()
	for _, id := range running {
		for _, result := range possibleResults {
			next = append(next, m.end(s, id, result))
		}
		if m.steps[id.Step].Local && m.thorough {
			next = append(next, m.end(s, id, CommittedItself))
		}
	}
	next = append(next, m.drive(s, nil)...)
	next = append(next, m.outsideEvents(s)...)
	if m.thorough && len(running) == 0 && !s.crashed {
		next = append(next, m.markedDone(s)...)
	}
	if !s.crashed {
		next = append(next, m.crash(s))
	}
	return next
}

// outsideEvents returns the scenes in which time has passed, a signal has come, or the saga has been aborted.
func (m model) outsideEvents(s scene) []scene {
	var next []scene
	with := func(change func(*scene)) {
		changed := s
		change(&changed)
		next = append(next, changed)
	}

	with(func(n *scene) {
		n.stored = edited(s.stored, func(stage *Stage) {
			stage.Due = 0
			for _, branch := range stage.Branches {
				branch.Due = 0
			}
		})
	})
	for index, step := range m.steps {
		stage := s.stored.Stage(index)
		if s.steps[index].asleep {
			with(func(n *scene) {
				n.steps[index].asleep = false
				stage.Wake = min(stage.Wake, longAgo)
				n.stored.setStage(index, stage)
			})
		}
		if step.Await {
			with(func(n *scene) { n.steps[index].signalled = true })
		}
	}
	for index := range m.steps {
		stage := s.stored.Stage(index)
		if stage.WaitingSince == present && s.stored.WaitAt(index) == Await {
			with(func(n *scene) {
				*n = m.trouble(s, index)
				stage.WaitingSince = longAgo
				n.stored.setStage(index, stage)
			})
		}
	}
	// An abort outweighs the deadline, so the model need not have the deadline pass after one.
	if s.stored.MayRollBack() && !s.aborted {
		with(func(n *scene) { n.late = true })
		with(func(n *scene) { n.aborted = true })
	}
	return next
}

// explore visits every scene that can be reached, and returns how many there are.
func (m model) explore() int {
	m.all = m.branches()
	first := scene{stored: New(m.steps, "", time.Hour)}
	numbers := map[sceneKey]int{first.key(): 0}
	// ifAllGoesWell has the number of the scene that follows each scene in such a world, and -1 for a saga that is over.
	var ifAllGoesWell []int

	scenes := []scene{first}
	for number := 0; number < len(scenes); number++ {
		s := scenes[number]
		ifAllGoesWell = append(ifAllGoesWell, -1)
		if s.stored.Over() {
			m.checkEnd(s)
			continue
		}
		ifAllGoesWell[number] = number
		for _, next := range m.following(s) {
			m.checkRollbackHasCause(next)
			next = m.simplified(next)
			key := next.key()
			nextNumber, seen := numbers[key]
			if !seen {
				nextNumber = len(scenes)
				numbers[key] = nextNumber
				next.stored = edited(next.stored, forgetCounts)
				scenes = append(scenes, next)
			}
			if ifAllGoesWell[number] == number {
				ifAllGoesWell[number] = nextNumber
			}
		}
	}

	for number, s := range scenes {
		for moves := 0; number >= 0; moves++ {
			m.require(moves < 100, "it does not end", s)
			number = ifAllGoesWell[number]
		}
	}
	return len(scenes)
}

// simplified drops the facts that neither a transition nor a rule will read again, so that scenes which differ only in those are one.
func (m model) simplified(s scene) scene {
	s.late = s.late && s.stored.MayRollBack() && !s.aborted
	if s.stored.Phase == Undoing || s.stored.Phase == Undone {
		s.aborted = true
		s.refused = false
	}
	s.mayFail = s.mayFail && s.stored.Phase == Doing && !s.aborted
	for index := range m.steps {
		step := &s.steps[index]
		if s.stored.Phase != Doing || s.stored.At > m.top(index) {
			step.signalled = m.steps[index].Await
			step.asleep = false
		}
		for i := range step.branches {
			branch := &step.branches[i]
			branch.doubted = branch.doubted && !branch.touched && !branch.undone
		}
	}
	return s
}

// forgetCounts makes a stage the same whichever way the model has first come to it.
func forgetCounts(stage *Stage) {
	for _, branch := range stage.Branches {
		branch.Calls = 0
		branch.Interruptions = 0
		branch.History = nil
	}
}
