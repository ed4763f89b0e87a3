//go:build linux

package main

import (
	"context"
	"log"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dblock/dblock/internal/testing/soak/history"
)

// now reads the machine's monotonic clock, whose readings can be compared between processes.
func now() int64 {
	var reading unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading); err != nil {
		log.Fatal(err)
	}
	return reading.Nano()
}

// epoch numbers the periods of this length, alike in every worker.
func epoch(length time.Duration) int64 { return now() / int64(length) }

// report writes an event at once, so that a kill loses nothing.
func (w *worker) report(event history.Event) {
	w.outputMu.Lock()
	err := w.output.Encode(event)
	w.outputMu.Unlock()
	if err != nil {
		log.Fatal(err)
	}
}

// reportWhileLive waits until ctx ends or length has passed. It reports the event before the wait, and again after it, with To
// set to the last time at which ctx was seen to be live. If ctx has ended already, it reports nothing and returns false.
//
// The clock is always read before the context, so each report is true even of a process that was suspended between the two.
// The caller must have set From, which is the first such reading.
func (w *worker) reportWhileLive(ctx context.Context, event *history.Event, length time.Duration) bool {
	event.To = event.From
	if ctx.Err() != nil {
		return false
	}
	w.report(*event)

	for event.To-event.From < int64(length) {
		time.Sleep(min(length, 2*time.Millisecond))
		reading := now()
		if ctx.Err() != nil {
			break
		}
		event.To = reading
	}
	w.report(*event)
	return true
}
