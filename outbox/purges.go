package outbox

import (
	"context"
	"time"

	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// On a busy topic a group has new messages as soon as Purge has returned. Purge therefore
// leaves a mark, which lets an Unsubscribe that follows it delete those messages too.

// purgeSpan is how long the mark lasts. It is short, so that a Purge for some other purpose does not give away a later backlog.
const purgeSpan = time.Minute

var purgeSweep = sqldb.Sweep{Table: "{outbox_purges}", Key: []string{"id"}, Stamps: []string{"expires"}, Dead: `t.expires < {time}`}

func (b *Box) markPurged(ctx context.Context, group int64) error {
	_, err := sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) {
		return work.Turn(ctx, b.engine, group, func(tx work.Tx) (int64, error) {
			if err := b.forgetPurge(tx, group); err != nil {
				return 0, err
			}
			return tx.Exec(b.db.SQL(`INSERT INTO {outbox_purges} (id, expires) VALUES (?, {time} + ?)`), group, purgeSpan.Microseconds())
		})
	})
	return err
}

func (b *Box) forgetPurge(tx work.Tx, group int64) error {
	_, err := tx.Exec(b.db.SQL(`DELETE FROM {outbox_purges} WHERE id = ?`), group)
	return err
}

// mayLeave reports whether a group has no backlog, or has just been purged.
func (b *Box) mayLeave(tx work.Tx, group int64) (bool, error) {
	purged, err := tx.Row(b.db.SQL(`SELECT 1 FROM {outbox_purges} WHERE id = ? AND expires > {time}`), []any{group}, new(int64))
	if purged || err != nil {
		return purged, err
	}
	backlog, err := tx.Row(b.db.SQL(`SELECT 1 FROM `+b.engine.By("due")+` WHERE queue = ? AND completed = 0 LIMIT 1`), []any{group}, new(int64))
	return !backlog, err
}
