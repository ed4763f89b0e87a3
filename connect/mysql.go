package connect

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"maps"

	"github.com/go-sql-driver/mysql"

	"github.com/dblock/dblock/internal/address"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

func newMySQLPool(database address.MySQL) (*sql.DB, error) {
	config := database.Config
	config.Timeout = cmp.Or(config.Timeout, dialTimeout)
	config.Logger = &mysql.NopLogger{} // the driver also returns every error that it would log

	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errs.Invalid("the MySQL URL's parameters: %v", err)
	}
	db := sql.OpenDB(connector)
	limitPool(db, cmp.Or(database.PoolSize, defaultPoolSize))
	return db, nil
}

// ensureFreshReads returns a pool whose reads see every acknowledged commit. That is db itself, unless db is on a cluster
// whose nodes may answer before they have caught up. Then it closes db, and returns a pool whose connections wait for their node.
func ensureFreshReads(ctx context.Context, db *sql.DB, database address.MySQL) (*sql.DB, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()

	var missing map[string]string
	err := sqldb.Retry(ctx, func() (err error) {
		missing, err = sqldb.ClusterSettings(ctx, db)
		return sqldb.MySQL.Classify(err)
	})
	if err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("dblock: cannot read the server's settings: %w", err)
	}
	if len(missing) == 0 {
		return db, nil
	}

	_ = db.Close()
	params := missing
	maps.Copy(params, database.Config.Params) // a setting that the address has is left as it is
	database.Config.Params = params
	return newMySQLPool(database)
}
