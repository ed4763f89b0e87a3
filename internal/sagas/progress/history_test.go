package progress

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/retry"
)

func TestTheHistoryOfACallThatFailsForEverStaysShort(t *testing.T) {
	p := New([]Step{{Name: "a", Undo: true}}, "", 0)
	p.Phase = Undoing
	p.setStage(0, Stage{State: Entered, Branches: []*Branch{{Status: ToUndo}}})
	outcomes := []Outcome{Failed, Interrupted}
	for i := range 1000 {
		p = p.After(BranchID{}, Result{Outcome: outcomes[i%2], Text: fmt.Sprint(i)}, retry.Policy{}, present)
	}
	require.Len(t, p.History, entriesPerCall)
	want := Entry{Step: 1, Action: Undo, Outcome: Interrupted, Attempts: 996, Time: present, Detail: "999"}
	require.Equal(t, want, p.History[entriesPerCall-1])
}
