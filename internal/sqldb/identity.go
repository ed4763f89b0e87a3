package sqldb

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/errs"
)

// errForeignTx is the refusal of a transaction whose writes the store would never see.
var errForeignTx = errs.Invalid("the transaction is on another database than the store's: " +
	"begin it on the store's database, or use a store that is on the transaction's")

// These expressions name a running server, and on Postgres one of its databases. They need no grant. A physical copy
// has the system_identifier or server_uuid of its original, so they use values that each start of a server makes anew.
//
// On MySQL the session's database does not matter, since every table is named with the store's.
const (
	postgresIdentity = `concat(date_part('epoch', pg_postmaster_start_time())::numeric(20, 6), ' ', (SELECT oid FROM pg_database WHERE datname = current_database()))`
	// A UUID ends with a number that is drawn at the server's start, and the address of its host.
	mysqlIdentity = `CONCAT(HEX(@@hostname), HEX(@@port), HEX(@@datadir), HEX(RIGHT(UUID(), 17)))`
	// The nodes of a cluster are one database.
	galeraIdentity = `(SELECT HEX(variable_value) FROM information_schema.global_status WHERE variable_name = 'wsrep_cluster_state_uuid')`
	groupIdentity  = `HEX(@@group_replication_group_name)`
)

// mostOrigins bounds the origins that an identity remembers, since it keeps them from being collected.
const mostOrigins = 512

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
	if i.confirmed == nil || len(i.confirmed) == mostOrigins {
		i.confirmed = map[origin]bool{}
	}
	i.confirmed[from] = true
}

// sqliteIdentity returns an expression for the path of the file that has the tables, which may be an attached one.
func sqliteIdentity(prefix Prefix) string {
	schema := "main"
	if prefix.schema != "" {
		schema = prefix.schema // ParsePrefix lets in nothing that needs escaping
	}
	path := "file"
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		path = "lower(file)" // their file systems usually ignore case
	}
	return fmt.Sprintf(`COALESCE((SELECT %s FROM pragma_database_list WHERE name = '%s' COLLATE NOCASE), '')`, path, schema)
}

// readIdentity asks the store's own pool which database it is on.
func (db *DB) readIdentity(ctx context.Context) error {
	value, err := First(ctx, db, Scalar[string], `SELECT `+db.identity.expression)
	if err == nil {
		db.identity.store(value)
	}
	return err
}

// checkDatabase gives an error unless tx is on the store's database. It sends
// nothing if tx comes from the store's pool, or from one that has passed before.
func (db *DB) checkDatabase(ctx context.Context, tx Execer) error {
	from := originOf(tx)
	if from == originOfPool(db.pool) || db.identity.isConfirmed(from) {
		return nil
	}
	inMemory := db.file != nil && db.identity.load() == ""
	if inMemory && from != nil {
		return errForeignTx // such a database has no name, and is the store's one connection
	}
	same, err := db.hasIdentity(ctx, tx)
	if err == nil && !same && db.file == nil {
		// The server may have restarted, or failed over, since its identity was read.
		if err = db.refreshIdentity(ctx); err == nil {
			same, err = db.hasIdentity(ctx, tx)
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("checking that the transaction is on the store's database: %w", err)
	case !same:
		return errForeignTx
	case from != nil:
		db.identity.confirm(from)
	}
	return nil
}

// refreshIdentity reads the identity again. The caller's transaction may have the pool's last connection. The read
// therefore outlives the wait for it: it ends once the caller has rolled back, and serves the next transaction.
func (db *DB) refreshIdentity(ctx context.Context) error {
	const patience = Timeout / 2
	read := make(chan error, 1)
	go func() {
		bounded, cancel := context.WithTimeout(Urgent(context.WithoutCancel(ctx)), Timeout)
		defer cancel()
		read <- Retry(bounded, func() error { return db.readIdentity(bounded) })
	}()
	select {
	case err := <-read:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return Mark(Starved, fmt.Errorf("the store's own pool gave no answer in %v", patience))
	}
}

// hasIdentity reports whether tx is on the database whose identity was last read.
// A transaction can only execute, so the answer has to be a count of rows or an error.
func (db *DB) hasIdentity(ctx context.Context, tx Execer) (bool, error) {
	guest, expression, value := db.unchecked(tx), db.identity.expression, db.identity.load()
	switch db.Engine {
	case Postgres:
		// In parentheses the query is sent as it is. A bare one would set the search path for the rest of the caller's transaction.
		n, err := guest.Exec(ctx, `(SELECT WHERE `+expression+` = $1)`, value)
		return n > 0, err
	case MySQL:
		same, err := guest.Exists(ctx, `DUAL WHERE CAST(`+expression+` AS BINARY) = ?`, []byte(value))
		if errorNumber(err) == "1193" { // that server has no such variable, so it is in no group
			return false, nil
		}
		return same, err
	}
	// SQLite counts only rows that change. The smallest integer has no absolute value.
	_, err := guest.Exec(ctx, `SELECT abs(-9223372036854775807 - (`+expression+` <> ?))`, value)
	if err != nil && strings.Contains(err.Error(), "integer overflow") {
		return false, nil
	}
	return err == nil, err
}
