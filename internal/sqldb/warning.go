package sqldb

import "github.com/dblock/dblock/internal/errs"

// A Warning is something in the database's set-up that a person should look at.
type Warning struct {
	// Finding names the setting and its value, and Cure says what to do about it.
	Finding, Cure string
	// Unsafe is set if a commit can be lost, and so a lock can have two holders.
	Unsafe bool
}

func (db *DB) unsafe(finding, cure string) {
	db.Warnings = append(db.Warnings, Warning{finding, cure, true})
}

func (db *DB) caution(finding, cure string) {
	db.Warnings = append(db.Warnings, Warning{finding, cure, false})
}

// refuse records a set-up under which a store would give wrong results. Open still
// succeeds, since the database may only be a participant, which has none of dblock's tables.
func (db *DB) refuse(finding, cure string) {
	db.Refusals = append(db.Refusals, Warning{finding, cure, true})
}

// Unfit gives ErrInvalid, with the cure, if a store must not keep its tables here.
func (db *DB) Unfit() error {
	if len(db.Refusals) == 0 {
		return nil
	}
	return errs.Invalid("%s: %s", db.Refusals[0].Finding, db.Refusals[0].Cure)
}
