package store

// sqlite has one writer at a time, so its statements need no hints and take no row locks.
type sqlite struct{}

func (sqlite) lockQueue(t Tx) (bool, error) { return t.lockByWriting() }

func (sqlite) indexedSeq() string { return "seq" }

func (sqlite) updateTarget(table, _ string) string { return table }

func (sqlite) deleteTarget(table, _ string) string { return "FROM " + table }
