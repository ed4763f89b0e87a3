// Package migrate creates and upgrades dblock's tables.
//
// A migration set is the numbered migrations of one group of tables: the store's own, or those of an opt-in package.
// Each set has a version table, which records the migrations that have been applied. [Set.Apply] applies those that are
// missing, and [Set.Script] prints SQL that does the same.
//
// Many processes may start at once, so a migrator first takes the migration lock, of which a database has one. On SQLite
// and Postgres that lock is a transaction, and the migrations run inside it. On MySQL DDL commits by itself, so there each
// migration must also be safe to repeat after a crash.
//
// The goose library parses and runs the migrations. This package supplies its lock and its version table.
//
// # Files
//
//	set.go          a migration set, and its version table
//	plan.go         a set's SQL, rendered for one engine and one prefix
//	apply.go        applying a plan, with retries
//	script.go       printing a plan
//	lock.go         one attempt's hold on the migration lock
//	goose_store.go  the version table, as goose sees it
//	engines.go      each engine's statements for the migration lock
//	mysql_index.go  CREATE INDEX IF NOT EXISTS, which MySQL lacks
//	versions/       each engine's DDL for a version table
package migrate
