// Package outbox publishes messages in the application's own transaction, and delivers them after it has committed.
//
// A message exists exactly when its transaction commits. Each group that has subscribed to its
// topic gets it at least once, and the processes of one group share the work. With
// [Delivery.Complete], what a handler writes to the same database is written exactly once.
//
// Messages that have the same key go one at a time. If one was published earlier in the same
// transaction, or was committed before the other was published, it goes first. A message that is
// delayed, is waiting for another attempt or is dead holds up its key, and no other.
//
// [Box.Relay] hands messages to a broker, in batches.
package outbox

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/migrations"
)

// A Box is the outbox's tables in one store. It is safe for concurrent use, and ends with the store.
type Box struct {
	engine *work.Engine
	db     *sqldb.DB

	mu    sync.Mutex
	pumps map[string]*pump // by topic
}

// An OpenOption shapes [Open]. There is none yet.
type OpenOption interface{ open() }

// Open returns the store's outbox. It creates or upgrades the tables if they need it,
// and under [dblock.WithoutMigrations] gives [dblock.ErrSchema] instead.
func Open(ctx context.Context, store *dblock.Store, opts ...OpenOption) (*Box, error) {
	if len(opts) > 0 {
		return nil, errs.ErrNilOption
	}
	host, err := optin.Lend(ctx, store, migrations.Outbox)
	if err != nil {
		return nil, err
	}
	for _, sweep := range []sqldb.Sweep{historySweep, joinSweep, purgeSweep, delaySweep} {
		host.AddSweep(sweep)
	}
	engine := work.New(host, tables)
	return host.Attach("outbox box", func() any { return &Box{engine: engine, db: host.DB(), pumps: map[string]*pump{}} }).(*Box), nil
}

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
	// Headers are up to 64 KiB of text in all.
	Headers map[string]string
	// Delay is the least time from the call that publishes it until it is delivered, up to 100 years.
	// A negative one makes the message due at once. It is 0 in a delivery.
	Delay time.Duration
}

const maxHeaders = 64 << 10

// Publish adds messages to tx, which is on the store's database. They are delivered if, and
// only if, it commits. Publish only inserts, so it waits for no other publisher, and for no consumer.
//
// On any error it rolls tx back, so that nothing commits without its messages.
func (b *Box) Publish(ctx context.Context, tx dblock.Tx, messages ...Message) error {
	return optin.RollbackOnError(tx, func() error {
		in, err := b.insertion(messages)
		if err == nil {
			_, err = b.db.In(tx).Insert(ctx, in)
		}
		if err == nil {
			b.published(messages, false)
		}
		return errs.Wrap(err, "publishing")
	})
}

// PublishNow publishes messages in a transaction of their own. After
// [dblock.ErrUnknownOutcome] they may have been published, and after any other error none has.
func (b *Box) PublishNow(ctx context.Context, messages ...Message) error {
	in, err := b.insertion(messages)
	if err != nil || len(messages) == 0 {
		return err
	}
	if err := b.db.MayWrite(ctx); err != nil {
		return errs.Wrap(err, "publishing")
	}
	err = optin.Once(ctx, func(ctx context.Context) error {
		// An insert waits for no row, and its caller may hold a lock and one of the pool's last connections.
		return b.db.Transact(sqldb.Brief(ctx), func(s *sqldb.Session) error { return s.Insert(in) })
	})
	if err == nil {
		b.published(messages, true)
	}
	return errs.Wrap(err, "publishing")
}

func (b *Box) insertion(messages []Message) (sqldb.Insertion, error) {
	in := sqldb.Insertion{Table: "{outbox}", Stamped: []string{"created"}, Rows: sqldb.List{
		Columns: []string{"queue", "delay", "size", "topic", "work_key", "id", "headers", "payload"},
	}}
	for _, m := range messages {
		headers, err := m.check()
		if err != nil {
			return in, err
		}
		if m.ID == "" {
			m.ID = uuid.Must(uuid.NewV7()).String() // the system's source of randomness does not fail
		}
		in.Rows.Rows = append(in.Rows.Rows, []any{
			topicID(m.Topic), max(m.Delay, 0).Microseconds(), int64(len(headers) + len(m.Payload)),
			[]byte(m.Topic), []byte(m.Key), []byte(m.ID), headers, sqldb.Blob(m.Payload),
		})
	}
	return in, b.engine.Host.Err()
}

// check returns the headers as they are stored.
func (m Message) check() (headers []byte, err error) {
	err = cmp.Or(check.Name("topic", m.Topic), check.Text("message's key", m.Key, check.MaxName),
		check.Text("message's ID", m.ID, check.MaxName), check.Value("payload", m.Payload))
	if err == nil && m.Delay > work.LongestDelay {
		err = errs.Invalid("the Delay is %v: the limit is 100 years", m.Delay)
	}
	size := 0
	for name, value := range m.Headers {
		err, size = cmp.Or(err, check.Name("header's name", name), check.Text("header's value", value, maxHeaders)), size+len(name)+len(value)
	}
	switch {
	case err != nil || len(m.Headers) == 0:
		return []byte{}, err
	case size > maxHeaders:
		return nil, errs.Invalid("the headers are %d bytes long: the limit is %d (64 KiB)", size, maxHeaders)
	}
	return json.Marshal(m.Headers)
}

// message turns a row back into what was published.
func message(topic, key string, body work.Body) (m Message, err error) {
	m = Message{Topic: topic, Key: key, ID: body.ID, Payload: body.Payload}
	if len(body.Headers) > 0 {
		if err := json.Unmarshal(body.Headers, &m.Headers); err != nil {
			return m, errs.Permanent(fmt.Errorf("the stored headers are damaged: %w", err))
		}
	}
	return m, nil
}

func (b *Box) open(topic, group string) error {
	return cmp.Or(check.Name("topic", topic), check.Name("group", group), b.engine.Host.Err())
}
