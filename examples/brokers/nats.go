package brokers

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/outbox"
)

var errSpaceInID = errors.New("NATS would change the white space in the message's ID, which might then be another's")

// ToNATS returns a function for [outbox.Box.Relay].
// The function waits for each acknowledgement, so that no message can overtake one that failed.
//
// JetStream drops a message whose ID it has seen within the stream's duplicate window,
// so IDs must be unique in a stream. The default IDs are.
func ToNATS(js jetstream.JetStream) func(context.Context, []outbox.Message) error {
	return func(ctx context.Context, batch []outbox.Message) error {
		for _, m := range batch {
			if strings.ContainsAny(m.ID, "\r\n") || strings.TrimSpace(m.ID) != m.ID {
				return dblock.Permanent(errSpaceInID)
			}

			out := &nats.Msg{Subject: m.Topic, Data: m.Payload, Header: nats.Header{}}
			for name, value := range m.Headers {
				out.Header.Set(name, value)
			}
			_, err := js.PublishMsg(ctx, out, jetstream.WithMsgID(m.ID))
			if natsNeverTakes(err) {
				return dblock.Permanent(err)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// These are JetStream's codes for a message that is over a limit. The client has no names for them.
const (
	messageTooLarge jetstream.ErrorCode = 10054
	headersTooLarge jetstream.ErrorCode = 10097
)

// natsNeverTakes reports whether err is the fault of the message, so that sending it again would not help.
func natsNeverTakes(err error) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode == messageTooLarge || refusal.ErrorCode == headersTooLarge
	}
	return errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrBadHeaderMsg) || errors.Is(err, nats.ErrBadSubject)
}

// FromNATS receives until something fails. For order, give the consumer a MaxAckPending of 1.
func FromNATS(ctx context.Context, consumer jetstream.Consumer, in Inbox) error {
	for ctx.Err() == nil {
		message, err := consumer.Next(jetstream.FetchMaxWait(time.Second))
		if errors.Is(err, nats.ErrTimeout) {
			continue
		}
		if err != nil {
			return err
		}

		if err := in.receive(ctx, message.Headers().Get(jetstream.MsgIDHeader), message.Data()); err != nil {
			return err
		}
		if err := message.Ack(); err != nil {
			return err
		}
	}
	return ctx.Err()
}
