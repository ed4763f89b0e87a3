package sqldb

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEachProductHasOneEngineAtMost(t *testing.T) {
	for product, want := range map[string]Engine{
		"SQLite 3.50.4":                       SQLite,
		"PostgreSQL 16.2 on x86_64":           Postgres,
		"8.4.2":                               MySQL,
		"10.11.6-MariaDB":                     MySQL,
		"PostgreSQL 11.2-YB-2.20.1.0":         nil,
		"PostgreSQL 8.0.2 on i686, Redshift1": nil,
		"CockroachDB CCL v23.1":               nil,
		"8.0.11-TiDB-v7.5.0":                  nil,
		"8.0.30-Vitess":                       nil,
	} {
		for _, engine := range []Engine{SQLite, Postgres, MySQL} {
			assert.Equal(t, engine == want, engine.recognizes(product), "%s: %s", engine.Name(), product)
		}
	}
}

func TestVersionsAreComparedAsNumbers(t *testing.T) {
	assert.True(t, versionAtLeast("10.11.6-MariaDB", 10, 6))
	assert.True(t, versionAtLeast("12beta1", 12))
	assert.False(t, versionAtLeast("8.0.9", 8, 0, 19))
	assert.False(t, versionAtLeast("", 1))
}

func TestWhichSQLitesHaveTheWALResetBug(t *testing.T) {
	for version, want := range map[string]bool{
		"3.44.5": true,
		"3.44.6": false,
		"3.45.9": true,
		"3.50.6": true,
		"3.50.7": false,
		"3.51.2": true,
		"3.51.3": false,
		"3.53.0": false,
	} {
		assert.Equal(t, want, hasWALResetBug(version), version)
	}
}
