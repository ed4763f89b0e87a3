package main

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/saga"
)

// sagaJSON has the fields of saga.Info.
type sagaJSON struct {
	Name     string        `json:"name"`
	ID       string        `json:"id"`
	Standing saga.Standing `json:"standing"`
	Step     string        `json:"step,omitempty"`
	Action   saga.Action   `json:"action,omitempty"`
	Attempts int           `json:"attempts"`
	Error    string        `json:"error,omitempty"`
	Started  time.Time     `json:"started"`
	Next     time.Time     `json:"next,omitzero"`
	Wakes    time.Time     `json:"wakes,omitzero"`
	Holder   string        `json:"holder,omitempty"`
	Since    time.Time     `json:"since,omitzero"`
}

// entryJSON has the fields of saga.Entry.
type entryJSON struct {
	Step     string       `json:"step,omitempty"`
	Item     string       `json:"item,omitempty"`
	Action   saga.Action  `json:"action,omitempty"`
	Outcome  saga.Outcome `json:"outcome"`
	Attempts int          `json:"attempts,omitempty"`
	Time     time.Time    `json:"time"`
	Detail   string       `json:"detail,omitempty"`
}

// stepJSON is a saga.StepInfo. Item is a pointer because the empty string is an item too.
type stepJSON struct {
	Step     string          `json:"step"`
	Item     *string         `json:"item,omitempty"`
	Status   saga.StepStatus `json:"status"`
	Action   saga.Action     `json:"action,omitempty"`
	Attempts int             `json:"attempts,omitempty"`
	Error    string          `json:"error,omitempty"`
	Next     time.Time       `json:"next,omitzero"`
	Branches []stepJSON      `json:"branches,omitempty"`
}

func stepsJSON(steps []saga.StepInfo) []stepJSON {
	values := []stepJSON{}
	for _, step := range steps {
		value := stepJSON{
			Step:     step.Step,
			Status:   step.Status,
			Action:   step.Action,
			Attempts: step.Attempts,
			Error:    step.Error,
			Next:     step.Next,
			Branches: stepsJSON(step.Branches),
		}
		if step.IsItem {
			value.Item = &step.Item
		}
		values = append(values, value)
	}
	return values
}

type timelineJSON struct {
	sagaJSON
	Steps   []stepJSON  `json:"steps"`
	History []entryJSON `json:"history"`
}

var sagaFormat = listFormat[admin.Saga]{
	header: []string{"NAME", "ID", "STANDING", "NEXT CALL", "ATTEMPTS", "STARTED", "HELD BY", "ERROR"},
	row: func(info admin.Saga) []string {
		return []string{
			info.Name,
			info.ID,
			string(info.Standing),
			formatNextCall(info),
			strconv.Itoa(info.Attempts),
			formatTime(info.Started),
			formatHolder(info),
			info.Error,
		}
	},
	json: func(info admin.Saga) any { return sagaJSON(info) },
}

func timelineReport(timeline admin.Timeline) report {
	value := timelineJSON{sagaJSON: sagaJSON(timeline.Saga), Steps: stepsJSON(timeline.Steps), History: []entryJSON{}}
	for _, entry := range timeline.History {
		value.History = append(value.History, entryJSON(entry))
	}
	blankLine := [][]string{nil}
	return report{table: slices.Concat(treeTable(timeline.Steps), blankLine, timelineTable(timeline)), json: value}
}

// treeTable has a row for each step, and under that a row for each of its branches.
func treeTable(steps []saga.StepInfo) [][]string {
	table := [][]string{{"STEP", "STATUS", "ATTEMPTS", "UNTIL", "LAST ERROR"}}
	for _, step := range steps {
		table = appendTree(table, step, "", "")
	}
	return table
}

// appendTree draws a step after the lines in lead, and its branches after those in indent.
func appendTree(table [][]string, step saga.StepInfo, lead, indent string) [][]string {
	label := step.Step
	if step.IsItem {
		label = step.Item
	}
	table = append(table, []string{lead + label, string(step.Status), blankIfZero(step.Attempts), formatTime(step.Next), step.Error})

	for i, branch := range step.Branches {
		if i < len(step.Branches)-1 {
			table = appendTree(table, branch, indent+"├─ ", indent+"│  ")
		} else {
			table = appendTree(table, branch, indent+"└─ ", indent+"   ")
		}
	}
	return table
}

// timelineTable has the saga's start, its history, the call that is under way, and the call that comes next.
func timelineTable(timeline admin.Timeline) [][]string {
	info := timeline.Saga
	table := [][]string{
		{"TIME", "CALL", "OUTCOME", "ATTEMPTS", "DETAIL"},
		{formatTime(info.Started), noValue, "started", "", ""},
	}
	for _, entry := range timeline.History {
		call := formatCall(entry.Action, entry.Step+" "+entry.Item)
		attempts := blankIfZero(entry.Attempts)
		table = append(table, []string{formatTime(entry.Time), call, string(entry.Outcome), attempts, entry.Detail})
	}

	nextCall := formatNextCall(info)
	if info.Claimed() {
		table = append(table, []string{formatTime(info.Since), nextCall, "under way", "", "held by " + formatHolder(info)})
	}
	if !info.Ended() {
		outcome := "next: " + string(info.Standing)
		table = append(table, []string{formatTime(info.Next), nextCall, outcome, blankIfZero(info.Attempts), info.Error})
	}
	return table
}

// formatCall names a call, as in "undo charge".
func formatCall(action saga.Action, step string) string {
	return orNoValue(strings.TrimSpace(string(action) + " " + step))
}

// formatNextCall also says when a sleeping saga wakes.
func formatNextCall(info admin.Saga) string {
	if info.Action == saga.Sleep {
		return info.Step + " wakes at " + formatTime(info.Wakes)
	}
	return formatCall(info.Action, info.Step)
}

// formatHolder says which process has claimed a saga, and since when.
func formatHolder(info admin.Saga) string {
	if !info.Claimed() {
		return noValue
	}
	return cmp.Or(info.Holder, "a dead process") + " since " + formatTime(info.Since)
}

func blankIfZero(count int) string {
	if count == 0 {
		return ""
	}
	return strconv.Itoa(count)
}
