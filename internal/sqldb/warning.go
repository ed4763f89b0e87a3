package sqldb

import "github.com/dblock/dblock/internal/errs"

// A Warning is something in the database's set-up that a person should look at.
type Warning struct {
	// Finding names the setting and its value.
	Finding string
	// Cure says what to do about the finding.
	Cure string
	// Unsafe is set if a commit can be lost, and so a lock can have two holders.
	Unsafe bool
}

// warn records a setting that deserves a look, but loses no commit.
func (db *DB) warn(finding, cure string) {
	db.Warnings = append(db.Warnings, Warning{Finding: finding, Cure: cure})
}

// warnUnsafe records a setting under which a lock can have two holders.
func (db *DB) warnUnsafe(finding, cure string) {
	db.Warnings = append(db.Warnings, Warning{Finding: finding, Cure: cure, Unsafe: true})
}

// refuse records a setting under which a store would give wrong results. Open still succeeds, since
// the database may only be a participant in an xa transaction, which has none of dblock's tables.
func (db *DB) refuse(finding, cure string) {
	db.Refusals = append(db.Refusals, Warning{Finding: finding, Cure: cure, Unsafe: true})
}

// CheckFitForTables returns ErrInvalid, with the cure, if a store must not keep its tables in this database.
func (db *DB) CheckFitForTables() error {
	if len(db.Refusals) == 0 {
		return nil
	}
	first := db.Refusals[0]
	return errs.Invalid("%s: %s", first.Finding, first.Cure)
}
