package barrier

import (
	"context"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// A state is how far a key has come. The numbers are stored.
type state int64

const (
	seen state = iota
	tried
	confirmed
	cancelled
)

// A row is one key, as the caller's transaction sees it. That can only execute, so every answer is
// a count of rows. Each update raises "uses", so that the count is the same under MySQL's clientFoundRows.
type row struct {
	ctx       context.Context
	db        *sqldb.DB
	tx        sqldb.Execer
	scope, id []byte
	keepFor   time.Duration
}

// exec runs a statement whose last arguments are the row's key.
func (r row) exec(template string, args ...any) (int64, error) {
	return r.db.In(r.tx).Exec(r.ctx, r.db.SQL(template), append(args, r.scope, r.id)...)
}

const (
	into  = ` INTO {barrier} (state, uses, expires, scope, id) VALUES (?, ?, {time} + ?, ?, ?) `
	byKey = ` AND scope = ? AND id = ?`
	// extension restarts a row's window. It never shortens one, and gives none to a row that stays.
	extension = `UPDATE {barrier} SET expires = {time} + ? WHERE expires < {time} + ?` + byKey
	// noExpiry has a row stay, if it is in the given state.
	noExpiry = `UPDATE {barrier} SET expires = NULL WHERE expires IS NOT NULL AND state = ?` + byKey
)

func (r row) see() (bool, error) {
	if fresh, err := r.lock(seen, true); fresh || err != nil {
		return fresh, err
	}
	return false, r.extend()
}

// lock inserts the row if it is absent, and reports true, or else locks it. It writes first and reads nothing: on
// MySQL, a locking read of an absent row deadlocks on its gap, and so does an insert that is ignored and then updates.
func (r row) lock(initial state, expires bool) (fresh bool, err error) {
	conflict := `ON CONFLICT (scope, id) DO UPDATE SET state = excluded.state WHERE false`
	if r.db.Engine == sqldb.MySQL {
		conflict = `ON DUPLICATE KEY UPDATE uses = uses + 1` // which counts as 2
	}
	template, args := `INSERT INTO {barrier} (state, scope, id) VALUES (?, ?, ?) `, []any{int64(initial)}
	if expires {
		template = `INSERT` + into
		args = append(args, firstUses(initial), r.keepFor.Microseconds())
	}
	n, err := r.exec(template+conflict, args...)
	return n == 1, err
}

func (r row) move(from, to state) (bool, error) {
	n, err := r.exec(`UPDATE {barrier} SET state = ?, expires = {time} + ? WHERE state = ?`+byKey, int64(to), r.keepFor.Microseconds(), int64(from))
	return n > 0, err
}

func (r row) refuseIf(s state, refusal error) error {
	n, err := r.exec(`UPDATE {barrier} SET uses = uses + 1 WHERE state = ?`+byKey, int64(s))
	if err == nil && n > 0 {
		return refusal
	}
	return err
}

// extend counts the row's window from now, since its request has just been repeated.
func (r row) extend() error {
	_, err := r.exec(extension, r.keepFor.Microseconds(), r.keepFor.Microseconds())
	return err
}

// extendAfterRollback is extend for a request that was out of turn, and whose transaction has therefore been rolled back.
// It gives up soon and silently, because the caller's answer does not depend on it, and the caller may hold the pool's only connection.
func (r row) extendAfterRollback() {
	window := r.keepFor.Microseconds()
	_, _ = sqldb.Within(r.ctx, time.Second, func(ctx context.Context) (int64, error) {
		return r.db.Exec(ctx, r.db.SQL(extension), window, window, r.scope, r.id)
	})
}

// keepWhileTried takes the expiry from a row that can still be cancelled.
func (r row) keepWhileTried() error {
	_, err := r.exec(noExpiry, int64(tried))
	return err
}
