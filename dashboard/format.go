package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html/template"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dblock/dblock/internal/admin"
)

var templateFunctions = template.FuncMap{
	"link":     link,
	"text":     visible,
	"escape":   url.QueryEscape,
	"count":    count,
	"duration": roughly,
	"payload":  payload,
	"tone":     tone,
}

// visible is [admin.Visible], but keeps line breaks.
func visible(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = admin.Visible(line)
	}
	return strings.Join(lines, "\n")
}

// count marks a number at which counting has stopped.
func count(n int) string {
	if n >= admin.CountLimit {
		return strconv.Itoa(admin.CountLimit) + "+"
	}
	return strconv.Itoa(n)
}

// roughly returns a duration in its largest unit.
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d/time.Millisecond)
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d/time.Hour)
	default:
		return fmt.Sprintf("%d days", d/day)
	}
}

// These bound what a page shows of one payload.
const (
	shownText   = 16 << 10
	shownBinary = 512
)

// payload returns the start of a payload: as indented JSON, as text, or in hexadecimal. JSON is never decoded, so its numbers stay exact.
func payload(data []byte) string {
	if !utf8.Valid(data) {
		return hex.Dump(data[:min(len(data), shownBinary)]) + sizeNote(data, shownBinary)
	}
	var indented bytes.Buffer
	if len(data) <= shownText && json.Indent(&indented, data, "", "  ") == nil && indented.Len() <= 4*shownText {
		return visible(indented.String())
	}
	return visible(strings.ToValidUTF8(string(data[:min(len(data), shownText)]), "")) + sizeNote(data, shownText)
}

func sizeNote(data []byte, shown int) string {
	if len(data) <= shown {
		return ""
	}
	return fmt.Sprintf("\n… the first %d of %d bytes", shown, len(data))
}

// tone returns the class that colours a state of a lock, a run, a saga or a step.
func tone(state string) string {
	switch state {
	case "succeeded", "done", "confirmed", "held":
		return "good"
	case "failed", "stuck", "dead":
		return "bad"
	case "retrying", "interrupted", "undoing", "undone", "aborted", "paused", "given up", "refused", "rolling back", "rolled back":
		return "warn"
	case "running", "doing", "confirming", "taken":
		return "busy"
	default:
		return "idle"
	}
}
