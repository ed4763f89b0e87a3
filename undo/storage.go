package undo

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// A standing is stored in a record's first part, and says how the record is listed. The other parts have none.
type standing int64

const (
	noStanding standing = iota
	standingConflict
	standingOpen
)

// imageBytesPerPart keeps each statement far below any server's limit.
const imageBytesPerPart = 256 << 10

const (
	headColumns = `record, saga, saga_id, step, created, conflict`

	selectParts    = `SELECT ` + headColumns + `, claim, depth, by_triggers, images FROM {undo_records} WHERE record = ? ORDER BY part`
	selectOwner    = `SELECT saga_id, step FROM {undo_records} WHERE record = ? AND part = 0 LIMIT 1`
	deleteRecord   = `DELETE FROM {undo_records} WHERE record = ?`
	touchRecord    = `UPDATE {undo_records} SET depth = depth WHERE record = ? AND part = 0`
	updateConflict = `UPDATE {undo_records} SET standing = ?, conflict = ? WHERE record = ? AND part = 0`
	setByTriggers  = `UPDATE {undo_records} SET by_triggers = ? WHERE record = ? AND claim = ?`

	// mysqlLatest has a query see the latest commits, whatever its transaction's snapshot is.
	mysqlLatest = ` LOCK IN SHARE MODE`
)

// records are the undo records as one transaction sees them.
type records struct {
	db      *sqldb.DB
	session *sqldb.Session
}

func (l *Log) recordsIn(ctx context.Context, tx *sql.Tx) records {
	db := l.host.DB()
	return records{db: db, session: db.SessionIn(ctx, tx)}
}

// insert stores a record in as many parts as its claims and its images need. A part's claim and its piece of the images are
// unrelated. They share a row so that a small record is one row.
func (r records) insert(o owner, claims []claim, images []byte) error {
	pieces := slices.Collect(slices.Chunk(images, imageBytesPerPart))
	rows := sqldb.List{Columns: []string{"record", "part", "saga", "claim", "depth", "standing", "saga_id", "step", "images"}}
	for part := range max(len(claims), len(pieces)) {
		var c claim
		if part < len(claims) {
			c = claims[part]
		}
		piece := []byte{}
		if part < len(pieces) {
			piece = pieces[part]
		}
		listed, label := noStanding, owner{}
		if part == 0 {
			listed, label = standingOpen, o
		}
		rows.Rows = append(rows.Rows,
			[]any{[]byte(o.id), int64(part), []byte(o.saga), []byte(c.name), c.depth, int64(listed), []byte(label.sagaID), []byte(label.step), piece})
	}
	return r.session.Insert(sqldb.Insertion{Table: "{undo_records}", Rows: rows, TimestampColumns: []string{"created"}})
}

// mayReadOldSnapshot reports whether a plain read may miss a claim although the transaction has locked that claim's row.
// On Postgres, a transaction that has an old snapshot fails when it locks a row that has been written since. It can miss only
// the claim on a deleted row whose key it inserts, and the undo of that delete then meets a conflict.
func (r records) mayReadOldSnapshot() bool { return r.db.Engine == sqldb.MySQL }

// claims returns the stored claims that have one of these names.
func (r records) claims(names []claimName) ([]storedClaim, error) { return r.readClaims(names, "") }

// latestClaims is claims for a transaction that [records.mayReadOldSnapshot].
func (r records) latestClaims(names []claimName) ([]storedClaim, error) {
	return r.readClaims(names, " LIMIT 1000000000"+mysqlLatest)
}

func (r records) readClaims(names []claimName, suffix string) ([]storedClaim, error) {
	scan := func(rows *sql.Rows) (c storedClaim, err error) {
		err = rows.Scan(&c.name, &c.depth, &c.record, &c.saga)
		return c, err
	}
	var all []storedClaim
	for page := range slices.Chunk(names, sqldb.PageSize) {
		query, args := r.db.Lookup(sqldb.Lookup{
			Select: "t.claim, t.depth, t.record, t.saga",
			Table:  "{undo_records}",
			Index:  "by_claim",
			Keys:   sqldb.ListOf(page, "claim", func(name claimName) []any { return []any{[]byte(name)} }),
		})
		found, err := sqldb.All(r.session, scan, query+suffix, args...)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// ownerOf returns the labels of a record's owner, which are empty if the record has just gone.
func (r records) ownerOf(id string) (o owner, err error) {
	query := r.db.SQL(selectOwner)
	if r.mayReadOldSnapshot() {
		query += mysqlLatest
	}
	_, err = r.session.Row(query, []any{[]byte(id)}, &o.sagaID, &o.step)
	return o, err
}

// A head is the first part of a record, without its images.
type head struct {
	owner
	created  sqldb.Time
	conflict []byte
}

func (h *head) fields() []any {
	return []any{&h.id, &h.saga, &h.sagaID, &h.step, &h.created, &h.conflict}
}

// A record is all that is stored for one step.
type record struct {
	head
	parts  int64
	claims []claim
	// byTriggers has the columns that a trigger is known to change, by the exclusive claim on their row.
	byTriggers map[claimName][]string
	images     []byte
}

// read takes no lock. The record has no parts if there is none.
func (r records) read(id string) (record, error) {
	rec := record{byTriggers: map[claimName][]string{}}
	err := r.session.Each(r.db.SQL(selectParts), []any{[]byte(id)}, func(rows *sql.Rows) error {
		var h head
		var c claim
		var byTriggers, piece []byte
		if err := rows.Scan(append(h.fields(), &c.name, &c.depth, &byTriggers, &piece)...); err != nil {
			return err
		}
		if rec.parts == 0 {
			rec.head = h
		}
		rec.parts++
		rec.images = append(rec.images, piece...)
		if c.name != "" {
			rec.claims = append(rec.claims, c)
		}
		if byTriggers == nil {
			return nil
		}
		var columns []string
		err := json.Unmarshal(byTriggers, &columns)
		rec.byTriggers[c.name] = columns
		return err
	})
	return rec, err
}

// lock keeps other operators away from a record. As a transaction's first statement, it also leaves SQLite no read lock to upgrade.
func (r records) lock(id string) error {
	_, err := r.session.Exec(r.db.SQL(touchRecord), []byte(id))
	return err
}

// delete returns how many parts the record had.
func (r records) delete(id string) (int64, error) {
	return r.session.Exec(r.db.SQL(deleteRecord), []byte(id))
}

func (r records) setByTriggers(c storedClaim, columns []string) error {
	encoded, _ := json.Marshal(columns) // a list of strings always encodes
	_, err := r.session.Exec(r.db.SQL(setByTriggers), encoded, []byte(c.record), []byte(c.name))
	return err
}

func storeConflict(ctx context.Context, db *sqldb.DB, id, text string) error {
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return db.Exec(ctx, db.SQL(updateConflict), int64(standingConflict), []byte(text), []byte(id))
	})
	return err
}

// A place is where a record is in a listing.
type place struct {
	Standing standing
	Created  sqldb.Time
	ID       string
}

// A listedHead is a record's head with its place in the list.
type listedHead struct {
	head
	standing standing
}

// listHeads returns the first records that have one of the standings, and come after a place.
// It uses one statement, since a record whose standing changed between two would be missed.
func listHeads(ctx context.Context, db *sqldb.DB, standings []standing, after place, limit int) ([]listedHead, error) {
	var selections []string
	var args []any
	for _, s := range standings {
		start := after
		switch {
		case s < after.Standing:
			continue
		case s > after.Standing:
			start = place{Standing: s}
		}
		later, laterArgs := db.KeyAfter([]string{"created", "record"}, int64(start.Created), []byte(start.ID))
		oldest := fmt.Sprintf(`SELECT standing, %s FROM {undo_records} %s WHERE standing = ? AND %s ORDER BY created, record LIMIT ?`,
			headColumns, db.UseIndex("by_standing"), later)
		selections = append(selections, `SELECT * FROM (`+oldest+`) AS oldest`)
		args = slices.Concat(args, []any{int64(s)}, laterArgs, []any{int64(limit)})
	}
	if len(selections) == 0 {
		return nil, nil
	}
	query := strings.Join(selections, ` UNION ALL `) + ` ORDER BY standing, created, record LIMIT ?`
	args = append(args, int64(limit))

	scan := func(rows *sql.Rows) (h listedHead, err error) {
		err = rows.Scan(append([]any{&h.standing}, h.fields()...)...)
		return h, err
	}
	return sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([]listedHead, error) {
		return sqldb.Query(ctx, db, scan, db.SQL(query), args...)
	})
}
