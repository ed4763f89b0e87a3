package dialect_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/dblock/dblock/internal/testing/harness"
)

// A connTx is a transaction that was begun by a statement.
type connTx struct{ *sql.Conn }

func (tx connTx) Rollback() error { return tx.Close() }

func TestGuardWorksInAnXATransaction(t *testing.T) {
	eachMySQL(t, func(env *harness.Env) {
		s := newShop(env, "tea")
		lock := s.acquire("tea")
		s.NoError(s.sellUnder(lock))
		conn, err := s.DB.Conn(s.Ctx)
		s.NoError(err)
		defer conn.Close()
		exec := func(statement string) {
			_, err := conn.ExecContext(context.Background(), statement)
			s.NoError(err)
		}
		xid := "'" + s.Database.Name() + "'"
		exec(`XA START ` + xid)
		s.NoError(lock.Guard(s.Ctx, connTx{conn}))
		exec(`UPDATE stock SET units = 0`)
		exec(`XA END ` + xid)
		exec(`XA PREPARE ` + xid)
		exec(`XA COMMIT ` + xid)
		s.Zero(s.units("tea"))
		s.EqualValues(2, s.Number(`SELECT uses FROM dblock_guards`))
	})
}
