package tables

import (
	"regexp"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// A Fragment is a piece of SQL that a user has written, with ? for each argument.
type Fragment struct {
	Text string
	Args []any
}

var (
	// A word does not begin with a digit, since Postgres may let a name follow a number with no space between.
	word      = regexp.MustCompile(`[a-z_][a-z0-9_]*`)
	plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
)

// MayMention reports false only if the fragment certainly does not name a column, and so cannot assign to it.
func (f Fragment) MayMention(column *Column) bool {
	const postgresEscapedName = `u&"`
	text := strings.ToLower(f.Text)
	if !plainName.MatchString(column.Name) || strings.Contains(text, postgresEscapedName) {
		return true
	}
	return slices.Contains(word.FindAllString(text, -1), strings.ToLower(column.Name))
}

// These match one token in which a question mark, a parenthesis or a semicolon means nothing. Dollar quotes need more than a pattern.
const (
	comments       = `--[^\n]*|(?s:/\*.*?\*/)`
	standardQuotes = `'[^']*'|"[^"]*"`
	escapedString  = `'(?:[^'\\]|(?s:\\.)|'')*'`
)

var (
	opaqueOnPostgres = regexp.MustCompile(`^(?:` + comments + `|[Ee]` + escapedString + `|` + standardQuotes + `|[\pL_][\pL\d_$]*)`)
	opaqueOnMySQL    = regexp.MustCompile(`^(?:--\s[^\n]*|#[^\n]*|(?s:/\*.*?\*/)|` + escapedString + `|"(?:[^"\\]|(?s:\\.))*"|` + "`[^`]*`)")
	opaqueOnSQLite   = regexp.MustCompile(`^(?:` + comments + `|` + standardQuotes + "|`[^`]*`" + `|\[[^\]]*\])`)
	dollarQuote      = regexp.MustCompile(`^\$(?:[\pL_][\pL\d_]*)?\$`)
)

// opaquePrefix returns the length of the string, quoted name or comment that text begins with, or 0.
func opaquePrefix(text string, t traits) int {
	switch {
	case t.backslashEscapes:
		return len(opaqueOnMySQL.FindString(text))
	case !t.numbersArguments:
		return len(opaqueOnSQLite.FindString(text))
	}
	if quote := dollarQuote.FindString(text); quote != "" {
		if end := strings.Index(text[len(quote):], quote); end >= 0 {
			return end + 2*len(quote)
		}
	}
	return len(opaqueOnPostgres.FindString(text))
}

// fragment adds a user's SQL, which is checked so that it cannot reach past its place in the statement. what names it in an error.
func (s *statement) fragment(what string, f Fragment) {
	if strings.TrimSpace(f.Text) == "" {
		s.fail(errs.Invalid(`the %s is empty`, what))
		return
	}
	t := s.conn.dialect.traits()
	args := f.Args
	depth := 0
	for text := f.Text; text != "" && s.err == nil; {
		length := opaquePrefix(text, t)
		switch {
		case length > 0:
			s.add(text[:length])
		case strings.HasPrefix(text, "??") && t.numbersArguments: // an operator of Postgres's
			s.add("?")
			length = 2
		case text[0] == '?' && len(args) == 0:
			s.fail(errs.Invalid("the %s has more question marks than its %d arguments", what, len(f.Args)))
		case text[0] == '?':
			s.arg(args[0])
			s.add(" ") // a digit must not become part of the argument's number
			args = args[1:]
		default:
			depth += strings.Count(text[:1], "(") - strings.Count(text[:1], ")")
			if depth < 0 || strings.ContainsAny(text[:1], ";'\"`") || strings.HasPrefix(text, "/*") {
				s.fail(errs.Invalid("the %s has a semicolon, or a parenthesis, quote or comment that is not matched", what))
			}
			s.add(text[:1])
		}
		text = text[max(length, 1):]
	}

	switch {
	case depth > 0:
		s.fail(errs.Invalid("the %s has a parenthesis that is not closed", what))
	case len(args) > 0:
		s.fail(errs.Invalid("the %s has %d arguments, but %d question marks: use ? on every engine", what, len(f.Args), len(f.Args)-len(args)))
	}
	s.add("\n") // this ends a comment
}

var (
	readingStatement = regexp.MustCompile(`(?i)^[\s(]*(?:SELECT|WITH|VALUES|TABLE|SHOW)\b`)
	// writingClause finds a write after WITH, or inside it. It passes FOR UPDATE, and functions such as REPLACE.
	writingClause = regexp.MustCompile(`(?i)[()]\s*(?:(?:INSERT|REPLACE|MERGE)\s+[^\s(]|UPDATE\s|DELETE\s)`)
)

// onlyReads reports whether a statement is a query, as far as its words show. A function that it calls may still write.
func onlyReads(text string, t traits) bool {
	var words strings.Builder
	for text != "" {
		length := max(opaquePrefix(text, t), 1)
		switch token := text[:length]; {
		case strings.HasPrefix(token, "--"), strings.HasPrefix(token, "/*"):
			words.WriteString(" ")
		case length > 1 && !plainName.MatchString(token):
			words.WriteString(" quoted ")
		default:
			words.WriteString(token)
		}
		text = text[length:]
	}
	plain := strings.TrimRight(words.String(), "; \t\r\n")
	return readingStatement.MatchString(plain) && !writingClause.MatchString(plain) && !strings.Contains(plain, ";")
}

// Query returns a user's query in the form that the driver needs. It refuses a statement that writes.
// A query may have ? for each argument, or the engine's own placeholders.
func (c *Conn) Query(query Fragment) (string, error) {
	if !onlyReads(query.Text, c.dialect.traits()) {
		return "", errs.Invalid("the statement is not a query: write through Insert, Update, Delete or Add, so that the write can be undone")
	}
	if !c.dialect.traits().numbersArguments {
		return query.Text, nil
	}
	s := c.newStatement()
	s.fragment("query", Fragment{Text: strings.TrimRight(query.Text, "; \t\r\n"), Args: query.Args})
	if s.err != nil {
		return query.Text, nil //nolint:nilerr // the query has Postgres's own placeholders, or the server will say what is wrong
	}
	return s.text.String(), nil
}
