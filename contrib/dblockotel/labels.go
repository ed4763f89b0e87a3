package dblockotel

import "sync"

const (
	// mostNames bounds the series of one metric, since a program may name a job or a topic after each customer.
	mostNames = 100
	// otherName stands for every later name. OpenTelemetry's conventions use it for the same purpose.
	otherName = "_OTHER"
)

// A labelBound lets the first pairs of names through as labels. Its zero value has seen none.
type labelBound struct {
	mu   sync.Mutex
	seen map[[2]string]bool
}

func (b *labelBound) admit(name, part string) (nameLabel, partLabel string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	pair := [2]string{name, part}
	if !b.seen[pair] && len(b.seen) == mostNames {
		return otherName, otherName
	}
	if b.seen == nil {
		b.seen = map[[2]string]bool{}
	}
	b.seen[pair] = true
	return name, part
}
