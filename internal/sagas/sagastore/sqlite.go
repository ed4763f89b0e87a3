package sagastore

type sqlite struct{ standard }

func (sqlite) progressContains() string { return `instr(progress, ?) > 0` }
