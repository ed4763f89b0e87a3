package barrier

// postgresAndSQLiteLockOnConflictSQL updates nothing, and so counts as 0 rows. Postgres locks the
// existing row all the same. SQLite locks the whole database for any statement that may write.
const postgresAndSQLiteLockOnConflictSQL = `ON CONFLICT (scope, id) DO UPDATE SET state = excluded.state WHERE false`
