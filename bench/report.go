package main

import (
	"fmt"
	"strings"
	"time"
)

// A table is a list of rows, the first of which is the header.
type table [][]string

// String returns the table as Markdown.
func (t table) String() string {
	var text strings.Builder
	for i, row := range t {
		fmt.Fprintln(&text, "|", strings.Join(row, " | "), "|")
		if i == 0 {
			fmt.Fprintln(&text, "|"+strings.Repeat(" --- |", len(row)))
		}
	}
	return text.String()
}

// These functions format a table's cells.

func rounded(number float64) string { return fmt.Sprintf("%.0f", number) }

func millis(duration time.Duration) string { return fmt.Sprintf("%.2f", duration.Seconds()*1000) }

func seconds(duration time.Duration) string { return fmt.Sprintf("%.1f", duration.Seconds()) }

func ratio[T ~int64 | ~float64](value, baseline T) string {
	return fmt.Sprintf("%.2f", float64(value)/float64(baseline))
}
