package xa

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"

	"github.com/dblock/dblock/internal/sqldb"
)

// An id names a transaction, in up to 64 bytes. It is all that a recoverer has to go by, so it says
// which store's the transaction is, which lock its coordinator holds, and when it began. Its form is part of the stored format.
type id string

// A branch's name is an id, a dot and a tag. Only these characters are ever written into SQL.
var branchPattern = regexp.MustCompile(`^(dblock-([A-Z2-7]{12})-([0-9a-f]{1,16})-([0-9a-z]{1,10})-[A-Z2-7]{13})(?:\.([0-9a-f]{16}))?$`)

const storeNameLength = 12

func newID(store string, holder int64, began sqldb.Time) id {
	return id(fmt.Sprintf("dblock-%s-%x-%s-%s", store, holder, strconv.FormatInt(int64(began)/1000, 36), rand.Text()[:13]))
}

func (i id) part(n, base int) int64 {
	var value int64
	if m := branchPattern.FindStringSubmatch(string(i)); m != nil {
		value, _ = strconv.ParseInt(m[n], base, 64) // one that is out of range is nobody's
	}
	return value
}

// store returns the name of the store whose transaction this is.
func (i id) store() string { return string(i[len("dblock-"):][:storeNameLength]) }

func (i id) holder() int64 { return i.part(3, 16) }

func (i id) began() sqldb.Time { return sqldb.Time(i.part(4, 36) * 1000) }

// An xid names a branch. The tag tells apart those in two databases of one server, and those of a copy of the store on it.
type xid struct {
	id  id
	tag string
}

// digest returns 16 hexadecimal digits that stand for text.
func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// parseXID reports whether a prepared transaction's name is that of a branch, of whichever store.
func parseXID(name string) (_ xid, ok bool) {
	m := branchPattern.FindStringSubmatch(name)
	if m == nil || m[5] == "" {
		return xid{}, false
	}
	return xid{id(m[1]), m[5]}, true
}
