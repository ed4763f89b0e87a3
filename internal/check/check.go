// Package check has the limits on users' input, and refuses what is past them with ErrInvalid.
package check

import (
	"encoding/base64"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dblock/dblock/internal/errs"
)

// The limits. Those on text are in bytes.
const (
	MaxName   = 512
	MaxOwner  = 255
	MaxNote   = 1024
	MaxValue  = 1 << 20
	MaxWeight = 1_000_000_000

	// MinTTL leaves a margin well above SQLite's clock step and a timer's delay.
	MinTTL = 100 * time.Millisecond
	// MaxLease keeps fences, which a lease can push ahead of the clock, below 2^53.
	MaxLease = 366 * 24 * time.Hour
)

// Name accepts 1 to MaxName bytes of text. Here and below, the argument what is the input's name in the error.
func Name(what, name string) error {
	if name == "" {
		return errs.Invalid("the %s is empty: it must be 1 to %d bytes", what, MaxName)
	}
	return Text(what, name, MaxName)
}

// Text accepts up to limit bytes of UTF-8 without NUL.
func Text(what, text string, limit int) error {
	switch {
	case len(text) > limit:
		return errs.Invalid("the %s is %d bytes long: the limit is %d", what, len(text), limit)
	case !utf8.ValidString(text):
		return errs.Invalid("the %s is not valid UTF-8", what)
	case strings.Contains(text, "\x00"):
		return errs.Invalid("the %s contains a NUL byte", what)
	}
	return nil
}

// Value accepts up to MaxValue bytes.
func Value(what string, value []byte) error {
	if len(value) > MaxValue {
		return errs.Invalid("the %s is %d bytes long: the limit is %d (1 MiB)", what, len(value), MaxValue)
	}
	return nil
}

// TTL accepts the length of a lease that can be kept.
func TTL(d time.Duration) error {
	if d < MinTTL || d > MaxLease {
		return errs.Invalid("a TTL of %v cannot be kept: it must be from %v to 366 days", d, MinTTL)
	}
	return nil
}

// Positive accepts a millisecond or more.
func Positive(what string, d time.Duration) error {
	if d < time.Millisecond {
		return errs.Invalid("%s is %v: it must be at least 1ms", what, d)
	}
	return nil
}

// Clip cuts text to at most limit bytes of valid UTF-8.
func Clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Options applies each of a call's options to its settings. It stops at the first option that is nil, or gives an error.
func Options[O comparable, S any](opts []O, settings *S, apply func(O, *S) error) error {
	var nilOption O
	for _, option := range opts {
		if option == nilOption {
			return errs.ErrNilOption
		}
		if err := apply(option, settings); err != nil {
			return err
		}
	}
	return nil
}

// SecretKey decodes a secret of Standard Webhooks, and reports whether it is well formed and not empty.
// That specification's Go library insists on padding, which its other libraries do not.
func SecretKey(secret string) ([]byte, bool) {
	encoded := strings.TrimPrefix(strings.TrimSpace(secret), "whsec_")
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	return key, err == nil && len(key) > 0
}
