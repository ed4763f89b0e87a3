package queue

import (
	"errors"
	"flag"
	"testing"
)

func TestMain(m *testing.M) {
	// The property tests are seeded, so that a failure repeats. The command line can override these.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "1000")); err != nil {
		panic(err)
	}
	m.Run()
}
