package undo

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/tables"
)

// A claim says that an open step has written a row. It is checked and stored by a transaction
// that has the row locked, so no two transactions can claim one row at the same time.

// An owner is the step that a record belongs to.
type owner struct {
	// id is the record's.
	id string
	// saga is unique to one start of a saga. sagaID and step are for people.
	saga, sagaID, step string
}

// recordID returns the id of a step's record. participant is empty for a step in the saga's own database. The hash is part of the stored format.
func recordID(participant, key string) string {
	sum := sha256.Sum256([]byte(participant + "\x00" + key))
	return hex.EncodeToString(sum[:12])
}

// A claimKind is the last byte of a claim's name.
type claimKind byte

const (
	exclusive claimKind = 'x'
	// shared is the claim of an addition, which other additions may have too.
	shared claimKind = 'a'
)

// A claimName is the hash of a table and a key, followed by a claimKind. It is part of the stored format.
type claimName string

func claimOn(table tables.Name, key tables.Key, kind claimKind) claimName {
	sum := sha256.Sum256([]byte(table.Schema + "\x00" + table.Table + "\x00" + key.ID()))
	return claimName(append(sum[:16], byte(kind)))
}

func (n claimName) as(kind claimKind) claimName { return n[:len(n)-1] + claimName([]byte{byte(kind)}) }

// rivals returns the names of the claims that conflict with this one.
func (n claimName) rivals() []claimName {
	if n == n.as(shared) {
		return []claimName{n.as(exclusive)}
	}
	return []claimName{n, n.as(shared)}
}

// A claim is one record's, on one row.
type claim struct {
	name claimName
	// depth orders the claims that one saga has on a row. It is greater than that of each rival which the saga had before.
	depth int64
}

// A storedClaim is a claim with its holder.
type storedClaim struct {
	claim
	record, saga string
}

// A claimSet has the claims of a step that is running.
type claimSet struct {
	owner owner
	list  []claim
	// tables has the table of each claim in the list.
	tables map[claimName]tables.Name
}

func newClaimSet(o owner) claimSet { return claimSet{owner: o, tables: map[claimName]tables.Name{}} }

// add claims some rows, which must be locked. It gives ErrHeld if another saga has one of them.
func (s *claimSet) add(records records, table tables.Name, keys []tables.Key, kind claimKind) error {
	var added []claim
	for _, key := range keys {
		name := claimOn(table, key, kind)
		if _, has := s.tables[name]; !has {
			s.tables[name] = table
			added = append(added, claim{name: name})
		}
	}
	rivals, err := rivalsOf(added, s.owner.id, records.claims)
	if err != nil {
		return err
	}

	for _, c := range added {
		for _, rival := range rivals[c.name] {
			if rival.saga != s.owner.saga {
				return errHeld(records, "a row is claimed by", rival)
			}
			c.depth = max(c.depth, rival.depth+1)
		}
		s.list = append(s.list, c)
	}
	return nil
}

// checkAgain is for an engine on which [claimSet.add] may have read from an old snapshot. It comes after the step's own claims are inserted.
// The read locks the gaps in the index, and a transaction that inserted after such a read would often deadlock.
func (s *claimSet) checkAgain(records records) error {
	if !records.mayReadOldSnapshot() {
		return nil
	}
	rivals, err := rivalsOf(s.list, s.owner.id, records.latestClaims)
	if err != nil {
		return err
	}
	for _, c := range s.list {
		for _, rival := range rivals[c.name] {
			if rival.saga != s.owner.saga || rival.depth >= c.depth {
				return errHeld(records, fmt.Sprintf("a row of the table %q is claimed by", s.tables[c.name]), rival)
			}
		}
	}
	return nil
}

// rivalsOf returns, for each of a record's claims, those of other records that conflict with it.
func rivalsOf(claims []claim, record string, read func([]claimName) ([]storedClaim, error)) (map[claimName][]storedClaim, error) {
	wanted := map[claimName]bool{}
	for _, c := range claims {
		for _, name := range c.name.rivals() {
			wanted[name] = true
		}
	}
	stored, err := read(slices.Sorted(maps.Keys(wanted)))
	if err != nil {
		return nil, err
	}

	rivals := map[claimName][]storedClaim{}
	for _, other := range stored {
		if other.record == record {
			continue
		}
		for _, name := range other.name.rivals() {
			rivals[name] = append(rivals[name], other)
		}
	}
	return rivals, nil
}

func errHeld(records records, what string, rival storedClaim) error {
	holder, err := records.ownerOf(rival.record)
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: %s the step %q of the saga %q, whose undo record is %s", errs.ErrHeld, what, holder.step, holder.sagaID, rival.record)
}
