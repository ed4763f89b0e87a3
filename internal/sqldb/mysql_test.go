package sqldb

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMySQLValuesBecomeLiteralsUnlessTheyAreLarge(t *testing.T) {
	values := []any{int64(-1), []byte("'"), IDs{2, 3}, []byte("large")}
	query, args := inlineMySQLValues("UPDATE `why?`.t SET a = ?, b = ? WHERE c IN (?) AND d = ?", values, 4)
	assert.Equal(t, "UPDATE `why?`.t SET a = -1, b = x'27' WHERE c IN (2,3) AND d = ?", query)
	assert.Equal(t, []any{[]byte("large")}, args)
}

func TestEveryMySQLQueryHasALimit(t *testing.T) {
	for query, want := range map[string]string{
		"SELECT a FROM t":                    "SELECT /**/ a FROM t LIMIT 2147483647",
		"SELECT a FROM t LIMIT 1":            "SELECT /**/ a FROM t LIMIT 1",
		"SELECT a FROM (SELECT 1 LIMIT 1) t": "SELECT /**/ a FROM (SELECT 1 LIMIT 1) t LIMIT 2147483647",
		"DELETE FROM t":                      "DELETE /**/ FROM t",
	} {
		assert.Equal(t, want, mysqlStatementForm{tag: "/**/"}.apply(query))
	}
}

func TestAStatementThatTheSettingsRefuseIsSentOnceMore(t *testing.T) {
	for mariaDB, override := range map[bool]string{
		false: "SET_VAR(sql_safe_updates = OFF)",
		true:  "SET STATEMENT sql_safe_updates = 0",
	} {
		db := offlineDB(t, MySQL)
		db.mysql.mariaDB = mariaDB

		var sent []string
		err := db.send(t.Context(), db, "DELETE FROM t", nil, func(query string, _ []any) error {
			sent = append(sent, query)
			return mysqlError(1175)
		})
		require.Error(t, err)
		require.Len(t, sent, 2)
		assert.NotContains(t, sent[0], override)
		assert.Contains(t, sent[1], override)
	}
}

func TestAnAbandonedStatementsErrorHasItsTag(t *testing.T) {
	db := offlineDB(t, MySQL)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	var sent string
	err := db.send(ctx, db, "DELETE FROM t", nil, func(query string, _ []any) error {
		sent = query
		cancel()
		return io.EOF
	})
	var abandoned abandonedError
	require.ErrorAs(t, err, &abandoned)
	assert.Equal(t, "DELETE "+abandoned.tag+" FROM t", sent)
}

func TestAStatementThatIsCommittingIsNotKilled(t *testing.T) {
	for state, want := range map[string]bool{
		"updating":                               true,
		"Waiting for table metadata lock":        true,
		"waiting for handler commit":             false,
		"Waiting for semi-sync ACK from replica": false,
	} {
		assert.Equal(t, want, killableStatePattern.MatchString(state), state)
	}
}

func TestWhichSettingsAClusterLacks(t *testing.T) {
	type settings = map[string]string
	galera := func(syncWait string) settings { return settings{"wsrep_on": "ON", "wsrep_sync_wait": syncWait} }
	group := func(consistency string) settings {
		return settings{"group_replication_group_name": "g", "group_replication_consistency": consistency}
	}

	for _, test := range []struct{ current, want settings }{
		{settings{"wsrep_on": "OFF", "wsrep_sync_wait": "0", "group_replication_consistency": "EVENTUAL"}, settings{}},
		{galera("7"), settings{}},
		{galera("0"), settings{"wsrep_sync_wait": "7"}},
		{galera("9"), settings{"wsrep_sync_wait": "15"}},
		{group("BEFORE"), settings{}},
		{group("EVENTUAL"), settings{"group_replication_consistency": "'BEFORE'"}},
		{group("AFTER"), settings{"group_replication_consistency": "'BEFORE_AND_AFTER'"}},
	} {
		assert.Equal(t, test.want, missingClusterSettings(test.current), test.current)
	}
}
