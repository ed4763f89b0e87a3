package saga

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
	work "github.com/dblock/dblock/internal/queue"
	"github.com/dblock/dblock/internal/sqldb"
)

// The engine gives a driver only the id, since that has to read the row in any case.
var tables = work.Tables{Name: "saga", Work: "{sagas}", Queues: "{saga_queues}", Body: "id, NULL, NULL, created", Shared: true}

// A ref is a saga's key. The way in which it comes from the name and the id is part of the stored format.
type ref [sha256.Size]byte

func refOf(name, id string) ref { return sha256.Sum256([]byte(name + "\x00" + id)) }

// A stamp is what a write to a saga's row is conditional on. Each change to the row changes one of its fields.
type stamp struct {
	slot           work.State
	holder, claims int64
	// version counts the writes of its progress, and mail the signals and aborts.
	version, mail int64
}

// A glance is what somebody who waits needs to know of a row.
type glance struct {
	stamp
	exists bool
	// due is when a row that is ready may be taken. In one that is running, it is about when the call began.
	due sqldb.Time
}

// A record is a saga's row.
type record struct {
	glance
	name, id string
	// nonce is this start's, and first the hash of the first state.
	nonce   string
	first   []byte
	started sqldb.Time
	aborted bool
	crashes int64
	// obstacle says why the last process that took it could not drive it, and blocked is since when that has been so.
	// With no obstacle, blocked is 0, or else the time until which the call that is under way may run: see calling.
	obstacle string
	blocked  sqldb.Time
	expires  sqldb.Time
	progress progress
	state    []byte
	// damage says why the progress could not be read. It is then kept as it is, in damaged.
	damage  error
	damaged []byte
}

func (r record) ref() ref { return refOf(r.name, r.id) }

func (r record) standing() Standing {
	if r.obstacle != "" || r.damage != nil {
		return Stuck
	}
	return r.progress.standing()
}

const (
	glanceColumns = `t.ref, t.state, t.holder, t.claims, t.version, t.mail, t.due`
	// infoColumns are all that a record has but its state.
	infoColumns   = glanceColumns + `, t.name, t.id, t.nonce, t.first_hash, t.created, t.aborted, t.crashes, t.obstacle, t.blocked, t.expires, t.progress`
	recordColumns = infoColumns + `, t.payload`

	// changing are the columns that a save writes, and fixed the others that an insert does.
	changing = `state, holder, claims, version, mail, aborted, crashes, obstacle, blocked, expires, standing, progress, payload, due`
	fixed    = `ref, queue, size, name, id, nonce, first_hash`
	// unchanged is the condition on a save.
	unchanged = ` WHERE ref = ? AND state = ? AND holder = ? AND claims = ? AND version = ? AND mail = ?`
)

// forever is the expiry of a saga that has not ended.
const forever = sqldb.Time(math.MaxInt64)

func (r record) changingValues() []any {
	progress, _ := json.Marshal(r.progress) // it has only numbers and text
	if r.damage != nil {
		progress = sqldb.Blob(r.damaged)
	}
	return []any{
		int64(r.slot), r.holder, r.claims, r.version, r.mail, sqldb.Flag(r.aborted), r.crashes, []byte(r.obstacle), int64(r.blocked),
		int64(r.expires), int64(slices.Index(standings, r.standing())), progress, r.state, int64(r.due),
	}
}

func (r record) values() []any {
	key := r.ref()
	return append([]any{key[:], work.QueueID(r.name, ""), int64(0), []byte(r.name), []byte(r.id), []byte(r.nonce), r.first}, r.changingValues()...)
}

func insertion(records []record) sqldb.Insertion {
	return sqldb.Insertion{Table: "{sagas}", Rows: sqldb.ListOf(records, fixed+", "+changing, record.values), Stamped: []string{"created"}, Key: []string{"ref"}}
}

func scanGlance(rows *sql.Rows, more ...any) (key ref, g glance, err error) {
	var stored []byte
	err = rows.Scan(append([]any{&stored, (*int64)(&g.slot), &g.holder, &g.claims, &g.version, &g.mail, (*int64)(&g.due)}, more...)...)
	copy(key[:], stored)
	g.exists = err == nil
	return key, g, err
}

func scanRecord(rows *sql.Rows) (r record, err error) {
	var stored []byte
	_, r.glance, err = scanGlance(rows, &r.name, &r.id, &r.nonce, &r.first, &r.started, &r.aborted, &r.crashes, &r.obstacle, &r.blocked, &r.expires, &stored, &r.state)
	if failure := json.Unmarshal(stored, &r.progress); failure != nil {
		r.progress, r.damaged = progress{}, stored
		r.damage = fmt.Errorf("the saga's stored progress is damaged: %w", failure)
	}
	return r, err
}

func lookup(columns string, keys []ref) sqldb.Lookup {
	return sqldb.Lookup{Select: columns, Table: "{sagas}", Keys: sqldb.ListOf(keys, "ref", func(key ref) []any { return []any{key[:]} })}
}

func (b *books) readGlances(ctx context.Context, keys []ref) (map[ref]glance, error) {
	found := map[ref]glance{}
	_, err := sqldb.Find(ctx, b.db, func(rows *sql.Rows) (glance, error) {
		key, g, err := scanGlance(rows)
		found[key] = g
		return g, err
	}, lookup(glanceColumns, keys))
	return found, err
}

func (b *books) readRecords(ctx context.Context, keys []ref) (map[ref]record, error) {
	records, err := sqldb.Find(ctx, b.db, scanRecord, lookup(recordColumns, keys))
	found := make(map[ref]record, len(records))
	for _, r := range records {
		found[r.ref()] = r
	}
	return found, err
}

// A save replaces a row, if that still has the stamp. With no stamp, it is for a row that is absent.
type save struct {
	from *stamp
	to   record
}

// start returns the one statement that adds a row, due now, unless there is one.
func (b *books) start(r record) (query string, args []any) {
	in := insertion([]record{r})
	due := len(in.Rows.Columns) - 1
	in.Rows, in.Stamped = sqldb.List{Columns: in.Rows.Columns[:due], Rows: [][]any{in.Rows.Rows[0][:due]}}, append(in.Stamped, "due")
	for query, args = range b.db.Insert(in) {
		break
	}
	return query, args
}

// statement returns a save as one statement, which changes one row or none.
func (b *books) statement(s save) (string, []any) {
	if s.from == nil {
		return b.start(s.to)
	}
	template, args := updateOf(s)
	return b.db.SQL(template), args
}

// updateOf returns the template for a save of a row that exists. It ends with its condition.
func updateOf(s save) (template string, args []any) {
	key, from := s.to.ref(), s.from
	return `UPDATE {sagas} SET ` + strings.ReplaceAll(changing, ",", " = ?,") + ` = ?` + unchanged,
		append(s.to.changingValues(), key[:], int64(from.slot), from.holder, from.claims, from.version, from.mail)
}

// A saved is what became of a save. One that is neither applied nor skipped has found another row than it expected.
type saved struct{ applied, skipped bool }

// saveAll makes saves in one commit. It skips the rows that are locked, so that one cannot hold up the rest.
func (b *books) saveAll(ctx context.Context, saves []save) ([]saved, error) {
	results := make([]saved, len(saves))
	if len(saves) == 1 {
		query, args := b.statement(saves[0])
		n, err := b.db.Exec(ctx, query, args...)
		results[0].applied = n > 0
		return results, err
	}
	return results, b.db.ReadCommitted(ctx, func(s *sqldb.Session) error {
		var starts, changes []record
		keys := make([]ref, len(saves))
		for i, save := range saves {
			if keys[i] = save.to.ref(); save.from == nil {
				starts = append(starts, save.to)
			}
		}
		if err := s.Insert(insertion(starts)); err != nil {
			return err
		}
		stamps, nonces := map[ref]stamp{}, map[ref]string{}
		query, args := b.db.LockingLookup(lookup(glanceColumns+", t.nonce", keys))
		err := s.Each(query, args, func(rows *sql.Rows) error {
			var nonce string
			key, g, err := scanGlance(rows, &nonce)
			stamps[key], nonces[key] = g.stamp, nonce
			return err
		})
		if err != nil {
			return err
		}
		for i, save := range saves {
			found, locked := stamps[keys[i]]
			switch results[i] = (saved{skipped: !locked}); {
			case !locked:
			case save.from == nil:
				results[i].applied = nonces[keys[i]] == save.to.nonce && found == save.to.stamp
			case found == *save.from:
				results[i].applied, changes = true, append(changes, save.to)
			}
		}
		// These rows exist and are locked, so this inserts nothing.
		update := insertion(changes)
		update.Update = strings.Split(changing, ", ")
		return s.Insert(update)
	})
}

// insertIn starts a saga in the caller's transaction, unless its id is taken. It reports whether that is by a first state with other JSON.
func (b *books) insertIn(ctx context.Context, tx sqldb.Execer, r record) (differs bool, err error) {
	query, args := b.start(r)
	if b.db.Engine == sqldb.MySQL {
		// An insert that is ignored would share its lock, and two that then updated would deadlock. A row that is changed counts as 2.
		n, err := b.db.In(tx).Exec(ctx, strings.Replace(query, "INSERT IGNORE", "INSERT", 1)+` ON DUPLICATE KEY UPDATE size = size + (first_hash <> VALUES(first_hash))`, args...)
		return n == 2, err
	}
	if n, err := b.db.In(tx).Exec(ctx, query, args...); n > 0 || err != nil {
		return false, err
	}
	return b.probeIn(ctx, tx, r.ref(), `first_hash <> ?`, r.first)
}

// probeIn reports whether a saga's row meets a condition. The caller's transaction can only execute, so the answer is
// the count of an update. That always changes the row, so the count is the same under MySQL's clientFoundRows.
func (b *books) probeIn(ctx context.Context, tx sqldb.Execer, key ref, condition string, args ...any) (bool, error) {
	query := b.db.SQL(`UPDATE {sagas} SET size = CASE WHEN size = 0 THEN 1 ELSE 0 END WHERE ref = ? AND (` + condition + `)`)
	n, err := b.db.In(tx).Exec(ctx, query, append([]any{key[:]}, args...)...)
	return n > 0, err
}

func errOtherState(id string) error {
	return fmt.Errorf("%w: the saga %q was started with a different state", errs.ErrConflict, id)
}

// touch locks a saga's row. As a transaction's first statement, it also leaves SQLite no read to upgrade.
func (b *books) touch(s *sqldb.Session, key ref) error {
	_, err := s.Exec(b.db.SQL(`UPDATE {sagas} SET size = 1 - size WHERE ref = ?`), key[:])
	return err
}

// lock reads a saga's row in a transaction, and keeps it from changing.
func (b *books) lock(s *sqldb.Session, key ref) (r record, err error) {
	if err := b.touch(s, key); err != nil {
		return r, err
	}
	found, err := sqldb.All(s, scanRecord, b.db.SQL(`SELECT `+recordColumns+` FROM {sagas} t WHERE ref = ?`), key[:])
	if len(found) > 0 {
		r = found[0]
	}
	return r, err
}

func (b *books) readSignals(ctx context.Context, nonce string) (map[string][]byte, error) {
	signals := map[string][]byte{}
	_, err := sqldb.Query(ctx, b.db, func(rows *sql.Rows) (step string, err error) {
		var payload []byte
		err = rows.Scan(&step, &payload)
		signals[step] = payload
		return step, err
	}, b.db.SQL(`SELECT step, payload FROM {saga_signals} WHERE nonce = ?`), []byte(nonce))
	if err != nil {
		return nil, err // an empty set would pass for an answer
	}
	return signals, nil
}

// addSignal reports whether it is the step's first.
func (b *books) addSignal(s *sqldb.Session, nonce, step string, payload []byte) (bool, error) {
	n, err := s.Exec(b.db.SQL(`{insert_new} INTO {saga_signals} (nonce, step, payload) VALUES (?, ?, ?) {if_absent}`), []byte(nonce), []byte(step), sqldb.Blob(payload))
	return n > 0, err
}

// hasSignal reports whether a step's signal has this payload.
func (b *books) hasSignal(s *sqldb.Session, nonce, step string, payload []byte) (bool, error) {
	var stored []byte
	_, err := s.Row(b.db.SQL(`SELECT payload FROM {saga_signals} WHERE nonce = ? AND step = ?`), []any{[]byte(nonce), []byte(step)}, &stored)
	return bytes.Equal(stored, payload), err
}

func (b *books) addQueue(ctx context.Context, queue int64) error {
	_, err := sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) {
		return b.db.Exec(ctx, b.db.SQL(`{insert_new} INTO {saga_queues} (id) VALUES (?) {if_absent}`), queue)
	})
	return err
}

// sweep deletes a saga's signals and markers before its row. They go by its nonce, so a later start of the same id keeps its own.
func (b *books) sweep() sqldb.Sweep {
	return sqldb.Sweep{
		Table: "{sagas}", Key: []string{"ref"}, Stamps: []string{"nonce", "mail"}, Bytes: []string{"ref", "nonce"}, Dead: "true", Expiry: "expires",
		Before: func(ctx context.Context, dead sqldb.List) error {
			nonces := sqldb.List{Columns: []string{"nonce"}}
			for _, row := range dead.Rows {
				nonces.Rows = append(nonces.Rows, row[1:2])
			}
			keys, err := sqldb.Find(ctx, b.db, func(rows *sql.Rows) ([]any, error) {
				var nonce, step []byte
				err := rows.Scan(&nonce, &step)
				return []any{nonce, step}, err
			}, sqldb.Lookup{Select: "t.nonce, t.step", Table: "{saga_signals}", Keys: nonces})
			if err == nil {
				_, err = b.db.DeleteRows(ctx, "{saga_signals}", sqldb.List{Columns: []string{"nonce", "step"}, Rows: keys})
			}
			return err
		},
	}
}

// list reads the sagas that have a standing at the time now, with no state: of one name, unless that is empty. Those that have ended come newest first.
func (b *books) list(ctx context.Context, name string, standing Standing, limit int, now sqldb.Time) ([]record, error) {
	where, args, direction := `standing = ?`, []any{int64(slices.Index(standings, standing))}, ""
	switch standing {
	case Done, Aborted:
		direction = " DESC"
	case Stuck:
		where = isOpen + ` AND (standing = ? OR ` + isOverdue + `)`
		args = append(args, overdueArgs(now)...)
	default:
		where += ` AND NOT ` + isOverdue
		args = append(args, overdueArgs(now)...)
	}
	if name != "" {
		where, args = where+` AND queue = ?`, append(args, work.QueueID(name, ""))
	}
	return sqldb.Query(ctx, b.db, scanRecord, b.db.SQL(`SELECT `+infoColumns+`, NULL FROM `+b.engine.By("standing")+` WHERE `+where+`
		ORDER BY queue`+direction+`, `+b.engine.Seq()+direction+` LIMIT ?`), append(args, int64(limit))...)
}

// isOpen is the condition that a saga has not ended.
const isOpen = `standing IN (0, 1, 2, 3)`

func (b *books) stats(ctx context.Context, now sqldb.Time) ([]Stats, error) {
	return sqldb.Query(ctx, b.db, func(rows *sql.Rows) (s Stats, err error) {
		var standing int
		var oldest sqldb.Time
		if err = rows.Scan(&s.Name, &standing, &s.Count, &oldest); err == nil {
			s.Standing, s.Oldest = standings[standing], oldest.UTC()
		}
		return s, err
	}, b.db.SQL(`SELECT name, CASE WHEN `+isOverdue+` THEN 0 ELSE standing END AS shown, COUNT(*), MIN(created)
		FROM `+b.engine.By("standing")+` WHERE `+isOpen+` GROUP BY name, shown ORDER BY name, shown`), overdueArgs(now)...)
}
