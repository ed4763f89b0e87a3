package dblock

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dblock/dblock/internal/storage"
)

const (
	maxName   = 512
	maxOwner  = 255
	maxNote   = 1024
	maxValue  = 1 << 20
	maxWeight = 1_000_000_000

	// minTTL leaves a margin well above SQLite's clock step and a timer's delay.
	minTTL = 100 * time.Millisecond
	// maxLease keeps fences, which a lease can push ahead of the clock, below 2^53.
	maxLease = 366 * 24 * time.Hour
)

func checkName(what, name string) error {
	if name == "" {
		return storage.Invalid("the %s is empty: it must be 1 to %d bytes", what, maxName)
	}
	return checkText(what, name, maxName)
}

func checkText(what, text string, limit int) error {
	switch {
	case len(text) > limit:
		return storage.Invalid("the %s is %d bytes long: the limit is %d", what, len(text), limit)
	case !utf8.ValidString(text):
		return storage.Invalid("the %s is not valid UTF-8", what)
	case strings.Contains(text, "\x00"):
		return storage.Invalid("the %s contains a NUL byte", what)
	}
	return nil
}

func checkValue(what string, value []byte) error {
	if len(value) > maxValue {
		return storage.Invalid("the %s is %d bytes long: the limit is %d (1 MiB)", what, len(value), maxValue)
	}
	return nil
}

func checkTTL(d time.Duration) error {
	if d < minTTL || d > maxLease {
		return storage.Invalid("a TTL of %v cannot be kept: it must be from %v to 366 days", d, minTTL)
	}
	return nil
}

func checkPositive(what string, d time.Duration) error {
	if d < time.Millisecond {
		return storage.Invalid("%s is %v: it must be at least 1ms", what, d)
	}
	return nil
}

// clip cuts text to at most limit bytes of valid UTF-8.
func clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
