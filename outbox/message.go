package outbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/queue/store"
	"github.com/dblock/dblock/internal/retry"
)

// A Message is something to be published.
type Message struct {
	// Topic, and Key and ID if they are set, are up to 512 bytes of UTF-8 without NUL.
	Topic string
	// Key is optional. Messages that share one are delivered in order.
	Key string
	// ID is by default a new UUIDv7. It is the same at every attempt. Publish does not dedupe by it.
	ID string
	// Payload is up to 1 MiB, and is never logged.
	Payload []byte
	// Headers are up to 64 KiB of text in all. If the store has tracing, publishing adds the trace's headers, such as traceparent.
	Headers map[string]string
	// Delay is the least time from the call that publishes the message until it is delivered, up to 100 years.
	// A negative one makes the message due at once. It is 0 in a delivery.
	Delay time.Duration
	// At is when the message falls due, by the database's clock, up to 100 years ahead. A time that
	// has passed makes it due at once. A message cannot have both At and Delay. It is zero in a delivery.
	At time.Time
}

const maxHeaders = 64 << 10

// check gives ErrInvalid for a message that is past a limit.
func (m Message) check() error {
	err := cmp.Or(
		check.Name("topic", m.Topic),
		check.Text("message's key", m.Key, check.MaxName),
		check.Text("message's ID", m.ID, check.MaxName),
		check.Value("payload", m.Payload),
	)
	if err != nil {
		return err
	}
	switch {
	case m.Delay > retry.LongestDelay:
		return errs.Invalid("the Delay is %v: the limit is 100 years", m.Delay)
	case m.Delay != 0 && !m.At.IsZero():
		return errs.Invalid("a message cannot have both a Delay and an At")
	case time.Until(m.At) > retry.LongestDelay:
		return errs.Invalid("At is %s: the limit is 100 years from now", m.At.Format(time.RFC3339))
	}
	return m.checkHeaders()
}

func (m Message) checkHeaders() error {
	size := 0
	for name, value := range m.Headers {
		if err := cmp.Or(check.Name("header's name", name), check.Text("header's value", value, maxHeaders)); err != nil {
			return err
		}
		size += len(name) + len(value)
	}
	if size > maxHeaders {
		return errs.Invalid("the headers are %d bytes long: the limit is %d (64 KiB)", size, maxHeaders)
	}
	return nil
}

// encodeHeaders returns the headers as they are stored.
func (m Message) encodeHeaders() ([]byte, error) {
	if len(m.Headers) == 0 {
		return []byte{}, nil
	}
	return json.Marshal(m.Headers)
}

// decodeMessage turns a row back into what was published. With an error, the message lacks only its headers.
func decodeMessage(topic, key string, body store.Body) (Message, error) {
	message := Message{Topic: topic, Key: key, ID: body.ID, Payload: body.Payload}
	if len(body.Headers) == 0 {
		return message, nil
	}
	if err := json.Unmarshal(body.Headers, &message.Headers); err != nil {
		return message, errs.Permanent(fmt.Errorf("the stored headers are damaged: %w", err))
	}
	return message, nil
}
