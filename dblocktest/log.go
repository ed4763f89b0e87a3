package dblocktest

import (
	"sync"
	"testing"
)

// A testLog writes to a test's output. It drops what comes after the test has ended, since the testing package would panic.
type testLog struct {
	mu sync.Mutex
	t  testing.TB // nil once the log is closed
}

func (l *testLog) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.t == nil {
		return len(text), nil
	}
	return l.t.Output().Write(text)
}

func (l *testLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t = nil
}
