package xa

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/dblock/dblock/internal/sqldb"
)

// A registry is the table {xa_store}, which says whose a branch is.
//
// Every branch carries the name of its store. Row 0 has the store's first name, and the other rows are of two kinds:
//
//	store NAME LOCATION FILE   the branches with this name are made by the tables at this location
//	tag TAG DATABASE           the MySQL branches with this tag are in this database
//
// A copy of the tables finds that the first name belongs to another location, and takes a name of its own.
type registry struct {
	db   *sqldb.DB
	here location
	last atomic.Pointer[registrations]
}

// registrations are the registry's rows, as they were when it was read.
type registrations struct {
	here      location
	firstName string
	// homes has the location of each name.
	homes map[string]location
	// databases has the digest of each tag's database.
	databases map[string]string
}

// knows reports whether a name is this store's, or that of a store from which this one was copied or moved.
func (r *registrations) knows(name string) bool {
	_, registered := r.homes[name]
	return registered || name == r.firstName
}

// owns reports whether the branches with a name were made at this location. A first name that has no home yet is taken to be local.
func (r *registrations) owns(name string) bool {
	home, registered := r.homes[name]
	if !registered {
		return name == r.firstName
	}
	return home.matches(r.here)
}

func openRegistry(ctx context.Context, db *sqldb.DB) (*registry, error) {
	here, err := locate(ctx, db)
	if err != nil {
		return nil, err
	}
	r := &registry{db: db, here: here}
	_, err = r.read(ctx)
	return r, err
}

func (r *registry) read(ctx context.Context) (*registrations, error) {
	found, err := sqldb.Fetch(ctx, func(ctx context.Context) (*registrations, error) {
		rows, err := sqldb.Query(ctx, r.db, func(rows *sql.Rows) ([]string, error) {
			text, err := sqldb.Scalar[string](rows)
			return strings.Fields(text), err
		}, r.db.SQL(`SELECT name FROM {xa_store}`))
		return parseRegistrations(r.here, rows), err
	})
	if err != nil {
		return nil, err
	}
	r.last.Store(found)
	return found, nil
}

func parseRegistrations(here location, rows [][]string) *registrations {
	found := &registrations{here: here, homes: map[string]location{}, databases: map[string]string{}}
	for _, fields := range rows {
		switch {
		case len(fields) == 1:
			found.firstName = fields[0]
		case len(fields) == 4 && fields[0] == "store":
			found.homes[fields[1]] = location{name: fields[2], file: fields[3]}
		case len(fields) == 3 && fields[0] == "tag":
			found.databases[fields[1]] = fields[2]
		}
	}
	return found
}

// rowID returns the id of the row about a name or a tag. It is never 0.
func rowID(subject string) int64 {
	sum := sha256.Sum256([]byte(subject))
	return int64(binary.BigEndian.Uint64(sum[:])>>1) | 1
}

// insert adds a row unless another process has, and returns the rows that then stand.
func (r *registry) insert(ctx context.Context, id int64, text string) (*registrations, error) {
	_, err := sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) {
		return r.db.Exec(ctx, r.db.SQL(`{insert_new} INTO {xa_store} (id, name) VALUES (?, ?) {if_absent}`), id, []byte(text))
	})
	if err != nil {
		return nil, err
	}
	return r.read(ctx)
}

func (r *registry) homeRow(name string) string {
	return fmt.Sprintf("store %s %s %s", name, r.here.name, r.here.file)
}

// rehome records that the branches with a name belong to this location.
func (r *registry) rehome(ctx context.Context, name string) error {
	_, err := sqldb.Fetch(ctx, func(ctx context.Context) (int64, error) {
		return r.db.Exec(ctx, r.db.SQL(`UPDATE {xa_store} SET name = ? WHERE id = ?`), []byte(r.homeRow(name)), rowID(name))
	})
	return err
}

// registerName returns the name for the branches that are made at this location, which always owns that name.
// It reports whether it has just found the tables to be a copy.
func (r *registry) registerName(ctx context.Context) (name string, newCopy bool, err error) {
	found := r.last.Load()
	if found.firstName == "" {
		found, err = r.insert(ctx, 0, rand.Text()[:storeNameLength])
		if err != nil {
			return "", false, err
		}
	}
	name = found.firstName
	if _, registered := found.homes[name]; !registered {
		found, err = r.insert(ctx, rowID(name), r.homeRow(name))
		if err != nil {
			return "", false, err
		}
	}
	// A name that was once derived here may since have been adopted by another location.
	for found.knows(name) && !found.owns(name) {
		name = nameOfCopy(name, r.here)
	}

	home, registered := found.homes[name]
	if !registered {
		_, err = r.insert(ctx, rowID(name), r.homeRow(name))
		return name, true, err
	}
	if home.name == r.here.name && home.file != r.here.file {
		err = r.rehome(ctx, name) // a reboot or a restore has renumbered the file
	}
	return name, false, err
}

// nameOfCopy is the same in every process that opens the copy.
func nameOfCopy(original string, here location) string {
	sum := sha256.Sum256([]byte(original + here.name))
	return base32.StdEncoding.EncodeToString(sum[:])[:storeNameLength]
}

// registerTag records which database a MySQL participant's branches are in, so that they are still found after it has been renamed.
func (r *registry) registerTag(ctx context.Context, p *participant) error {
	_, registered := r.last.Load().databases[p.tag]
	if registered || p.engine != sqldb.MySQL || p.carriesDecision() {
		return nil
	}
	_, err := r.insert(ctx, rowID(p.tag), fmt.Sprintf("tag %s %s", p.tag, digest(p.db.Prefix.Schema())))
	return err
}

// adopt gives every name to this location.
func (r *registry) adopt(ctx context.Context) error {
	found, err := r.read(ctx)
	if err != nil {
		return err
	}
	for name := range found.homes {
		if found.owns(name) {
			continue
		}
		if err := r.rehome(ctx, name); err != nil {
			return err
		}
	}
	_, err = r.read(ctx)
	return err
}
