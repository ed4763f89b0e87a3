package barrier

// mysqlLockOnConflictSQL locks the existing row by updating it, which MySQL counts as 2 rows.
//
// The row must be locked by this one write, with no read before it. A locking read of an absent row
// deadlocks on that row's gap, and so does an insert that is ignored and then followed by an update.
const mysqlLockOnConflictSQL = `ON DUPLICATE KEY UPDATE uses = uses + 1`
