package deployments

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/testdb"
)

type Order struct {
	ID    int
	State string
}

// ship is what an application that uses GORM would write. The manual quotes it.
func ship(ctx context.Context, orm *gorm.DB) error {
	db, err := orm.DB()
	if err != nil {
		return err
	}
	store, err := dblock.New(ctx, db)
	if err != nil {
		return err
	}
	defer store.Close()

	return store.Do(ctx, "order:42", func(ctx context.Context, lock *dblock.Lock) error {
		return orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			if err := lock.Guard(ctx, tx.Statement.ConnPool.(dblock.Tx)); err != nil {
				return err
			}
			return tx.Save(&Order{ID: 42, State: "shipped"}).Error
		})
	})
}

func openGORM(t *testing.T, db *sql.DB, config gorm.Config) *gorm.DB {
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: db}), &config)
	require.NoError(t, err)
	return orm
}

// gormConfigs are the two that give a GORM transaction's ConnPool different types.
var gormConfigs = []gorm.Config{{PrepareStmt: false}, {PrepareStmt: true}}

// inGORMTx returns a transactFunc that uses GORM's transactions.
func inGORMTx(orm *gorm.DB) transactFunc {
	return func(ctx context.Context, fn func(dblock.Tx) error) error {
		return orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error { return fn(tx.Statement.ConnPool.(dblock.Tx)) })
	}
}

func TestGORM(t *testing.T) {
	for _, config := range gormConfigs {
		db := testdb.Postgres.New(t).Open(t)
		orm := openGORM(t, db, config)
		require.NoError(t, orm.AutoMigrate(&Order{}))
		require.NoError(t, ship(t.Context(), orm))

		// The join has a row only if both the order and its guard were committed.
		var state sql.NullString
		require.NoError(t, db.QueryRowContext(t.Context(), `SELECT state FROM orders, dblock_guards`).Scan(&state))
		require.Equal(t, "shipped", state.String)

		exerciseServices(t, db, inGORMTx(orm))
	}
}
