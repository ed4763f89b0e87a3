package address

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// parameters are those of a server's address.
//
// The parsers take out the parameters that they translate. The rest go to the driver, which sends
// what it does not know to the server. So a misspelt parameter is refused there, by name.
type parameters url.Values

// parseParams parses a query string. It refuses a value that has taken in another setting, as in
// "?schema=public?sslmode=require".
func parseParams(query string, style urlStyle) (parameters, error) {
	if style == jdbcStyle {
		query = strings.ReplaceAll(query, ";", "%3B")
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return nil, errMalformed
	}

	withoutPassword := parameters(maps.Clone(values))
	withoutPassword.take("password") // a password may contain anything
	if containsSetting(withoutPassword.values()...) {
		return nil, errMalformed
	}
	return parameters(values), nil
}

// ignoredParams tune another client, and change neither which database is reached nor how safely.
// None of them is a session variable of any server.
var ignoredParams = strings.Fields(`
	pool_min_conns pool_min_idle_conns pool_max_conn_lifetime pool_max_conn_lifetime_jitter pool_max_conn_idle_time
	pool_health_check_period pool_ping_timeout

	keepalives keepalives_idle keepalives_interval keepalives_count fallback_application_name load_balance_hosts

	pool_timeout socket_timeout connect_timeout statement_cache_size max_connection_lifetime max_idle_connection_lifetime
	supa workaround serverVersion

	reconnect encoding checkout_timeout reaping_frequency idle_timeout advisory_locks read_timeout write_timeout
	use_unicode binary_prefix prepared_statement_cache_size

	connectTimeout socketTimeout loginTimeout tcpKeepAlive autoReconnect useUnicode characterEncoding serverTimezone
	connectionTimeZone useLegacyDatetimeCode useJDBCCompliantTimezoneShift zeroDateTimeBehavior allowPublicKeyRetrieval
	allowMultiQueries createDatabaseIfNotExist rewriteBatchedStatements reWriteBatchedInserts useServerPrepStmts
	cachePrepStmts prepStmtCacheSize prepStmtCacheSqlLimit permitMysqlScheme stringtype targetServerType`)

// take removes the parameters that have one of these names, in upper or lower case.
// It returns the last value among them, or "" if there is none.
func (p parameters) take(names ...string) string {
	var last string
	for _, key := range p.keys() {
		isKey := func(name string) bool { return strings.EqualFold(key, name) }
		if slices.ContainsFunc(names, isKey) {
			values := p[key]
			last = values[len(values)-1]
			delete(p, key)
		}
	}
	return last
}

// set gives a parameter one value. It does nothing if that value is empty.
func (p parameters) set(key, value string) {
	if value != "" {
		p[key] = []string{value}
	}
}

func (p parameters) has(key string) bool { return len(p[key]) > 0 }

// keys returns the parameters' names, sorted.
func (p parameters) keys() []string { return slices.Sorted(maps.Keys(p)) }

// values returns every value of every parameter, in no particular order.
func (p parameters) values() []string {
	var all []string
	for _, values := range p {
		all = append(all, values...)
	}
	return all
}

// takePoolSize removes the parameter that limits the pool, and returns the limit. It returns 0 if the address sets none.
func (p parameters) takePoolSize() (int, error) {
	text := p.take("pool_max_conns", "connection_limit", "pool")
	if text == "" {
		return 0, nil
	}

	size, err := strconv.Atoi(text)
	if err != nil || size < 1 {
		return 0, errs.Invalid("the pool's size (pool_max_conns, connection_limit or pool) must be a number above 0")
	}
	return size, nil
}

// encode returns a query string that suits both drivers. pgx does not read "+" as a space,
// and MySQL's driver does not unescape the commas in a list of character sets.
func (p parameters) encode() string {
	return strings.NewReplacer("+", "%20", "%2C", ",").Replace(url.Values(p).Encode())
}
