package xa

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/dblock/dblock/internal/sqldb"
)

// The registry is stored in the table {xa_store}. Each row has an id and a text, which has one of three forms:
//
//	NAME                       the store's first name, in the row firstNameRowID
//	store NAME LOCATION FILE   the branches with this name are made by the tables at this location
//	tag TAG DATABASE           the MySQL branches with this tag are in this database
const (
	firstNameRowID int64 = 0

	homeRowKind = "store"
	tagRowKind  = "tag"
)

const (
	selectRegistrySQL    = `SELECT name FROM {xa_store}`
	insertRegistryRowSQL = `{insert_new} INTO {xa_store} (id, name) VALUES (?, ?) {if_absent}`
	updateRegistryRowSQL = `UPDATE {xa_store} SET name = ? WHERE id = ?`
)

// read reads the registry, and keeps the result in lastRead.
func (r *registry) read(ctx context.Context) (*registrations, error) {
	rows, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) ([][]string, error) {
		return sqldb.Query(ctx, r.db, scanFields, r.db.SQL(selectRegistrySQL))
	})
	if err != nil {
		return nil, err
	}

	registered := parseRegistrations(r.here, rows)
	r.lastRead.Store(registered)
	return registered, nil
}

// scanFields returns the words of a row's text.
func scanFields(rows *sql.Rows) ([]string, error) {
	text, err := sqldb.Scalar[string](rows)
	return strings.Fields(text), err
}

// parseRegistrations ignores any row whose form it does not know.
func parseRegistrations(here location, rows [][]string) *registrations {
	registered := &registrations{
		here:          here,
		homeOfName:    map[string]location{},
		databaseOfTag: map[string]string{},
	}
	for _, fields := range rows {
		switch {
		case len(fields) == 1:
			registered.firstName = fields[0]
		case len(fields) == 4 && fields[0] == homeRowKind:
			registered.homeOfName[fields[1]] = location{name: fields[2], file: fields[3]}
		case len(fields) == 3 && fields[0] == tagRowKind:
			registered.databaseOfTag[fields[1]] = fields[2]
		}
	}
	return registered
}

// insertFirstName stores the store's first name, unless it has one. It returns the registrations that then stand.
func (r *registry) insertFirstName(ctx context.Context, name string) (*registrations, error) {
	return r.insertRow(ctx, firstNameRowID, name)
}

// insertHome makes this location the home of a name, unless the name has one. It returns the registrations that then stand.
func (r *registry) insertHome(ctx context.Context, name string) (*registrations, error) {
	return r.insertRow(ctx, rowIDOf(name), r.homeRow(name))
}

// insertTag stores the database of a tag, unless the tag has one.
func (r *registry) insertTag(ctx context.Context, tag, databaseDigest string) error {
	_, err := r.insertRow(ctx, rowIDOf(tag), fmt.Sprintf("%s %s %s", tagRowKind, tag, databaseDigest))
	return err
}

// insertRow adds a row unless another process has added it, and reads the registry again.
func (r *registry) insertRow(ctx context.Context, id int64, text string) (*registrations, error) {
	if err := execWithRetries(ctx, r.db, insertRegistryRowSQL, id, []byte(text)); err != nil {
		return nil, err
	}
	return r.read(ctx)
}

// moveHomeHere replaces the home of a name by this location.
func (r *registry) moveHomeHere(ctx context.Context, name string) error {
	return execWithRetries(ctx, r.db, updateRegistryRowSQL, []byte(r.homeRow(name)), rowIDOf(name))
}

// homeRow returns the text of the row which says that this location is the home of a name.
func (r *registry) homeRow(name string) string {
	return fmt.Sprintf("%s %s %s %s", homeRowKind, name, r.here.name, r.here.file)
}

// rowIDOf returns the id of the row about a name or a tag. The id is positive and odd, so it is never firstNameRowID.
func rowIDOf(nameOrTag string) int64 {
	sum := sha256.Sum256([]byte(nameOrTag))
	return int64(binary.BigEndian.Uint64(sum[:])>>1) | 1
}

// execWithRetries runs a statement on the store's tables. The statement must be safe to repeat.
func execWithRetries(ctx context.Context, db *sqldb.DB, template string, args ...any) error {
	_, err := sqldb.RetryWithTimeout(ctx, func(ctx context.Context) (int64, error) {
		return db.Exec(ctx, db.SQL(template), args...)
	})
	return err
}
