package sagas

// An Origin says who has written a step's functions. saga.Step embeds one, so that packages undo and sagahttp can
// mark their steps with no exported name. The zero value stands for the user.
type Origin struct {
	// generated is set if the step's Do leaves a record, which its Undo depends on and its Confirm deletes.
	generated bool
}

func (o *Origin) markGenerated() { o.generated = true }

// MarkGenerated is given a pointer to a saga.Step whose functions are those of package undo or sagahttp.
func MarkGenerated(step interface{ markGenerated() }) { step.markGenerated() }
