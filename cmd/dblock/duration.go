package main

import (
	"errors"
	"strings"
	"time"
)

// A durationFlag takes "90s" or "1m30s", or a number of seconds as flock(1) does.
type durationFlag struct{ value time.Duration }

func (d *durationFlag) Set(text string) error {
	hasNoUnit := strings.Trim(text, "0123456789.") == ""
	if hasNoUnit {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("use a number of seconds, or a duration such as 30s, 5m or 1h30m")
	}
	d.value = parsed
	return nil
}

// String is empty for zero, so that the help shows no default for a flag that has none.
func (d *durationFlag) String() string {
	if d.value == 0 {
		return ""
	}
	return d.value.String()
}

func (*durationFlag) Type() string { return "duration" }
