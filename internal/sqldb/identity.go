package sqldb

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/errs"
)

// A caller may hand dblock a transaction on another database that also has dblock's tables. Writes in that transaction
// would succeed, and the store would never see them. So each engine has an SQL expression whose value tells one database
// from every other. The store reads that value through its own pool, and has the caller's transaction compare it.
//
// On a server the expression needs no grant. A physical copy of a server has the system_identifier or server_uuid
// of its original, so the expressions use values that each start of a server makes anew.

// errForeignTx is the refusal of a transaction whose writes the store would never see.
var errForeignTx = errs.Invalid("the transaction is on another database than the store's: " +
	"begin it on the store's database, or use a store that is on the transaction's")

// maxConfirmedOrigins bounds the origins that an identity remembers, since remembering one keeps it from being collected.
const maxConfirmedOrigins = 512

// An identity tells the store's database from every other.
type identity struct {
	// expression is SQL that gives the identity of whichever database runs it.
	expression string

	mu sync.Mutex
	// value is what expression last gave on the store's pool.
	value string
	// confirmed has the other pools and connections whose transactions were found to be on the store's database.
	confirmed map[origin]bool
}

func (i *identity) load() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.value
}

func (i *identity) store(value string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.value = value
}

func (i *identity) isConfirmed(from origin) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.confirmed[from]
}

func (i *identity) confirm(from origin) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.confirmed == nil || len(i.confirmed) == maxConfirmedOrigins {
		i.confirmed = map[origin]bool{}
	}
	i.confirmed[from] = true
}

// readIdentity asks the store's own pool which database it is on.
func (db *DB) readIdentity(ctx context.Context) error {
	value, err := First(ctx, db, Scalar[string], `SELECT `+db.identity.expression)
	if err != nil {
		return err
	}
	db.identity.store(value)
	return nil
}

// checkSameDatabase returns an error unless tx is on the store's database.
// It sends nothing if tx comes from the store's pool, or from an origin that has passed before.
func (db *DB) checkSameDatabase(ctx context.Context, tx Execer) error {
	from := originOf(tx)
	if from == originOfPool(db.pool) || db.identity.isConfirmed(from) {
		return nil
	}

	// A database in memory has no name to compare. It is the store's one connection, so no other pool can be on it.
	inMemory := db.sqliteFile != nil && db.identity.load() == ""
	if inMemory && from != nil {
		return errForeignTx
	}

	same, err := db.isSameDatabase(ctx, tx)
	if err != nil {
		return fmt.Errorf("checking that the transaction is on the store's database: %w", err)
	}
	if !same {
		return errForeignTx
	}

	if from != nil {
		db.identity.confirm(from)
	}
	return nil
}

// isSameDatabase has tx compare its database's identity with the store's.
func (db *DB) isSameDatabase(ctx context.Context, tx Execer) (bool, error) {
	compare := func() (bool, error) {
		return db.hasIdentity(ctx, db.inUnverified(tx), db.identity.expression, db.identity.load())
	}

	same, err := compare()
	if err != nil || same || db.sqliteFile != nil {
		return same, err
	}

	// The server may have restarted, or failed over, since its identity was read.
	if err := db.refreshIdentity(ctx); err != nil {
		return false, err
	}
	return compare()
}

// refreshIdentity reads the identity again.
//
// The caller's transaction may have the pool's last connection, in which case the read cannot start. The read therefore
// outlives the wait for it. It then ends once the caller has rolled back, and its result serves the next transaction.
func (db *DB) refreshIdentity(ctx context.Context) error {
	const maxWait = Timeout / 2

	done := make(chan error, 1)
	go func() {
		readCtx, cancel := context.WithTimeout(Urgent(context.WithoutCancel(ctx)), Timeout)
		defer cancel()
		done <- Retry(readCtx, func() error { return db.readIdentity(readCtx) })
	}()

	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(maxWait):
		return WithKind(Starved, fmt.Errorf("the store's own pool gave no answer in %v", maxWait))
	}
}
