package brokers

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/outbox"
)

// A Rabbit sends to, or receives from, one durable queue. It is for one goroutine, so relay with outbox.Workers(1).
type Rabbit struct {
	URL, Queue string

	connection *amqp.Connection
	channel    *amqp.Channel
	// returned gets a message that has reached no queue.
	returned chan amqp.Return
	// closed gets the reason for which RabbitMQ has closed the channel.
	closed chan *amqp.Error
}

// connect opens a connection and a channel, unless they are open. The client does not reconnect by itself after a failure.
func (r *Rabbit) connect() error {
	if r.channel != nil && !r.channel.IsClosed() {
		return nil
	}
	r.Close()

	connection, err := amqp.Dial(r.URL)
	if err != nil {
		return err
	}
	r.connection = connection
	channel, err := connection.Channel()
	if err != nil {
		return err
	}

	const durable = true
	if _, err := channel.QueueDeclare(r.Queue, durable, false, false, false, nil); err != nil {
		return err
	}
	// A sender needs each message to be confirmed. A receiver must get one message at a time, to keep their order.
	if err := errors.Join(channel.Confirm(false), channel.Qos(1, 0, false)); err != nil {
		return err
	}

	r.channel = channel
	r.returned = channel.NotifyReturn(make(chan amqp.Return, 1))
	r.closed = channel.NotifyClose(make(chan *amqp.Error, 1))
	return nil
}

// Close closes the connection, if there is one.
func (r *Rabbit) Close() {
	if r.connection != nil {
		_ = r.connection.Close() // The connection may have broken already.
	}
	r.connection = nil
	r.channel = nil
}

// Publish is a function for [outbox.Box.Relay]. It waits for each confirmation, so that no message can overtake one that failed.
func (r *Rabbit) Publish(ctx context.Context, batch []outbox.Message) error {
	if err := r.connect(); err != nil {
		return err
	}
	for _, message := range batch {
		if err := r.publishOne(ctx, message); err != nil {
			return err
		}
	}
	return nil
}

func (r *Rabbit) publishOne(ctx context.Context, m outbox.Message) error {
	if err := fitsAMQP(m, r.connection.Config.FrameSize); err != nil {
		return dblock.Permanent(err)
	}
	out := amqp.Publishing{
		MessageId:    m.ID,
		Type:         m.Topic,
		Body:         m.Payload,
		DeliveryMode: amqp.Persistent,
		Headers:      amqp.Table{},
	}
	for name, value := range m.Headers {
		out.Headers[name] = value
	}

	const mandatory = true // RabbitMQ is to return the message if it reaches no queue.
	confirmation, err := r.channel.PublishWithDeferredConfirmWithContext(ctx, "", r.Queue, mandatory, false, out)
	if err != nil {
		return err
	}

	// RabbitMQ also confirms a message that reached no queue, once it has returned it.
	confirmed, err := confirmation.WaitContext(ctx)
	wasReturned := len(r.returned) > 0
	if confirmed && !wasReturned {
		return nil
	}
	err = errors.Join(errors.New("RabbitMQ did not take the message"), err, r.refusal())
	r.Close()
	return err
}

// refusal returns why RabbitMQ has closed the channel, if it has.
// A precondition that fails is the message's fault, such as its size.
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

// fitsAMQP returns an error if the protocol cannot carry a message.
// Sending such a message would break the connection, as an outage does.
func fitsAMQP(m outbox.Message, frameSize int) error {
	const (
		longestName = 255
		// All of a message's properties go in one frame. Each header adds a few bytes to its name and value.
		perHeader = 6
		// otherProperties is room for the properties that are not headers.
		otherProperties = 1024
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

	for delivery := range deliveries {
		if err := in.receive(ctx, delivery.MessageId, delivery.Body); err != nil {
			return err
		}
		if err := delivery.Ack(false); err != nil {
			return err
		}
	}
	return amqp.ErrClosed
}
