package progress

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// This file has the states of the model. model_test.go has its moves, and model_rules_test.go what must hold of them.

// In the model the time stands still. It passes by moving what is stored into the past.
const (
	longAgo = sqldb.Time(1)
	present = sqldb.Time(1e12)
)

const (
	mostModelSteps = 5
	modelItems     = 2
)

// A scene is one state of the model: a saga's row, and the facts that the model keeps by itself.
type scene struct {
	stored Progress
	facts
}

// facts say what the saga's driver is doing, and what the participants have seen.
type facts struct {
	crashed bool
	aborted bool
	late    bool
	// refused is set once a refusal has made a rollback certain.
	refused bool
	// mayFail is set once a step that is not optional has had a failure.
	mayFail bool
	// pivotOpen is set if a pivot may have had its effect.
	pivotOpen bool
	steps     [mostModelSteps]stepFacts
}

type stepFacts struct {
	// entered or skipped is set once the step's decision has been stored.
	entered, skipped bool
	asleep           bool
	signalled        bool
	// troubled is set if anything has happened that may make the step fail.
	troubled bool
	branches [modelItems]branchFacts
}

type branchFacts struct {
	// running is the call that is under way, if any.
	running                 modelAction
	done, undone, confirmed bool
	// touched is set if a Do may have had an effect, and doubted if a crash has left no way to know that it has not.
	touched, doubted          bool
	undoCalled, confirmCalled bool
}

// A modelAction is an Action in one byte.
type modelAction uint8

const (
	noCall modelAction = iota
	callDo
	callUndo
	callConfirm
)

var modelActions = map[Action]modelAction{Do: callDo, Undo: callUndo, Confirm: callConfirm}

func (f *facts) branch(id BranchID) *branchFacts { return &f.steps[id.Step].branches[id.Index] }

// running returns the branches that have a call under way, in order.
func (f *facts) running() []BranchID {
	var ids []BranchID
	for step := range f.steps {
		for index, branch := range f.steps[step].branches {
			if branch.running != noCall {
				ids = append(ids, BranchID{Step: step, Index: index})
			}
		}
	}
	return ids
}

// A sceneKey is what matters of a scene, in a form that can be compared.
type sceneKey struct {
	stored string
	facts
}

// key drops the texts, the history and the counts that could grow without end, since no decision in the model depends on those.
func (s scene) key() sceneKey {
	p := s.stored
	key := append(make([]byte, 0, 128), p.Phase...)
	key = appendFlags(key, p.ForwardOnly, p.Pivoted, p.Cause != "")
	key = binary.AppendVarint(key, int64(p.At))
	for step := range p.Steps {
		stage := p.Stage(step)
		key = append(append(key, '|'), stage.State...)
		if p.Phase == Doing && p.Top(step) == p.At { // no transition reads the gate of any other step
			key = appendFlags(key, stage.Wake != 0, stage.Wake > present, stage.WaitingSince != 0, stage.WaitingSince == present, stage.Signalled)
			key = appendAttempts(key, stage.Attempts)
		}
		for _, branch := range stage.Branches {
			key = append(append(key, ','), branch.Status...)
			key = appendAttempts(appendFlags(key, branch.Started), branch.Attempts)
		}
	}
	return sceneKey{stored: string(key), facts: s.facts}
}

func appendAttempts(key []byte, a Attempts) []byte {
	return appendFlags(key, a.Errors > 0, a.MayHaveEffect, a.Due > present, a.Stuck != "")
}

func appendFlags(key []byte, flags ...bool) []byte {
	var bits byte
	for i, flag := range flags {
		if flag {
			bits |= 1 << i
		}
	}
	return append(key, bits)
}

// edited returns the progress with a change to each stage that exists. The change gets its own copies of the branches.
func edited(p Progress, change func(*Stage)) Progress {
	p.History = nil
	p.stages = slices.Clone(p.stages)
	for step, old := range p.stages {
		if old == nil {
			continue
		}
		stage := *old
		stage.Branches = nil
		for _, branch := range old.Branches {
			stage.Branches = append(stage.Branches, new(*branch))
		}
		change(&stage)
		p.stages[step] = &stage
	}
	return p
}

var oneRetry = retry.Policy{Delays: []time.Duration{time.Second}}

// An answer is what a step's code decides.
type answer int

const (
	enter answer = iota
	passOver
	fail
	answers
)

// modelCode gives the answers that it has been told to, and enter after those. So a decision may differ each time, as after a deploy.
type modelCode struct {
	width  int
	script []answer
	asked  []Step
}

func (c *modelCode) answerTo(question int) answer {
	if question < len(c.script) {
		return c.script[question]
	}
	return enter
}

func (c *modelCode) Decide(step Step) Decision {
	c.asked = append(c.asked, step)
	switch c.answerTo(len(c.asked) - 1) {
	case fail:
		return Decision{Failure: "boom"}
	case passOver:
		return Decision{Skip: step.If}
	default:
	}

	var decision Decision
	if step.NotBefore {
		decision.Wake = present.Add(time.Hour)
	}
	if step.ForEach {
		decision.Items = []string{"x", "y"}
	}
	return decision
}

func (*modelCode) AwaitTimeout(Step) time.Duration { return time.Minute }
func (*modelCode) Retry(Step) retry.Policy         { return oneRetry }
func (c *modelCode) Width(Step) int                { return c.width }
