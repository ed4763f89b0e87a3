package sagahttp

import (
	"context"

	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// A state is how far a key has come. The numbers are stored.
type state int64

const (
	// stateBusy is committed only if a participant's function commits its own transaction.
	stateBusy state = 0
	stateDone state = 1
	// A key in one of the remaining states has ended, and expires.
	stateConfirmed state = 2
	stateUndone    state = 3
	stateRefused   state = 4
)

// A call is what is stored for one key.
type call struct {
	state          state
	request, reply []byte
}

type callKey struct{ participant, id string }

// after returns a statement's arguments, of which the key's are the last.
func (k callKey) after(args ...any) []any { return append(args, []byte(k.participant), []byte(k.id)) }

const (
	whereKey = ` WHERE participant = ? AND id = ?`
	andKey   = ` AND participant = ? AND id = ?`

	insertBusy  = `INSERT INTO {sagahttp_calls} (state, request, participant, id) VALUES (?, ?, ?, ?) `
	insertEnded = `INSERT INTO {sagahttp_calls} (state, reply, expires, participant, id) VALUES (?, ?, {time} + ?, ?, ?) `
	selectCall  = `SELECT state, request, reply FROM {sagahttp_calls}` + whereKey

	setState     = `UPDATE {sagahttp_calls} SET state = ?` + whereKey
	setDone      = `UPDATE {sagahttp_calls} SET state = ?, reply = ? WHERE state = ?` + andKey
	setEnded     = `UPDATE {sagahttp_calls} SET state = ?, request = NULL, reply = NULL, expires = {time} + ? WHERE state = ?` + andKey
	extendExpiry = `UPDATE {sagahttp_calls} SET expires = {time} + ? WHERE expires IS NOT NULL` + andKey
)

// lockOnConflict has the clause that makes an insert lock the row that is in its way. The statement's count is then 1 only if it
// has inserted a row. On MySQL, a locking read of a row that is absent would deadlock with another transaction's insert.
var lockOnConflict = map[sqldb.Engine]string{
	sqldb.SQLite:   `ON CONFLICT (participant, id) DO UPDATE SET state = excluded.state WHERE false`,
	sqldb.Postgres: `ON CONFLICT (participant, id) DO UPDATE SET state = excluded.state WHERE false`,
	sqldb.MySQL:    `ON DUPLICATE KEY UPDATE uses = uses + 1`,
}

var keepFor = optin.DefaultKeepFor.Microseconds()

var sweepOfExpiredCalls = sqldb.Sweep{
	Table:          "{sagahttp_calls}",
	Key:            []string{"participant", "id"},
	VersionColumns: []string{"expires"},
	ByteColumns:    []string{"participant", "id"},
	Dead:           "true",
	Expiry:         "expires",
}

// A callRow is one key's row, as a transaction sees it. The row need not exist yet.
type callRow struct {
	db      *sqldb.DB
	session *sqldb.Session
	key     callKey
}

func (r callRow) exec(template string, args ...any) (int64, error) {
	return r.session.Exec(r.db.SQL(template), r.key.after(args...)...)
}

// insertOrLock inserts the row if it is absent. Otherwise it locks the row, extends any expiry, and returns what the row has.
func (r callRow) insertOrLock(first call) (earlier call, isNew bool, err error) {
	var count int64
	if first.state == stateBusy {
		count, err = r.exec(insertBusy+lockOnConflict[r.db.Engine], int64(first.state), sqldb.NonNilBytes(first.request))
	} else {
		count, err = r.exec(insertEnded+lockOnConflict[r.db.Engine], int64(first.state), sqldb.NonNilBytes(first.reply), keepFor)
	}
	if err != nil || count == 1 {
		return call{}, err == nil, err
	}

	_, err = r.session.Row(r.db.SQL(selectCall), r.key.after(), &earlier.state, &earlier.request, &earlier.reply)
	if err == nil && earlier.state > stateDone {
		_, err = r.exec(extendExpiry, keepFor)
	}
	return earlier, false, err
}

func (r callRow) markBusy() error {
	_, err := r.exec(setState, int64(stateBusy))
	return err
}

func (r callRow) finishDo(output []byte) error {
	return requireChanged(r.exec(setDone, int64(stateDone), output, int64(stateBusy)))
}

// finish ends the key, and drops its input and output.
func (r callRow) finish(from, final state) error {
	return requireChanged(r.exec(setEnded, int64(final), keepFor, int64(from)))
}

func requireChanged(count int64, err error) error {
	if err == nil && count == 0 {
		return errTxEnded
	}
	return err
}

// endIfDone is [callRow.finish] in one statement, for an end that has no function to call. It reports false if the key is not done.
func endIfDone(ctx context.Context, db *sqldb.DB, key callKey, final state) (bool, error) {
	count, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return db.Exec(ctx, db.SQL(setEnded), key.after(int64(final), keepFor, int64(stateDone))...)
	})
	return count > 0, err
}
