package progress

import (
	"fmt"
	"slices"
	"testing"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// A shape is one step of a saga, followed by its children if it is a group.
type shape []Step

func single(steps ...Step) []shape {
	var shapes []shape
	for _, step := range steps {
		shapes = append(shapes, shape{step})
	}
	return shapes
}

func group(head Step, children ...Step) shape {
	head.Children = len(children)
	steps := shape{head}
	for _, child := range children {
		child.Child = true
		steps = append(steps, child)
	}
	return steps
}

// everyStep returns every combination of the first so many flags that Open allows a step to have. The first five are those of a straight saga.
func everyStep(flags int) []Step {
	var steps []Step
	for bits := range 1 << flags {
		has := func(flag int) bool { return bits&(1<<flag) != 0 }
		step := Step{
			Local: has(0), Pivot: has(1), Await: has(2), Undo: has(3), Confirm: has(4),
			Optional: has(5), ForEach: has(6), If: has(7), NotBefore: has(8),
		}
		badPivot := step.Pivot && (step.Undo || step.Optional || step.ForEach)
		if !badPivot && (!step.ForEach || !step.Await) {
			steps = append(steps, step)
		}
	}
	return steps
}

const straightFlags, allFlags = 5, 9

var (
	plain     = Step{Undo: true}
	tcc       = Step{Undo: true, Confirm: true}
	local     = Step{Undo: true, Local: true}
	awaiting  = Step{Undo: true, Await: true}
	pivot     = Step{Pivot: true}
	optional  = Step{Undo: true, Confirm: true, Optional: true}
	perItem   = Step{Undo: true, ForEach: true}
	sleeping  = Step{Undo: true, If: true, NotBefore: true}
	undoless  = Step{Confirm: true}
	usual     = single(plain, local, tcc, awaiting, pivot)
	usualKids = []Step{tcc, local, awaiting, optional, sleeping, undoless}

	usualWorkflows = slices.Concat(
		single(optional, perItem, sleeping, Step{Undo: true, ForEach: true, Optional: true}, Step{Undo: true, Await: true, Optional: true}),
		[]shape{group(Step{}, plain, local), group(Step{Optional: true}, tcc, plain)},
	)
)

// explorer counts the sagas that one test explores.
type explorer struct {
	t             *testing.T
	thorough      bool
	sagas, scenes int
}

func newExplorer(t *testing.T, thorough bool) *explorer {
	e := &explorer{t: t, thorough: thorough}
	t.Cleanup(func() { t.Logf("%d sagas, %d scenes", e.sagas, e.scenes) })
	return e
}

// explore goes through every saga whose first step has one of the first shapes, whose second has one of the second, and so on.
func (e *explorer) explore(width int, shapes ...[]shape) {
	e.grow(width, nil, shapes)
}

func (e *explorer) grow(width int, steps []Step, rest [][]shape) {
	if len(rest) > 0 {
		for _, next := range rest[0] {
			e.grow(width, slices.Concat(steps, next), rest[1:])
		}
		return
	}
	for i := range steps {
		steps[i].Name = fmt.Sprint(i)
	}
	e.sagas++
	e.scenes += model{t: e.t, steps: steps, width: width, thorough: e.thorough}.explore()
}

// everyPair returns a group with the given head for each two of the children, whatever their order.
func everyPair(head Step, children []Step) []shape {
	var shapes []shape
	for i, first := range children {
		for _, second := range children[i:] {
			shapes = append(shapes, group(head, first, second))
		}
	}
	return shapes
}

func TestEveryShortSagaEndsOneOfTwoWays(t *testing.T) {
	t.Parallel()
	newExplorer(t, true).explore(2, slices.Concat(single(everyStep(straightFlags)...), usualWorkflows))
}

func TestLoadEveryStraightSagaEndsOneOfTwoWays(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	every := single(everyStep(straightFlags)...)
	newExplorer(t, false).explore(1, every, every)
	newExplorer(t, true).explore(1, usual, usual, usual)
}

func TestLoadEveryKindOfStepEndsOneOfTwoWays(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	e := newExplorer(t, true)
	e.explore(2, single(everyStep(allFlags)...))
	e.explore(1, usualWorkflows)
}

func TestLoadEveryKindOfGroupEndsOneOfTwoWays(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	e := newExplorer(t, false)
	e.explore(2, everyPair(Step{}, usualKids))
	e.explore(2, everyPair(Step{Optional: true}, usualKids))
	e.explore(2, []shape{
		group(Step{}, perItem, plain),
		group(Step{Optional: true}, perItem, local),
		group(Step{If: true, NotBefore: true, Await: true}, plain, awaiting),
		group(Step{If: true, NotBefore: true, Await: true, Optional: true}, plain, tcc),
	})
}

func TestLoadEveryWorkflowStepFitsBesideTheOthers(t *testing.T) {
	testdb.Slow(t)
	t.Parallel()
	e := newExplorer(t, false)
	e.explore(2, usual, usualWorkflows)
	e.explore(2, usualWorkflows, usual)
	e.explore(2, single(optional, sleeping), usualWorkflows)
	e.explore(2, single(optional), single(pivot), single(optional, sleeping))
}
