// Package sagahttp lets a saga's step be done by another service, with no protocol to write. It is both ends of the call.
//
// The saga's process builds the step with [Step]. The other service, which is the participant, gives its functions
// to [Handler]. Those write through a transaction on the participant's own database, which also records the call. So
// whatever is lost, repeated, delayed or reordered:
//
//   - Do has its effect at most once, and until the saga ends a repeat gets the same output.
//   - At most one of Undo and Confirm follows it, once, with the input and the output of that Do.
//   - An undo that comes first does nothing, and blocks the Do. A refusal is final.
//
// The protocol is plain JSON, so a participant can be written in any language: see docs/saga-protocol.md.
package sagahttp

import (
	"net/http"
	"slices"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

// An Option shapes [Step] or [Handler].
type Option interface{ apply(*settings) error }

type settings struct {
	signers      signers
	trustCallers bool

	// The rest is for a step only.
	client      *http.Client
	pivot       bool
	participant string
}

type option func(*settings) error

func (o option) apply(s *settings) error { return o(s) }

func settingsOf(opts []Option) (settings, error) {
	var s settings
	if err := check.Options(opts, &s, Option.apply); err != nil {
		return s, err
	}
	if s.trustCallers && s.signers != nil {
		return s, errs.Invalid("Secrets and TrustCallers contradict each other: give one of them")
	}
	return s, nil
}

// Secrets has requests signed as in Standard Webhooks. Each secret is base64, with or without "whsec_" before it.
//
// A step signs with all of its secrets, and a handler accepts a signature by any of its own. So a secret
// can be replaced with no downtime. A signed request is good for one participant and one action, for five minutes.
func Secrets(secrets ...string) Option {
	secrets = slices.Clone(secrets)
	return option(func(s *settings) (err error) {
		s.signers, err = newSigners(secrets)
		return err
	})
}

// TrustCallers has a handler serve every request that reaches it. It is for a service that authenticates its callers itself.
func TrustCallers() Option {
	return option(func(s *settings) error {
		s.trustCallers = true
		return nil
	})
}

// Client has a step send its requests through client, as for mutual TLS. The step follows no redirects, whatever the client says.
func Client(client *http.Client) Option {
	return option(func(s *settings) error {
		if client == nil {
			return errs.Invalid("the Client is nil")
		}
		s.client = client
		return nil
	})
}

// Pivot makes a step a pivot, which has no Undo: see [saga.Step].
func Pivot() Option {
	return option(func(s *settings) error {
		s.pivot = true
		return nil
	})
}

// To names a step's participant. By default that has the step's own name.
func To(name string) Option {
	return option(func(s *settings) error {
		s.participant = name
		return check.Name("participant's name", name)
	})
}
