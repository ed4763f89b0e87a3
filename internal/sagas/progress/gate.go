package progress

import (
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/retry"
	"github.com/dblock/dblock/internal/sqldb"
)

// A step's gate has three parts, in this order: its decision, its sleep and the wait for its signal.
// A group's children come to their own gates once the group has passed its gate.

// The limits on a step's items.
const (
	MaxItems     = 1000
	MaxItemBytes = 512
)

// A Decision is what a step's If, NotBefore and ForEach have answered.
type Decision struct {
	Skip bool
	// Wake is in the past, or 0, if the step need not sleep.
	Wake  sqldb.Time
	Items []string
	// Failure is the text of an error or a panic. If it is set, the other fields mean nothing.
	Failure string
}

// open reports whether a step has passed its gate.
func (p Progress) open(step int) bool {
	stage := p.Stage(step)
	return stage.State == Entered && stage.Wake == 0 && (!p.Steps[step].Await || stage.Signalled)
}

// stepsAtGates returns the steps that the saga has reached, and that have yet to pass their gates.
func (p Progress) stepsAtGates() []int {
	if p.Phase != Doing || !p.InStep() || p.Halting() {
		return nil
	}
	first, end := p.At, p.At+1
	if p.open(p.At) {
		first, end = p.At+1, p.end(p.At)
	}
	var steps []int
	for step := first; step < end; step++ {
		state := p.Stage(step).State
		mayStillRun := state == Undecided || state == Entered
		if mayStillRun && !p.open(step) && !p.finished(step) {
			steps = append(steps, step)
		}
	}
	return steps
}

// gateAction says what a step that is at its gate is waiting for. A decision counts as part of the Do.
func (p Progress) gateAction(step int) Action {
	stage := p.Stage(step)
	switch {
	case stage.State == Undecided && (p.Steps[step].NeedsDecision() || !p.Steps[step].Await):
		return Do
	case stage.Wake != 0:
		return Sleep
	default:
		return Await
	}
}

// gateTime returns when time alone will move a step that is at its gate, or 0 for never.
func (p Progress) gateTime(step int, w World) sqldb.Time {
	stage := p.Stage(step)
	switch {
	case stage.State == Undecided:
		return stage.Due
	case stage.Wake != 0:
		return stage.Wake
	}
	timeout := w.Code.AwaitTimeout(p.Steps[step])
	if timeout <= 0 || stage.Stuck != "" {
		return 0
	}
	return stage.WaitingSince.Add(timeout)
}

// moveThroughGate takes a step through the next part of its gate, and reports false if the step has to wait.
func (p *Progress) moveThroughGate(step int, w World) bool {
	stage := p.Stage(step)
	switch {
	case stage.Due > w.Now || stage.Wake > w.Now:
		return false
	case stage.State == Undecided:
		p.decide(step, w)
		return true
	case stage.Wake != 0:
		stage.Wake = 0
		p.setStage(step, stage)
		p.noteStep(step, Sleep, Succeeded, "", w.Now)
		return true
	default:
		return p.await(step, w)
	}
}

func (p *Progress) decide(step int, w World) {
	var decision Decision
	if p.Steps[step].NeedsDecision() {
		decision = w.Code.Decide(p.Steps[step])
	}

	refusal := refusalOf(decision.Items)
	switch {
	case decision.Failure != "":
		p.afterFailedDecision(step, Result{Text: decision.Failure}, w)
	case refusal != "":
		p.afterFailedDecision(step, Result{Text: refusal, Permanent: true}, w)
	case decision.Skip || (p.Steps[step].ForEach && len(decision.Items) == 0):
		p.skip(step)
		p.noteStep(step, Do, Skipped, "", w.Now)
	default:
		stage := enteredStage(p.Steps[step], decision.Items)
		if decision.Wake > w.Now {
			stage.Wake = min(decision.Wake, w.Now.Add(retry.LongestDelay))
		}
		p.setStage(step, stage)
	}
}

// refusalOf says what is wrong with a list of items, if anything is.
func refusalOf(items []string) string {
	if len(items) > MaxItems {
		return fmt.Sprintf("its ForEach has returned %d items: the most is %d", len(items), MaxItems)
	}
	seen := make(map[string]bool, len(items))
	for _, item := range items {
		if len(item) > MaxItemBytes {
			return fmt.Sprintf("its ForEach has returned an item of %d bytes: the most is %d", len(item), MaxItemBytes)
		}
		if seen[item] {
			return fmt.Sprintf("its ForEach has returned the item %.100q twice", item)
		}
		seen[item] = true
	}
	return ""
}

func enteredStage(step Step, items []string) Stage {
	stage := Stage{State: Entered, Items: len(items)}
	for _, item := range items {
		stage.Branches = append(stage.Branches, &Branch{Item: item})
	}
	if !step.ForEach && !step.IsGroup() {
		stage.Branches = []*Branch{{}}
	}
	return stage
}

// skip has the saga pass over a step, and over its children.
func (p *Progress) skip(step int) {
	for member := step; member < p.end(step); member++ {
		p.setStage(member, Stage{State: PassedOver})
	}
}

// afterFailedDecision treats the failure as that of a call which has had no effect.
func (p *Progress) afterFailedDecision(step int, result Result, w World) {
	p.noteStep(step, Do, Failed, result.Text, w.Now)
	stage := p.Stage(step)
	stage.Calls++
	exhausted := stage.countError(result, w.Code.Retry(p.Steps[step]), w.Now)
	// With no delay at all, one call of Next could try the decision for ever.
	stage.Due = max(stage.Due, w.Now.Add(time.Millisecond))
	p.setStage(step, stage)
	if exhausted {
		p.failAtGate(step, p.describeStep(step)+": "+result.Text, w.Now)
	}
}

// await looks for a step's signal, and reports whether that has changed anything.
func (p *Progress) await(step int, w World) bool {
	stage := p.Stage(step)
	timeout := w.Code.AwaitTimeout(p.Steps[step])
	switch {
	case w.Signalled(p.Steps[step].Name):
		stage.Signalled = true
		stage.Stuck = ""
		p.setStage(step, stage)
		p.noteStep(step, Await, Succeeded, "", w.Now)
	case stage.WaitingSince == 0:
		stage.WaitingSince = w.Now
		p.setStage(step, stage)
	case timeout == NoAwaitTimeout || stage.Stuck != "":
		return false
	case timeout == 0:
		stage.Stuck = p.describeStep(step) + ": a deploy has removed its Await, and the saga has no record of its timeout: signal it, or abort it"
		p.setStage(step, stage)
	case w.Now < stage.WaitingSince.Add(timeout):
		return false
	default:
		cause := fmt.Sprintf("%s: no signal came in %v", p.describeStep(step), timeout)
		p.noteStep(step, Await, Failed, cause, w.Now)
		p.failAtGate(step, cause, w.Now)
	}
	return true
}
