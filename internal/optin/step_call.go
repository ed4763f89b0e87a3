package optin

import "context"

// A StepCall says which step of which saga some work is for. Package sagahttp puts it in a participant's context.
type StepCall struct {
	// Step is the name of the step, or of the participant.
	Step string
	// Key and Saga are those of saga.Call, and SagaID is that call's ID.
	Key    string
	Saga   string
	SagaID string
}

type stepCallKey struct{}

// WithStepCall returns a context that has call.
func WithStepCall(ctx context.Context, call StepCall) context.Context {
	return context.WithValue(ctx, stepCallKey{}, call)
}

// StepCallIn returns the zero value if ctx has no call.
func StepCallIn(ctx context.Context) StepCall {
	call, _ := ctx.Value(stepCallKey{}).(StepCall)
	return call
}
