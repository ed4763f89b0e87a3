package dialect_test

import (
	"math"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

var awkwardValues = [][]byte{nil, {}, {0}, []byte(" trailing "), []byte("\xff\xbf'\\\x00"), nil}

func TestARecordsValueComesBackExactly(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		var version int64
		for _, value := range awkwardValues {
			stored, err := store.CompareAndSwap(env.Ctx, "key", version, value)
			env.NoError(err)
			env.Equal(value, stored.Value)
			read, err := store.Get(env.Ctx, "key")
			env.NoError(err)
			env.Equal(stored, read)
			version = read.Version
		}
	})
}

func TestARecordDoesNotShareItsCallersBuffer(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		buffer := []byte("first")
		stored, err := env.Store().CompareAndSwap(env.Ctx, "key", 0, buffer)
		env.NoError(err)
		clear(buffer)
		env.Equal("first", string(stored.Value))
	})
}

func TestTableUpdateStoresValuesExactly(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		blob := "BLOB"
		if env.Engine == testdb.Postgres {
			blob = "BYTEA"
		}
		env.Exec(`CREATE TABLE files (id INT PRIMARY KEY, version BIGINT, size BIGINT, content ` + blob + `)`)
		env.Exec(`INSERT INTO files (id) VALUES (1)`)
		files := dblock.Table{Dialect: env.Engine.Dialect(), Name: "files"}
		for version, value := range awkwardValues {
			_, err := files.Update(env.Ctx, env.DB, 1, int64(version), map[string]any{"content": value, "size": int64(math.MaxInt64)})
			env.NoError(err)
			var content []byte
			var null bool
			var size int64
			env.NoError(env.DB.QueryRowContext(env.Ctx, `SELECT content, content IS NULL, size FROM files`).Scan(&content, &null, &size))
			env.Equal(string(value), string(content))
			env.Equal(value == nil, null)
			env.EqualValues(math.MaxInt64, size)
		}
	})
}
