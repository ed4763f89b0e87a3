package tables

import (
	"context"
	"encoding/hex"
	"fmt"
	"strconv"
)

// sqlite goes by each value's own storage class, since any column can hold any of those.
type sqlite struct{}

func (sqlite) traits() traits { return traits{ignoresCase: true, returnsRows: true} }

// verb overrides a table's ON CONFLICT REPLACE, which would delete rows unseen.
func (sqlite) verb(word string, _ Mode, _ []*Column) string {
	if word == "INSERT" || word == "UPDATE" {
		return word + " OR ABORT"
	}
	return word
}

// render gives no bare column, which a driver might turn into a time or a bool. Drivers
// also differ over empty blobs and over text with NUL, so both go as hexadecimal, after their tags.
func (sqlite) render(_ *Column, quoted string) string {
	return fmt.Sprintf(`CASE typeof(%[1]s) WHEN 'text' THEN '%[2]c' || hex(%[1]s) WHEN 'blob' THEN '%[3]c' || hex(%[1]s)
		WHEN 'real' THEN %[1]s * 1.0 ELSE +%[1]s END`, quoted, tagText, tagBytes)
}

func (sqlite) decode(result any) (Value, error) {
	switch number := result.(type) {
	case int64:
		return strconv.AppendInt(Value{tagInteger}, number, 10), nil
	case float64:
		return strconv.AppendFloat(Value{tagReal}, number, 'f', -1, 64), nil
	}
	text, err := bytesOf(result)
	if err != nil {
		return nil, err
	}
	return hex.AppendDecode(Value{text[0]}, text[1:])
}

func (sqlite) literal(s *statement, _ *Column, value Value) error {
	data := []byte(value[1:])
	switch value[0] {
	case tagInteger:
		number, err := strconv.ParseInt(string(data), 10, 64)
		if err != nil {
			return &RefusalError{Reason: "a value is out of range"}
		}
		s.arg(number)
	case tagReal:
		number, err := strconv.ParseFloat(string(data), 64)
		if err != nil {
			return &RefusalError{Reason: "a value is out of range"}
		}
		s.arg(number)
	case tagText:
		s.add("CAST(")
		addBlob(s, data)
		s.add(" AS TEXT)")
	default:
		addBlob(s, data)
	}
	return nil
}

// addBlob has a literal for an empty blob, which a driver may send as NULL.
func addBlob(s *statement, data []byte) {
	if len(data) == 0 {
		s.add("x''")
		return
	}
	s.arg(data)
}

func (sqlite) prepareRestore(context.Context, *Conn, *Table) error { return nil }

func (sqlite) finishRestore(context.Context, *Conn, *Table) error { return nil }

func (sqlite) equals(s *statement, column *Column, value Value) { s.equals(column, value) }

func (sqlite) insert(ctx context.Context, c *Conn, table *Table, values []assignment) (Key, []any, error) {
	return c.insertReturning(ctx, table, values, "DEFAULT VALUES")
}
