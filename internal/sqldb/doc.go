// Package sqldb runs SQL on SQLite, Postgres and MySQL, through a connection pool that belongs to the application.
// It knows nothing of locks.
//
// # Running SQL
//
// [Detect] finds the [Engine] behind a pool, and [Open] returns a [DB] for that pool. Callers write SQL as templates,
// which [DB.SQL] renders for the engine. There are three ways to run the result, and they promise different things:
//
//   - One statement, which commits by itself: [DB.Exec], [Query] and [First]. [DB.Prepared] is the quick form for a
//     frequent write, and [DB.RunStatements] runs several such statements on one connection.
//   - A transaction that this package owns, and may run again: [DB.Transact].
//   - A statement in the caller's transaction, which is never repeated: [DB.InCallerTx].
//
// Every error has a [Kind], which says whether the statement may have written, and whether another attempt could help.
// [Retry], [CallWithTimeout] and [RetryWithTimeout] add retries and a time limit.
//
// # Sharing the application's pool
//
// The application can fill its pool, and a lease must be renewed even then. Three things see to that:
//
//   - The reserved connection is one connection that is kept out of the pool while a caller needs it: see [DB.ReserveConn].
//   - A statement's priority says whether the statement may use the reserved connection: see [Urgent] and [Brief].
//   - A long transaction, which is one that runs the user's code, first needs a permit. A pool of two or more has fewer
//     permits than connections: see [DB.AcquireLongTxPermit].
//
// Open checks the few settings of a connection that statements rely on, such as autocommit. No statement leaves a setting changed.
//
// # Files
//
// Opening a database:
//
//	db.go               DB, Open and Close
//	engine.go           what each kind of database must supply, and detection
//	warning.go          unsafe settings that Open has found
//
// Building SQL:
//
//	template.go         the placeholders of a template
//	prefix.go           the names of dblock's tables
//	clock.go            the database's time
//	ids.go, list.go     many values in one statement
//	insert.go           inserts of many rows
//
// Running SQL:
//
//	statement.go        statements that commit by themselves
//	prepared.go         the same, kept prepared
//	transaction.go      transactions that this package owns
//	session.go          statements on one connection, or in one transaction
//	caller_tx.go        statements in the caller's transaction
//	identity*.go        the check that the caller's transaction is on the store's database
//	sweep.go            deleting dead rows, a page at a time
//	errors.go, retry.go kinds of error, retries and time limits
//
// Connections:
//
//	pool.go             taking a connection and giving it back
//	priority.go         the priority of a statement
//	reserve*.go         the reserved connection
//	long_tx.go          the permits for long transactions
//	registry.go         state that is shared by every DB on one pool, or on one SQLite file
//
// Each engine has the files that start with its name. For example, mysql.go has MySQL's syntax,
// mysql_settings.go its checks at Open, and mysql_lists.go its SQL for lists.
package sqldb
