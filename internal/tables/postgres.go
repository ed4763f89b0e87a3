package tables

import (
	"context"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
)

// postgres goes by each type's own text, which is what pg_dump relies on too. So every type works.
type postgres struct {
	// textFunction renders a value under settings of its own. A migration has made it.
	textFunction string
}

// The forms of Postgres's columns.
const (
	postgresBytes = "bytes"
	postgresText  = "text"
)

func isBuiltIn(column *Column, types ...string) bool {
	return column.postgresType.Schema == "pg_catalog" && slices.Contains(types, column.postgresType.Table)
}

// hasPlainText reports whether a column's type has a text that no setting changes, and so needs no call of the function.
func hasPlainText(column *Column) bool {
	return isBuiltIn(column, "int2", "int4", "int8", "numeric", "text", "varchar", "uuid")
}

func (postgres) traits() traits {
	return traits{numbersArguments: true, returnsRows: true, lockRows: " FOR UPDATE", overrideIdentity: "OVERRIDING SYSTEM VALUE "}
}

func (postgres) verb(word string, _ Mode, _ []*Column) string { return word }

// render gives hexadecimal, which neither client_encoding nor bytea_output changes.
func (p postgres) render(column *Column, quoted string) string {
	switch {
	case column.Form == postgresBytes:
		return fmt.Sprintf(`'%c' || encode(%s, 'hex')`, tagBytes, quoted)
	case hasPlainText(column):
		return fmt.Sprintf(`'%c' || encode(convert_to(%s::text, 'UTF8'), 'hex')`, tagText, quoted)
	default:
		return fmt.Sprintf(`'%c' || encode(%s(%s), 'hex')`, tagText, p.textFunction, quoted)
	}
}

func (postgres) decode(result any) (Value, error) {
	text, err := bytesOf(result)
	if err != nil {
		return nil, err
	}
	return hex.AppendDecode(Value{text[0]}, text[1:])
}

// plainText is the same in every encoding, and however strings are escaped.
var plainText = regexp.MustCompile(`^[\w .:+-]{0,100}$`)

// literal casts to the type without its modifier. An explicit cast to a shorter varchar would cut the value, where an assignment fails.
func (postgres) literal(s *statement, column *Column, value Value) error {
	data := []byte(value[1:])
	switch {
	case column.Form == postgresBytes:
		s.add("decode(")
		s.arg(hex.EncodeToString(data))
		s.add(", 'hex')")
	case plainText.Match(data):
		s.arg(string(data))
		s.add("::text::", s.conn.quoteTable(column.postgresType))
	default:
		s.add("convert_from(decode(")
		s.arg(hex.EncodeToString(data))
		s.add(", 'hex'), 'UTF8')::", s.conn.quoteTable(column.postgresType))
	}
	return nil
}

// prepareRestore sets, until the transaction ends, the few settings that change how a value's text is read.
func (postgres) prepareRestore(ctx context.Context, c *Conn, table *Table) error {
	if slices.ContainsFunc(table.Columns, func(column *Column) bool { return !hasPlainText(column) }) {
		const pin = `SELECT set_config('array_nulls', 'on', true), set_config('lc_monetary', 'C', true), set_config('xmloption', 'content', true)`
		if _, err := c.tx.ExecContext(ctx, pin); err != nil {
			return err
		}
	}
	// Rows are restored one at a time, which a constraint that was checked for a whole statement might not allow.
	if table.hasDeferrable {
		_, err := c.tx.ExecContext(ctx, `SET CONSTRAINTS ALL DEFERRED`)
		return err
	}
	return nil
}

func (postgres) finishRestore(ctx context.Context, c *Conn, table *Table) error {
	if !table.hasDeferrable {
		return nil
	}
	_, err := c.tx.ExecContext(ctx, `SET CONSTRAINTS ALL IMMEDIATE`)
	return c.withoutValues(err)
}

func (postgres) equals(s *statement, column *Column, value Value) { s.equals(column, value) }

func (postgres) insert(ctx context.Context, c *Conn, table *Table, values []assignment) (Key, []any, error) {
	return c.insertReturning(ctx, table, values, "DEFAULT VALUES")
}
