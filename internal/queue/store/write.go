package store

import (
	"database/sql"
	"slices"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// The last argument of each of these statements is a list of seqs.
const (
	claimRows    = `{update_work} SET state = {running}, holder = ?, claims = claims + 1, attempts = attempts + 1 WHERE seq {among}`
	markRows     = `{update_work} SET solo = ? WHERE seq {among}`
	selectBodies = `SELECT seq, {body} FROM {work_by_seq} WHERE seq {among}`

	parkRows       = `{update_work} SET state = {parked} WHERE seq {among}`
	unparkInPlace  = `{update_work} SET state = {ready} WHERE seq {among}`
	unparkIfParked = `{update_work} SET state = {ready} WHERE state = {parked} AND seq {among}`
	unparkAtBack   = `{update_work} SET state = {ready}, due = {time} WHERE seq {among}`
	postponeRows   = `{update_work} SET state = {ready}, due = {time} + ? WHERE seq {among}`

	deleteRows     = `{delete_work} WHERE seq {among}`
	deleteHeldRows = `{delete_work} WHERE holder = ? AND seq {among}`
)

// execBySeq runs one of the statements above, as often as the number of rows requires.
func (t Tx) execBySeq(template string, seqs sqldb.IDs, args ...any) error {
	for some := range slices.Chunk(seqs, sqldb.MaxIDs) {
		allArgs := append(slices.Clip(args), some)
		if _, err := t.Session.Exec(t.store.SQL(template), allArgs...); err != nil {
			return err
		}
	}
	return nil
}

// Claim implements [Writer].
func (t Tx) Claim(rows []Row, holder int64) ([]Claimed, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	seqs := Seqs(rows)
	if err := t.execBySeq(claimRows, seqs, holder); err != nil {
		return nil, err
	}

	claimed := make([]Claimed, len(rows))
	bodies := make(map[int64]*Body, len(rows))
	for i, row := range rows {
		row.Header = row.ClaimedBy(holder)
		row.Attempts++
		claimed[i].Row = row
		bodies[row.Seq] = &claimed[i].Body
	}
	err := t.Session.Each(t.store.SQL(selectBodies), []any{seqs}, func(rows *sql.Rows) error {
		var seq int64
		var body Body
		if err := rows.Scan(&seq, &body.ID, &body.Headers, &body.Payload, (*int64)(&body.Created)); err != nil {
			return err
		}
		*bodies[seq] = body
		return nil
	})
	return claimed, err
}

// SetSolo implements [Writer].
func (t Tx) SetSolo(seqs sqldb.IDs, solo Solo) error {
	return t.execBySeq(markRows, seqs, int64(solo))
}

// Park implements [Writer].
func (t Tx) Park(seqs sqldb.IDs) error {
	return t.execBySeq(parkRows, seqs)
}

// Unpark implements [Writer]. Where keys have no order the rows go to the back, so that every key gets its share.
func (t Tx) Unpark(seqs sqldb.IDs) error {
	if t.store.Ordered {
		return t.execBySeq(unparkInPlace, seqs)
	}
	return t.execBySeq(unparkAtBack, seqs)
}

// Postpone implements [Writer].
func (t Tx) Postpone(seqs sqldb.IDs, delay time.Duration) error {
	return t.execBySeq(postponeRows, seqs, delay.Microseconds())
}

// Delete implements [Writer].
func (t Tx) Delete(seqs sqldb.IDs) error {
	return t.execBySeq(deleteRows, seqs)
}

// DeleteHeld implements [Writer].
func (t Tx) DeleteHeld(seqs sqldb.IDs, holder int64) error {
	return t.execBySeq(deleteHeldRows, seqs, holder)
}

// DeleteAll deletes every row of the queue, and waits for those that are locked.
func (t Tx) DeleteAll() error {
	_, err := t.Session.Exec(t.store.SQL(`DELETE FROM {work} WHERE queue = ?`), t.queue)
	return err
}

// DeleteFromKey deletes rows from anywhere in an ordered key's backlog. The transaction must be exclusive.
//
// The row that follows each is unparked, whether or not it is now the key's first, since a snapshot may be too old to tell. A scan parks it again if it must wait.
func (t Tx) DeleteFromKey(key string, seqs sqldb.IDs) error {
	if err := t.Delete(seqs); err != nil {
		return err
	}
	for _, seq := range seqs {
		next, err := t.Backlog(key, seq, 1)
		if err != nil {
			return err
		}
		if err := t.execBySeq(unparkIfParked, Seqs(next)); err != nil {
			return err
		}
	}
	return nil
}
