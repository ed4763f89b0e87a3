package outbox

import (
	"context"
	"iter"

	"github.com/google/uuid"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// Publish adds messages to tx, which is on the store's database. They are delivered if, and
// only if, it commits. Publish only inserts, so it waits for no other publisher, and for no consumer.
//
// On any error it rolls tx back, so that nothing commits without its messages.
func (b *Box) Publish(ctx context.Context, tx dblock.Tx, messages ...Message) error {
	return optin.RollbackOnError(tx, func() error {
		return b.traced(ctx, messages, func(ctx context.Context, messages []Message) error {
			return errs.Wrap(b.publishIn(ctx, tx, messages), "publishing")
		})
	})
}

func (b *Box) publishIn(ctx context.Context, tx dblock.Tx, messages []Message) error {
	insertions, err := b.prepare(messages)
	if err != nil {
		return err
	}
	callerTx := b.host.DB().InCallerTx(tx)
	for _, insertion := range insertions {
		if _, err := callerTx.Insert(ctx, insertion); err != nil {
			return err
		}
	}
	for topic := range topicsOf(messages) {
		b.expectCommit(topic)
	}
	return nil
}

// PublishNow publishes messages in a transaction of their own. After
// [dblock.ErrUnknownOutcome] they may have been published, and after any other error none has.
func (b *Box) PublishNow(ctx context.Context, messages ...Message) error {
	return b.traced(ctx, messages, b.publishNow)
}

func (b *Box) publishNow(ctx context.Context, messages []Message) error {
	insertions, err := b.prepare(messages)
	if err != nil || len(messages) == 0 {
		return err
	}
	db := b.host.DB()
	if err := db.CheckMayWrite(ctx); err != nil {
		return errs.Wrap(err, "publishing")
	}
	err = optin.WriteOnce(ctx, func(ctx context.Context) error {
		// An insert waits for no row, and its caller may hold a lock and one of the pool's last connections.
		return db.Transact(sqldb.Brief(ctx), func(session *sqldb.Session) error {
			for _, insertion := range insertions {
				if err := session.Insert(insertion); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return errs.Wrap(err, "publishing")
	}
	for topic := range topicsOf(messages) {
		b.noteCommit(topic)
	}
	return nil
}

// prepare checks messages, gives each an ID, and returns the insertions that store them.
func (b *Box) prepare(messages []Message) ([]sqldb.Insertion, error) {
	encoded := make([]encodedMessage, len(messages))
	for i, message := range messages {
		if err := message.check(); err != nil {
			return nil, err
		}
		headers, err := message.encodeHeaders()
		if err != nil {
			return nil, err
		}
		if message.ID == "" {
			message.ID = uuid.Must(uuid.NewV7()).String() // the system's source of randomness does not fail
		}
		encoded[i] = encodedMessage{Message: message, headers: headers}
	}
	return insertionsOf(encoded), b.host.Err()
}

// topicsOf yields the topic of each message, but only once for messages in a row that share it.
func topicsOf(messages []Message) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i, message := range messages {
			repeated := i > 0 && message.Topic == messages[i-1].Topic
			if !repeated && !yield(message.Topic) {
				return
			}
		}
	}
}
