package address

import (
	"regexp"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// An Address is a [SQLite], a [Postgres] or a [MySQL].
type Address interface{ isAddress() }

func (SQLite) isAddress()   {}
func (Postgres) isAddress() {}
func (MySQL) isAddress()    {}

// formsHint ends the error for an address whose form is not known.
const formsHint = "use sqlite:PATH, postgres://USER:PASSWORD@HOST/DATABASE or mysql://USER:PASSWORD@HOST/DATABASE"

// These are the schemes of each engine. What follows a "+" is one of SQLAlchemy's drivers.
// No other suffix is accepted, because it may ask for something, as +ssl and +libsql do.
var (
	sqliteSchemes         = []string{"sqlite", "sqlite3", "file", "sqlite+pysqlite", "sqlite+aiosqlite"}
	postgresSchemePattern = regexp.MustCompile(
		`^(postgres|postgresql|postgis|pgsql|pgx5?)(\+(psycopg(2|2cffi|_async)?|asyncpg|pg8000))?$`)
	mysqlSchemePattern = regexp.MustCompile(
		`^(mysql2?|mariadb|trilogy)(\+((py|aio|cy)mysql|asyncmy|mysqldb|(mysql|mariadb)connector))?$`)
)

// A urlStyle says by whose rules a URL is written. JDBC escapes fewer characters, and has other defaults for TLS.
type urlStyle int

const (
	standardStyle urlStyle = iota
	jdbcStyle
)

// A splitURL is an address that starts with what may be a scheme, as in "jdbc:" + "mysql" + ":" + "//" + "host/db".
type splitURL struct {
	style urlStyle
	// scheme is in lower case.
	scheme string
	// slashes is "//" or "".
	slashes string
	rest    string
}

var schemePattern = regexp.MustCompile(`^((?i:jdbc:))?([A-Za-z][\w+.-]{0,30}):(//)?`)

// splitScheme splits an address after its scheme, and reports whether it has one.
func splitScheme(text string) (splitURL, bool) {
	match := schemePattern.FindStringSubmatch(text)
	if match == nil {
		return splitURL{}, false
	}

	split := splitURL{
		style:   standardStyle,
		scheme:  strings.ToLower(match[2]),
		slashes: match[3],
		rest:    text[len(match[0]):],
	}
	if match[1] != "" {
		split.style = jdbcStyle
	}
	return split, true
}

// Parse returns the database that an address names. It dials nothing and creates nothing.
// Its errors match errs.ErrInvalid, and never contain the password.
func Parse(text string) (Address, error) {
	text = strings.TrimSpace(text)
	split, ok := splitScheme(text)
	if !ok {
		return parseWithoutScheme(text)
	}

	isJDBC := split.style == jdbcStyle
	isPostgres := postgresSchemePattern.MatchString(split.scheme)
	isMySQL := mysqlSchemePattern.MatchString(split.scheme)
	hasSlashes := split.slashes != ""
	// In a DSN such as "user:password@tcp(host)/db", what looks like a scheme is the user.
	schemeMayBeUser := !isJDBC && !hasSlashes && !strings.HasPrefix(split.rest, "/")

	switch {
	case split.scheme == "sqlite" && !isJDBC:
		return parseSQLitePath(split.rest)
	case schemeMayBeUser && mysqlDSNPattern.MatchString(text):
		return parseMySQLDSN(text)
	case slices.Contains(sqliteSchemes, split.scheme):
		return parseSQLiteURL(split)
	case !hasSlashes:
		if isJDBC || isPostgres || isMySQL {
			return nil, errs.Invalid("the URL does not start with a scheme and \"://\": %s", formsHint)
		}
		return parseWithoutScheme(text)
	case isPostgres:
		return parsePostgresURL(split.rest, split.style)
	case isMySQL:
		return parseMySQLURL(split.rest, split.style)
	default:
		return nil, errs.Invalid("unknown URL scheme %q: %s", split.scheme, formsHint)
	}
}

func parseWithoutScheme(text string) (Address, error) {
	switch {
	case isSQLitePath(text):
		return parseSQLitePath(text)
	case postgresKeywordsPattern.MatchString(text):
		return parsePostgresKeywords(text)
	case mysqlDSNPattern.MatchString(text):
		return parseMySQLDSN(text)
	default:
		return nil, errs.Invalid("the address has no scheme, and is neither a DSN nor the path of a .db or .sqlite file: %s",
			formsHint)
	}
}
