package address

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// memoryPath is SQLite's name for a database in memory.
const memoryPath = ":memory:"

// A SQLite is a file, or a database in memory.
type SQLite struct {
	Path   string
	Params url.Values
}

// URI returns the address in a form that both the driver and [Parse] accept.
func (s SQLite) URI() string { return "file:" + url.PathEscape(s.Path) + "?" + s.Params.Encode() }

// InMemory reports whether the database has no file.
func (s SQLite) InMemory() bool {
	return s.Path == memoryPath || slices.Contains(s.Params["mode"], "memory") || slices.Contains(s.Params["vfs"], "memdb")
}

// MeantForMemory reports whether the address's writer probably wanted a database in memory.
// That includes sqlite:///:memory: and the like, which other tools keep in memory, but which name files here.
func (s SQLite) MeantForMemory() bool { return s.InMemory() || strings.HasSuffix(s.Path, memoryPath) }

// MayCreate reports whether opening the database makes the file if it is missing.
func (s SQLite) MayCreate() bool {
	modes := s.Params["mode"]
	if len(modes) == 0 {
		return true
	}
	mode := modes[len(modes)-1]
	return mode != "ro" && mode != "rw"
}

var (
	sqliteExtensionPattern = regexp.MustCompile(`(?i)\.(db3?|sqlite3?)$`)
	// dotSlashPattern matches a path that starts with "./" or "../".
	dotSlashPattern = regexp.MustCompile(`^\.\.?[/\\]`)
)

// isSQLitePath reports whether text that has no scheme can only be a SQLite file. It is strict, because a mistyped
// address that was taken for a file would give each host a database of its own, in which every lock is free.
func isSQLitePath(text string) bool {
	path, query, _ := strings.Cut(text, "?")
	startsWithDot := dotSlashPattern.MatchString(path)
	startsAsPath := startsWithDot || filepath.IsAbs(path)

	switch {
	case path == memoryPath:
		return true
	case strings.ContainsAny(path, "${}`") || strings.HasPrefix(path, "//"): // a variable or a scheme was not filled in
		return false
	case serverSettingPattern.MatchString(query):
		return false
	case !startsAsPath && strings.ContainsAny(path, `:@=;%"'<>()~`): // these belong to other forms of address, or to a shell
		return false
	case startsWithDot || sqliteExtensionPattern.MatchString(path):
		return true
	default:
		return isNonEmptyFile(path)
	}
}

// isNonEmptyFile leaves the check of the file's header to SQLite. To read the header
// it would have to open the file, and closing that would drop the locks that this process has on it.
func isNonEmptyFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() > 0
}

// parseSQLitePath parses a path with optional parameters. It takes the path as typed, so a "%" or a "#" in it is only that.
func parseSQLitePath(text string) (Address, error) {
	path, query, _ := strings.Cut(text, "?")
	return newSQLite(path, query)
}

// parseSQLiteURL reads other tools' schemes as those tools do.
func parseSQLiteURL(split splitURL) (Address, error) {
	rest := split.rest
	if strings.Contains(split.scheme, "+") {
		rest = strings.TrimPrefix(rest, "/") // in SQLAlchemy a relative path has three slashes, and an absolute path four
	}

	switch {
	case split.scheme == "file":
		return parseFileURI("file:" + split.slashes + rest)
	case strings.HasPrefix(rest, "file:"):
		return parseFileURI(rest)
	case strings.HasPrefix(rest, "/"+memoryPath):
		return parseSQLitePath(strings.TrimPrefix(rest, "/"))
	case strings.HasPrefix(rest, ":") && !strings.HasPrefix(rest, memoryPath): // such as JDBC's :resource:
		return nil, errs.Invalid("the SQLite URL's path starts with \":\", but is not :memory:")
	default:
		return parseSQLitePath(rest)
	}
}

// parseFileURI parses SQLite's own form of URI, in which the path is escaped.
func parseFileURI(uri string) (Address, error) {
	parsed, err := url.Parse(uri)
	if err != nil {
		return nil, errMalformed
	}
	isLocal := parsed.Host == "" || parsed.Host == "localhost"
	if parsed.User != nil || !isLocal {
		return nil, errs.Invalid("a file: URI cannot name a host: use file:PATH or file:///PATH")
	}

	relativePath, err := url.PathUnescape(parsed.Opaque) // net/url puts a relative path there, and leaves it escaped
	if err != nil {
		return nil, errMalformed
	}
	return newSQLite(cmp.Or(relativePath, parsed.Path), parsed.RawQuery)
}

func newSQLite(path, query string) (Address, error) {
	params, err := url.ParseQuery(query)
	if err != nil {
		return nil, errs.Invalid("the SQLite URL's parameters are malformed")
	}

	database := SQLite{Path: path, Params: params}
	if strings.Contains(database.URI(), "%00") { // SQLite would ignore what follows the NUL
		return nil, errs.Invalid("the SQLite URL has a NUL")
	}
	if path == "" && !database.InMemory() {
		return nil, errs.Invalid("the SQLite URL has no path: use sqlite:PATH")
	}
	return database, nil
}
