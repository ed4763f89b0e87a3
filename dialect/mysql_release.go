package dialect

import (
	"context"
	"database/sql"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

// A row that stays is released by an upsert, for which the server makes no plan. The values go between these two parts.
// If the row is absent, the upsert leaves a dead one, with no fence, for the reaper.
//
// The upsert does not read the clock. It sets the expiry to the end of the minimum hold,
// which with no such hold is the time of the grant, and an expiry in the past frees the row too.
const (
	mysqlRelease      = `INSERT INTO {locks} (space, name, slot, token, min_hold) VALUES `
	mysqlMarkReleased = ` ON DUPLICATE KEY UPDATE state = IF(token = VALUES(token), ` + released + `, state),
		expires = IF(token = VALUES(token), LEAST(expires, since + VALUES(min_hold)), expires)`
)

// upsertUpdated is the count of rows that MySQL reports when an upsert has changed one existing row.
const upsertUpdated = 2

func (db mysqlClaims) Release(ctx context.Context, releases []storage.Release) ([]storage.Result, error) {
	if len(releases) == 1 {
		found, err := db.releaseOne(ctx, releases[0])
		return []storage.Result{{Outcome: doneIf(found)}}, err
	}
	results := make([]storage.Result, len(releases))
	err := db.RunStatements(ctx, func(session *sqldb.Session) error { return db.releaseBatch(session, releases, results) })
	return results, err
}

func (db mysqlClaims) releaseOne(ctx context.Context, release storage.Release) (found bool, err error) {
	if keepsRow(release) {
		count, _, err := db.writeOne(ctx, mysqlRelease+`(?, ?, ?, ?, ?)`+mysqlMarkReleased, releaseValues(release)...)
		return count == upsertUpdated, err
	}
	deleted, _, err := db.writeOne(ctx, `DELETE FROM {locks}`+mysqlRow, refValues(release.Ref)...)
	return deleted > 0, err
}

// releaseBatch fills in results. It reads first, because afterwards a claim that had been lost could not be
// told from one that the batch has released. It skips the claims that were lost, and those whose rows are locked.
func (db mysqlClaims) releaseBatch(session *sqldb.Session, releases []storage.Release, results []storage.Result) error {
	releasable, err := db.readReleasable(session, releases)
	if err != nil {
		return sqldb.NothingWritten(err)
	}

	var toMark, toDelete []storage.Release
	for i, release := range releases {
		if !releasable[release.Token] {
			results[i] = storage.Result{Outcome: storage.Skipped, Untouched: true}
			continue
		}
		results[i].Outcome = storage.Done
		if keepsRow(release) {
			toMark = append(toMark, release)
		} else {
			toDelete = append(toDelete, release)
		}
	}

	if len(toMark) > 0 {
		if _, err := session.Exec(db.SQL(mysqlRelease) + releaseList(toMark).Tuples() + mysqlMarkReleased); err != nil {
			return err
		}
	}
	if len(toDelete) == 0 {
		return nil
	}

	// The error is not needed. After a failure the releases are sent again alone, and those statements report it.
	deleted, _ := session.Exec("DELETE t FROM " + db.JoinUnlocked("{locks}", releaseList(toDelete), "space", "name", "slot", "token"))
	if int(deleted) < len(toDelete) {
		for i, release := range releases {
			if !keepsRow(release) {
				results[i].Outcome = storage.Skipped
			}
		}
	}
	return nil
}

// readReleasable returns the tokens of the claims whose rows exist, are not released, and are not locked.
func (db mysqlClaims) readReleasable(session *sqldb.Session, releases []storage.Release) (map[string]bool, error) {
	sameClaim := sqldb.Matching("t", "k", []string{"space", "name", "slot", "token"})
	query := `SELECT t.token FROM ` + releaseList(releases).Derived() +
		db.SQL(` k STRAIGHT_JOIN {locks} t FORCE INDEX (PRIMARY) ON `+sameClaim+
			` WHERE t.state <> `+released+` LIMIT ? FOR UPDATE SKIP LOCKED`)

	tokens := map[string]bool{}
	err := session.Each(query, []any{int64(len(releases))}, func(rows *sql.Rows) error {
		token, err := sqldb.Scalar[string](rows)
		tokens[token] = true
		return err
	})
	return tokens, err
}
