package store

// postgres has no index hints. Its migrations steer the planner instead: only the primary key has the bare column seq,
// and the other indexes have an expression, so that the planner cannot take one index for another.
type postgres struct{}

func (postgres) indexedSeq() string { return "seq + 0" }

func (postgres) updateTarget(table, _ string) string { return table + " t" }

func (postgres) deleteTarget(table, _ string) string { return "FROM " + table }
