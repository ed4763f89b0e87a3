package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"
	"unicode/utf16"

	"golang.org/x/term"

	"github.com/dblock/dblock/internal/admin"
)

// printStderrf writes one line to standard error, after the program's name.
func printStderrf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "dblock:", admin.Visible(fmt.Sprintf(format, args...)))
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// escapeForJSON is [admin.Visible] for encoded JSON. It is needed because encoding/json lets DEL and the C1 controls through.
func escapeForJSON(text string) string {
	return admin.EscapeNonGraphic(text, func(r rune) string {
		var escaped string
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}

// collapseSpaces puts text on one line, with one space between its words.
func collapseSpaces(text string) string { return strings.Join(strings.Fields(text), " ") }

// noValue fills a table's cell that has nothing to show.
const noValue = "-"

func orNoValue(text string) string { return cmp.Or(text, noValue) }

// formatTime writes a time in this host's zone.
func formatTime(t time.Time) string {
	if t.IsZero() {
		return noValue
	}
	return t.Local().Format("2006-01-02 15:04:05 MST")
}
