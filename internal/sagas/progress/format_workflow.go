package progress

import (
	"encoding/json"
	"fmt"
	"slices"
)

const workflowFormat = 2

// workflow is format 2. The branches of items are stored apart, one [Item] each, so that a write costs the same however many there are.
//
// A release that knows only format 1 must not drive a workflow, and must not mistake its outcome. So while the saga is open, the key "steps"
// has a text where that release expects a list. The release then takes the progress for damaged, and keeps its bytes as they are. Once
// the saga has ended that key is left out, and the release finds the phase and the cause where it expects them.
type workflow struct {
	Format int    `json:"format"`
	Notice string `json:"steps,omitempty"`
	Course
	Steps     []Step      `json:"workflow"`
	Stages    []*Stage    `json:"stages"`
	History   []Entry     `json:"log,omitempty"`
	Outline   Outline     `json:"outline,omitzero"`
	Unawaited []unawaited `json:"unawaited,omitempty"`
}

// unawaited names a step whose signal is no longer wanted: see [SkippedPattern].
type unawaited struct {
	Step string `json:"without"`
}

func (p Progress) asWorkflow() workflow {
	stored := workflow{
		Format:  workflowFormat,
		Course:  p.Course,
		Steps:   p.Steps,
		Stages:  slices.Clone(p.stages),
		History: p.History,
		Outline: p.Outline(),
	}
	if !p.Over() {
		stored.Notice = "needs a later release"
	}
	for index, step := range p.Steps {
		stage := p.Stage(index)
		leftOut := stage.State == PassedOver || stage.State == Dropped || p.Stage(p.Top(index)).State == Dropping
		if step.Await && leftOut {
			stored.Unawaited = append(stored.Unawaited, unawaited{Step: step.Name})
		}
		if stage.Items > 0 {
			stage.Branches = nil
			stored.Stages[index] = &stage
		}
	}
	return stored
}

func decodeWorkflow(encoded []byte) (Progress, error) {
	var stored workflow
	err := json.Unmarshal(encoded, &stored)
	if stored.Format > workflowFormat {
		return Progress{}, fmt.Errorf("it has format %d, which needs a later release of dblock", stored.Format)
	}
	if err != nil {
		return Progress{}, err
	}

	p := Progress{Steps: stored.Steps, Course: stored.Course, History: stored.History, stages: stored.Stages}
	if err := p.checkIndexes(); err != nil {
		return Progress{}, err
	}
	if len(p.stages) != len(p.Steps) {
		return Progress{}, errInconsistent
	}
	for index, step := range p.Steps {
		stage := p.Stage(index)
		childrenFit := step.Children >= 0 && p.end(index) <= len(p.Steps)
		if !childrenFit || stage.Items > MaxItems || slices.Contains(stage.Branches, nil) {
			return Progress{}, errInconsistent
		}
		if stage.Items > 0 {
			p.storedOutline = &stored.Outline
		}
	}
	return p, nil
}

// An Item is the stored form of an item's branch.
type Item struct {
	ID   BranchID
	Text string
	// Progress is the rest of the [Branch], as JSON.
	Progress []byte
}

// HasItems reports whether any step has been given items.
func (p Progress) HasItems() bool {
	return slices.ContainsFunc(p.stages, func(stage *Stage) bool { return stage != nil && stage.Items > 0 })
}

// LacksItems reports whether the saga has items that have yet to be read.
func (p Progress) LacksItems() bool { return p.storedOutline != nil }

// WithItems completes a progress that has just been decoded. It ignores the items of a step that has been entered since.
func (p Progress) WithItems(items []Item) (Progress, error) {
	branches := make([][]*Branch, len(p.Steps))
	for step := range p.Steps {
		branches[step] = make([]*Branch, max(p.Stage(step).Items, 0))
	}
	for _, item := range items {
		id := item.ID
		knownStep := id.Step >= 0 && id.Step < len(branches)
		if !knownStep || id.Index < 0 || id.Index >= len(branches[id.Step]) {
			continue
		}
		branch := &Branch{Item: item.Text}
		if err := json.Unmarshal(item.Progress, branch); err != nil {
			return Progress{}, err
		}
		branches[id.Step][id.Index] = branch
	}

	for step, read := range branches {
		if len(read) == 0 {
			continue
		}
		// The items of a saga that has expired may be reaped before its row.
		if slices.Contains(read, nil) && !p.Over() {
			return Progress{}, fmt.Errorf("an item of the %s is missing", p.describeStep(step))
		}
		stage := p.Stage(step)
		stage.Branches = slices.DeleteFunc(read, func(branch *Branch) bool { return branch == nil })
		p.setStage(step, stage)
	}
	p.storedOutline = nil
	return p, nil
}

// ChangedItems returns the items that transitions have changed since p was derived from earlier, which may be the zero value.
func (p Progress) ChangedItems(earlier Progress) []Item {
	var items []Item
	for step, stage := range p.stages {
		if stage == nil || stage.Items == 0 {
			continue
		}
		var before []*Branch
		if earlier.stages != nil {
			before = earlier.Stage(step).Branches
		}
		for index, branch := range stage.Branches {
			if index >= len(before) || before[index] != branch {
				items = append(items, Item{ID: BranchID{Step: step, Index: index}, Text: branch.Item, Progress: marshal(branch)})
			}
		}
	}
	return items
}

// HasItem reports whether an item's branch is exactly as given.
func (p Progress) HasItem(item Item) bool {
	branches := p.Stage(item.ID.Step).Branches
	return item.ID.Index < len(branches) && slices.Equal(marshal(branches[item.ID.Index]), item.Progress)
}
