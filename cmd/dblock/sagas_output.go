package main

import (
	"cmp"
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
	Holder   string        `json:"holder,omitempty"`
	Since    time.Time     `json:"since,omitzero"`
}

// entryJSON has the fields of saga.Entry.
type entryJSON struct {
	Step     string       `json:"step,omitempty"`
	Action   saga.Action  `json:"action,omitempty"`
	Outcome  saga.Outcome `json:"outcome"`
	Attempts int          `json:"attempts,omitempty"`
	Time     time.Time    `json:"time"`
	Detail   string       `json:"detail,omitempty"`
}

type timelineJSON struct {
	sagaJSON
	History []entryJSON `json:"history"`
}

var sagaFormat = listFormat[admin.Saga]{
	header: []string{"NAME", "ID", "STANDING", "NEXT CALL", "ATTEMPTS", "STARTED", "HELD BY", "ERROR"},
	row: func(info admin.Saga) []string {
		return []string{
			info.Name,
			info.ID,
			string(info.Standing),
			formatCall(info.Action, info.Step),
			strconv.Itoa(info.Attempts),
			formatTime(info.Started),
			formatHolder(info),
			info.Error,
		}
	},
	json: func(info admin.Saga) any { return sagaJSON(info) },
}

func timelineReport(timeline admin.Timeline) report {
	value := timelineJSON{sagaJSON: sagaJSON(timeline.Saga), History: []entryJSON{}}
	for _, entry := range timeline.History {
		value.History = append(value.History, entryJSON(entry))
	}
	return report{table: timelineTable(timeline), json: value}
}

// timelineTable has the saga's start, its history, the call that is under way, and the call that comes next.
func timelineTable(timeline admin.Timeline) [][]string {
	info := timeline.Saga
	table := [][]string{
		{"TIME", "CALL", "OUTCOME", "ATTEMPTS", "DETAIL"},
		{formatTime(info.Started), noValue, "started", "", ""},
	}
	for _, entry := range timeline.History {
		call := formatCall(entry.Action, entry.Step)
		attempts := blankIfZero(entry.Attempts)
		table = append(table, []string{formatTime(entry.Time), call, string(entry.Outcome), attempts, entry.Detail})
	}

	nextCall := formatCall(info.Action, info.Step)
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
