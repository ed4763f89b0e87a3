package sqldb

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/errs"
)

func TestATemplateIsRenderedForEachEngine(t *testing.T) {
	const template = "{insert_new} INTO {things} SELECT {greatest}(?, {least}(1, 2)) WHERE id {among} {if_absent}"
	for engine, want := range map[Engine]string{
		SQLite:   "INSERT INTO `x_things` SELECT max(?, min(1, 2)) WHERE id IN (?) ON CONFLICT DO NOTHING",
		Postgres: `INSERT INTO "x_things" SELECT greatest($1, least(1, 2)) WHERE id = ANY ($2::bigint[]) ON CONFLICT DO NOTHING`,
		MySQL:    "INSERT IGNORE INTO `x_things` SELECT GREATEST(?, LEAST(1, 2)) WHERE id IN (?) ",
	} {
		db := offlineDB(t, engine)
		assert.Equal(t, want, db.SQL(template), engine.Name())
		assert.Equal(t, want, db.SQL(template), "%s, from the cache", engine.Name())
	}
}

func TestAdvanceMovesTimeButNotNow(t *testing.T) {
	db := offlineDB(t, MySQL)
	require.Equal(t, mysqlNow, db.SQL("{time}"))

	db.AdvanceClock(time.Second)
	assert.Equal(t, "("+mysqlNow+" + 1000000)", db.SQL("{time}"))
	assert.Equal(t, mysqlNow, db.SQL("{now}"))
	assert.Equal(t, time.Second, db.ClockOffset())
}

func TestASchemasNameIsNeverTakenForAPlaceholder(t *testing.T) {
	db := offlineDB(t, Postgres)
	db.Prefix = db.Prefix.withDefaultSchema(`a?"{now}{pin}`)
	db.postgresSettings = "settings()"
	assert.Equal(t, `SELECT settings(), $1 FROM "a?""{now}{pin}"."x_things"`, db.SQL("SELECT {pin}, ? FROM {things}"))
}

func TestAPrefixNamesObjects(t *testing.T) {
	for text, want := range map[string]string{
		"app_":      `"app_locks" "app_locks"`,
		"shop.app_": `"shop"."app_locks" "app_locks"`,
		"shop.":     `"shop"."locks" "locks"`,
	} {
		assert.Equal(t, want, mustParsePrefix(t, text).Render(Postgres, "{locks} {.locks}"), text)
	}
}

func TestAPrefixThatIsNoIdentifierIsRefused(t *testing.T) {
	for _, text := range []string{"", ".", ".a", "1a", "a b", "a'", "a.b.c", strings.Repeat("a", 41), strings.Repeat("a", 64) + "."} {
		_, err := ParsePrefix(text)
		assert.ErrorIs(t, err, errs.ErrInvalid, text)
	}
}

func TestADefaultSchemaNeverReplacesTheUsers(t *testing.T) {
	explicit := mustParsePrefix(t, "shop.x_").withDefaultSchema("public")
	assert.Equal(t, "shop", explicit.AsGiven().Schema())
	assert.True(t, explicit.HasExplicitSchema())

	inferred := mustParsePrefix(t, "x_").withDefaultSchema("public")
	assert.Equal(t, "public", inferred.Schema())
	assert.Empty(t, inferred.AsGiven().Schema())
	assert.False(t, inferred.HasExplicitSchema())
}
