package xa

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"

	"github.com/dblock/dblock/internal/sqldb"
)

// A txID names a transaction, in up to 64 bytes. Its form is part of the stored format:
//
//	dblock-STORE-HOLDER-BEGAN-RANDOM
//
// The id is all that a recoverer has to go by. So STORE is the name of the transaction's store, HOLDER is the number
// of the lock that its coordinator holds, and BEGAN is the time at which it began, in milliseconds.
type txID string

const (
	txIDPrefix      = "dblock-"
	storeNameLength = 12
	randomLength    = 13

	holderBase = 16
	beganBase  = 36

	microsecondsPerMillisecond = 1000
)

// An xid names a branch. A database lists the branch as the transaction's id, a dot and the tag.
type xid struct {
	tx txID
	// tag tells apart the branches in two databases of one server, and those of a copy of the store on that server.
	tag string
}

// namePattern matches a txID, with or without a tag. Names are written into SQL as literals,
// which is safe because only the characters of this pattern are ever written.
var namePattern = regexp.MustCompile(
	`^(dblock-[A-Z2-7]{12}-([0-9a-f]{1,16})-([0-9a-z]{1,10})-[A-Z2-7]{13})(?:\.([0-9a-f]{16}))?$`)

// The groups of namePattern.
const (
	txIDGroup = iota + 1
	holderGroup
	beganGroup
	tagGroup
)

func newTxID(storeName string, holder int64, began sqldb.Time) txID {
	holderText := strconv.FormatInt(holder, holderBase)
	beganText := strconv.FormatInt(int64(began)/microsecondsPerMillisecond, beganBase)
	random := rand.Text()[:randomLength]
	return txID(txIDPrefix + storeName + "-" + holderText + "-" + beganText + "-" + random)
}

// storeName returns the name of the store that the transaction belongs to.
func (id txID) storeName() string {
	start := len(txIDPrefix)
	return string(id[start : start+storeNameLength])
}

// holder returns the number of the lock that the transaction's coordinator holds.
func (id txID) holder() int64 { return id.number(holderGroup, holderBase) }

// began returns the time at which the transaction began.
func (id txID) began() sqldb.Time {
	return sqldb.Time(id.number(beganGroup, beganBase) * microsecondsPerMillisecond)
}

// number returns one of the id's numbers, or 0 if the id is malformed.
func (id txID) number(group, base int) int64 {
	groups := namePattern.FindStringSubmatch(string(id))
	if groups == nil {
		return 0
	}
	// The error can only be that the number is out of range, and no coordinator has such a number.
	value, _ := strconv.ParseInt(groups[group], base, 64)
	return value
}

// parseXID parses the name of a prepared transaction. It reports false unless the name is that of a branch, of whichever store.
func parseXID(name string) (xid, bool) {
	groups := namePattern.FindStringSubmatch(name)
	if groups == nil || groups[tagGroup] == "" {
		return xid{}, false
	}
	return xid{tx: txID(groups[txIDGroup]), tag: groups[tagGroup]}, true
}

// digest returns 16 hexadecimal digits that stand for text.
func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
