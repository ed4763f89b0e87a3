package xa

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"sync/atomic"

	"github.com/dblock/dblock/internal/sqldb"
)

// A registry says which store a branch belongs to. Its rows are described in storage_registry.go.
//
// Every branch has the name of its store in its id, and every name has a home: the location of the tables that make
// branches with that name. A copy of the tables finds that the home of the store's first name is another location.
// The copy therefore takes a name of its own, and never ends the original's branches, whose decisions it may lack.
type registry struct {
	db   *sqldb.DB
	here location
	// lastRead is never nil once openRegistry has succeeded.
	lastRead atomic.Pointer[registrations]
}

// registrations are the registry's contents, as they were when it was read. They are never changed afterwards.
type registrations struct {
	here location
	// firstName is the name that the store took when it was first opened, or "" before that.
	firstName string
	// homeOfName has the home of each registered name.
	homeOfName map[string]location
	// databaseOfTag has the digest of the database of each registered tag.
	databaseOfTag map[string]string
}

// knows reports whether a name is this store's, or that of a store from which this one was copied or moved.
func (r *registrations) knows(name string) bool {
	_, registered := r.homeOfName[name]
	return registered || name == r.firstName
}

// owns reports whether the branches with a name were made at this location.
// A first name that has no home yet is taken to belong here.
func (r *registrations) owns(name string) bool {
	home, registered := r.homeOfName[name]
	if !registered {
		return name == r.firstName
	}
	return home.matches(r.here)
}

// hasTagIn reports whether any tag is registered for the database that has this digest.
func (r *registrations) hasTagIn(databaseDigest string) bool {
	for _, registered := range r.databaseOfTag {
		if registered == databaseDigest {
			return true
		}
	}
	return false
}

// openRegistry finds out where db's tables are, and reads the registry. It writes nothing.
func openRegistry(ctx context.Context, db *sqldb.DB) (*registry, error) {
	here, err := engineOf(db).locateTables(ctx, db)
	if err != nil {
		return nil, err
	}

	r := &registry{db: db, here: here}
	if _, err := r.read(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

// registerName returns the name for the branches that are made at this location. This location always owns that name.
// isNewCopy is set if this call is the first to find that the tables are a copy.
func (r *registry) registerName(ctx context.Context) (name string, isNewCopy bool, err error) {
	name, registered, err := r.registerFirstName(ctx)
	if err != nil {
		return "", false, err
	}

	// One step may not be enough, because a name that was once derived here may since have been adopted by another location.
	for registered.knows(name) && !registered.owns(name) {
		name = nameOfCopy(name, r.here)
	}

	home, hasHome := registered.homeOfName[name]
	if !hasHome {
		_, err = r.insertHome(ctx, name)
		return name, true, err
	}

	// A reboot or a restore can give a SQLite file a new number.
	fileRenumbered := home.name == r.here.name && home.file != r.here.file
	if fileRenumbered {
		err = r.moveHomeHere(ctx, name)
	}
	return name, false, err
}

// registerFirstName makes sure that the store has a first name, and that this name has a home. Another process
// may do the same at the same time, so it returns the first name and the registrations that stand afterwards.
func (r *registry) registerFirstName(ctx context.Context) (firstName string, registered *registrations, err error) {
	registered = r.lastRead.Load()
	if registered.firstName == "" {
		registered, err = r.insertFirstName(ctx, rand.Text()[:storeNameLength])
		if err != nil {
			return "", nil, err
		}
	}

	firstName = registered.firstName
	if _, ok := registered.homeOfName[firstName]; ok {
		return firstName, registered, nil
	}
	registered, err = r.insertHome(ctx, firstName)
	return firstName, registered, err
}

// nameOfCopy derives the name of a copy from the original's. Every process that opens the copy derives the same name.
func nameOfCopy(original string, here location) string {
	sum := sha256.Sum256([]byte(original + here.name))
	return base32.StdEncoding.EncodeToString(sum[:])[:storeNameLength]
}

// registerTag records which database p's branches are in, so that they are still found after p has been renamed.
// That is needed only where a server lists the branches of all its databases together.
func (r *registry) registerTag(ctx context.Context, p *participant) error {
	if _, ok := r.lastRead.Load().databaseOfTag[p.tag]; ok {
		return nil
	}
	if !p.traits.listsWholeServer || p.carriesDecision() {
		return nil
	}
	return r.insertTag(ctx, p.tag, p.databaseDigest())
}

// adopt makes this location the home of every name.
func (r *registry) adopt(ctx context.Context) error {
	registered, err := r.read(ctx)
	if err != nil {
		return err
	}

	for name := range registered.homeOfName {
		if registered.owns(name) {
			continue
		}
		if err := r.moveHomeHere(ctx, name); err != nil {
			return err
		}
	}

	_, err = r.read(ctx) // This brings lastRead up to date.
	return err
}
