package brokers

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/outbox"
)

// A Rabbit sends to, or receives from, one durable queue. One goroutine uses it, so relay with outbox.Workers(1).
type Rabbit struct {
	URL, Queue string

	connection *amqp.Connection
	channel    *amqp.Channel
	returned   chan amqp.Return
	closed     chan *amqp.Error
}

// connect does so again after any failure, since the client does not.
func (r *Rabbit) connect() (err error) {
	if r.channel != nil && !r.channel.IsClosed() {
		return nil
	}
	r.Close()
	if r.connection, err = amqp.Dial(r.URL); err != nil {
		return err
	}
	channel, err := r.connection.Channel()
	if err != nil {
		return err
	}
	if _, err := channel.QueueDeclare(r.Queue, true, false, false, false, nil); err != nil {
		return err
	}
	if err := errors.Join(channel.Confirm(false), channel.Qos(1, 0, false)); err != nil {
		return err
	}
	r.channel, r.returned = channel, channel.NotifyReturn(make(chan amqp.Return, 1))
	r.closed = channel.NotifyClose(make(chan *amqp.Error, 1))
	return nil
}

// Close closes the connection, if there is one.
func (r *Rabbit) Close() {
	if r.connection != nil {
		_ = r.connection.Close() // it may have broken
	}
	r.connection, r.channel = nil, nil
}

// Publish is a function for [outbox.Box.Relay]. It waits for each confirmation, so that no message can overtake one that failed.
func (r *Rabbit) Publish(ctx context.Context, batch []outbox.Message) error {
	if err := r.connect(); err != nil {
		return err
	}
	for _, m := range batch {
		if err := fitsAMQP(m, r.connection.Config.FrameSize); err != nil {
			return dblock.Permanent(err)
		}
		out := amqp.Publishing{MessageId: m.ID, Type: m.Topic, Body: m.Payload, DeliveryMode: amqp.Persistent, Headers: amqp.Table{}}
		for name, value := range m.Headers {
			out.Headers[name] = value
		}
		confirmation, err := r.channel.PublishWithDeferredConfirmWithContext(ctx, "", r.Queue, true, false, out)
		if err != nil {
			return err
		}
		// RabbitMQ also confirms a message that reached no queue, once it has returned it.
		if acked, err := confirmation.WaitContext(ctx); !acked || len(r.returned) > 0 {
			err = errors.Join(errors.New("RabbitMQ did not take the message"), err, r.refusal())
			r.Close()
			return err
		}
	}
	return nil
}

// refusal returns why RabbitMQ has closed the channel, if it has. A precondition that fails is the message's fault, such as its size.
func (r *Rabbit) refusal() error {
	select {
	case reason := <-r.closed:
		if reason == nil {
			return nil
		}
		if reason.Code == amqp.PreconditionFailed {
			return dblock.Permanent(reason)
		}
		return reason
	default:
		return nil
	}
}

// fitsAMQP returns an error if the protocol cannot carry a message. Sending one would break the connection, as an outage does.
func fitsAMQP(m outbox.Message, frameSize int) error {
	const (
		longestName = 255
		// All of a message's properties go in one frame. These are the bytes that each header adds, and room for the rest.
		perHeader, otherProperties = 6, 1024
	)
	longest := max(len(m.ID), len(m.Topic))
	size := otherProperties
	for name, value := range m.Headers {
		longest = max(longest, len(name))
		size += len(name) + len(value) + perHeader
	}
	if longest > longestName {
		return fmt.Errorf("AMQP allows an ID, a topic or a header's name %d bytes, and one has %d", longestName, longest)
	}
	if frameSize > 0 && size > frameSize {
		return fmt.Errorf("the headers do not fit into a frame of %d bytes", frameSize)
	}
	return nil
}

// Receive receives until something fails.
func (r *Rabbit) Receive(ctx context.Context, in Inbox) error {
	defer r.Close()
	if err := r.connect(); err != nil {
		return err
	}
	deliveries, err := r.channel.ConsumeWithContext(ctx, r.Queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		if err := in.receive(ctx, d.MessageId, d.Body); err != nil {
			return err
		}
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	return amqp.ErrClosed
}
