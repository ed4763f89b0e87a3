package optin

import (
	"context"
	"time"
)

// CallContext returns the context for one call of a user's function. That context ends
// with the lease's context, after timeout unless that is 0, or when it is cancelled.
func CallContext(lease context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout > 0 {
		ctx, cancel := context.WithTimeout(lease, timeout)
		return callContext{Context: ctx, lease: lease}, cancel
	}
	ctx, cancel := context.WithCancel(lease)
	return callContext{Context: ctx, lease: lease}, cancel
}

type callContext struct {
	context.Context
	lease context.Context
}

// Err first has the lease look at the clock, so that its answer is right even when the lease's timer is late.
func (c callContext) Err() error {
	_ = c.lease.Err()
	return c.Context.Err()
}
