package outbox

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/roundtrip"
)

// A Topic publishes and consumes values of one type, as JSON. Its messages are ordinary ones, so every method of the [Box] applies to them.
type Topic[T any] struct {
	box  *Box
	name string
}

// NewTopic returns the topic of this name. A bad argument is reported by the topic's methods.
func NewTopic[T any](b *Box, name string) *Topic[T] { return &Topic[T]{box: b, name: name} }

var errNilBox = errs.Invalid("the topic's Box is nil")

// Publish is [Box.Publish] for one value. The key may be empty. A value that JSON would change
// gives [dblock.ErrInvalid], which names the field. Tag a field json:"-" if it need not be sent.
func (t *Topic[T]) Publish(ctx context.Context, tx dblock.Tx, key string, value T, opts ...PublishOption) error {
	return optin.RollbackOnError(tx, func() error {
		if t.box == nil {
			return errNilBox
		}
		payload, loss, err := roundtrip.Encode(&value, check.MaxValue)
		if err != nil {
			return errs.Invalid("the message does not encode: %v", err)
		}
		if loss != nil {
			return errs.Invalid("the message would not arrive as it is: %v", loss)
		}

		message := Message{Topic: t.name, Key: key, Payload: payload}
		if err := check.Options(opts, &message, PublishOption.publish); err != nil {
			return err
		}
		return t.box.Publish(ctx, tx, message)
	})
}

// Consume is [Box.Consume], and also gives fn the message's value. Fields that T lacks are ignored.
// A payload that does not decode is dead at once, and can be redriven when the code has been mended.
func (t *Topic[T]) Consume(ctx context.Context, group string, fn func(context.Context, T, *Delivery) error, opts ...Option) error {
	if t.box == nil {
		return errNilBox
	}
	if fn == nil {
		return errs.ErrNilFunc
	}
	return t.box.Consume(ctx, t.name, group, func(ctx context.Context, delivery *Delivery) error {
		value, err := roundtrip.Unmarshal[T](delivery.Payload)
		if err != nil {
			return errs.Permanent(fmt.Errorf("the payload does not decode: %w", err))
		}
		return fn(ctx, *value, delivery)
	}, opts...)
}

// A PublishOption sets a field of the [Message] that [Topic.Publish] makes.
type PublishOption interface{ publish(*Message) error }

type publishOption func(*Message)

func (o publishOption) publish(m *Message) error {
	o(m)
	return nil
}

// ID sets the message's ID, by which [Box.Cancel] finds it if it also has a key.
func ID(id string) PublishOption { return publishOption(func(m *Message) { m.ID = id }) }

// Delay sets the message's Delay.
func Delay(d time.Duration) PublishOption { return publishOption(func(m *Message) { m.Delay = d }) }

// At sets the time at which the message falls due. It cannot be given with [Delay].
func At(t time.Time) PublishOption { return publishOption(func(m *Message) { m.At = t }) }

// Headers sets the message's Headers.
func Headers(headers map[string]string) PublishOption {
	headers = maps.Clone(headers)
	return publishOption(func(m *Message) { m.Headers = headers })
}
