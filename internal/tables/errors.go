package tables

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/sqldb"
)

// A MissingError says that there is no such table. It matches dblock.ErrInvalid.
type MissingError struct{ Name Name }

func (e *MissingError) Error() string {
	return fmt.Sprintf("%v: there is no table %.200q", errs.ErrInvalid, e.Name)
}

func (*MissingError) Unwrap() error { return errs.ErrInvalid }

// A RefusalError says that the database has not accepted a row's data, as when that breaks a constraint. It quotes no value.
type RefusalError struct {
	Reason string
	// Err is the driver's error, if there is one. Its own text may quote a value.
	Err error
}

func (e *RefusalError) Error() string { return e.Reason }

func (e *RefusalError) Unwrap() error { return e.Err }

// A reworded error has another text than the driver's, which it still matches.
type reworded struct {
	text string
	err  error
}

func (e reworded) Error() string { return e.text }

func (e reworded) Unwrap() error { return e.err }

// These are errors of MySQL's whose texts have only names.
var (
	mysqlConstraintErrors = []string{"1048", "1216", "1217", "1264", "1265", "1364", "1406", "1451", "1452", "3819", "4025"}
	mysqlOtherSafeErrors  = []string{"1020", "1044", "1049", "1052", "1054", "1093", "1142", "1143", "1146", "1205", "1213", "1290", "1305", "3105"}
)

// mysqlDataErrors say what each of the errors means whose texts may quote a value.
var mysqlDataErrors = map[string]string{
	"1062": "a unique index has that value already",
	"1586": "a unique index has that value already",
	"1292": "a value does not fit its column's type",
	"1366": "a value does not fit its column's type",
	"1690": "a value is out of range",
	"3140": "a value is not JSON",
	"1644": "a trigger has refused the write",
}

// withoutValues returns a driver's error with a text that quotes no value of a row. An error about the data becomes a [RefusalError].
func (c *Conn) withoutValues(err error) error {
	code := sqldb.ErrorCode(err)
	switch {
	case err == nil:
		return nil
	case c.db.Engine == sqldb.SQLite: // its texts have only names
		if strings.Contains(err.Error(), "constraint failed") {
			return &RefusalError{Reason: err.Error(), Err: err}
		}
		return err
	case code == "" && strings.Contains(err.Error(), "encode"): // pgx quotes an argument that it cannot send
		return &RefusalError{Reason: "an argument does not fit its column's type", Err: err}
	case code == "": // the error is not the server's
		return err
	case c.db.Engine == sqldb.Postgres:
		return postgresError(code, err)
	default:
		return mysqlError(code, err)
	}
}

// postgresBrokenRule finds the names in the server's own texts for a constraint. A trigger can raise the same codes, with any text.
var postgresBrokenRule = regexp.MustCompile(`(?:null value in column "[^"]*".* )?violates [a-z -]+ constraint(?: "[^"]*")?`)

func postgresError(code string, err error) error {
	state := " (SQLSTATE " + code + ")"
	switch code[:2] {
	case "23":
		return &RefusalError{Reason: cmp.Or(postgresBrokenRule.FindString(err.Error()), "a constraint or a trigger has refused the write") + state, Err: err}
	case "22", "54":
		return &RefusalError{Reason: "a value does not fit its column" + state, Err: err}
	case "08", "25", "3F", "40", "42", "53", "55", "57": // these are about the SQL, the session or the server
		return err
	default:
		return &RefusalError{Reason: "a trigger or a function has refused the write" + state, Err: err}
	}
}

// mysqlError keeps the form "Error 1234:", by which the error's number is found.
func mysqlError(number string, err error) error {
	const syntaxError = "1064"
	switch {
	case slices.Contains(mysqlConstraintErrors, number):
		return &RefusalError{Reason: err.Error(), Err: err}
	case mysqlDataErrors[number] != "":
		return &RefusalError{Reason: "Error " + number + ": " + mysqlDataErrors[number], Err: err}
	case slices.Contains(mysqlOtherSafeErrors, number):
		return err
	case number == syntaxError:
		return reworded{text: "Error " + number + ": the SQL has a syntax error", err: err}
	default:
		return reworded{text: "Error " + number + ": the server's text is left out, since it may quote a row", err: err}
	}
}
