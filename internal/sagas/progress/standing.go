package progress

// A Standing sums up a saga for an operator. The numbers are stored, and listings come in their order.
type Standing int64

// The standings. Package saga explains them to users.
const (
	StandingStuck Standing = iota
	StandingRunning
	StandingWaiting
	StandingUndoing
	StandingDone
	StandingAborted
)

// Standing returns the standing as far as the progress alone shows it.
func (p Progress) Standing() Standing {
	switch {
	case p.Phase == Finished:
		return StandingDone
	case p.Phase == Undone:
		return StandingAborted
	case p.Stuck != "":
		return StandingStuck
	case p.Phase == Undoing:
		return StandingUndoing
	case p.Awaiting():
		return StandingWaiting
	default:
		return StandingRunning
	}
}
