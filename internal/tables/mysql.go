package tables

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// mysql is also MariaDB. It reads every value as a binary string and writes it as a literal, so no character set comes in between.
type mysql struct {
	mariaDB bool
	// definitions maps a Name to its mysqlDefinition.
	definitions sync.Map
}

// The forms of MySQL's columns. That of a string is followed by its character set.
const (
	mysqlNumber    = "number"
	mysqlFloat     = "float"
	mysqlBit       = "bit"
	mysqlTime      = "time"
	mysqlTimestamp = "timestamp"
	mysqlBytes     = "bytes"
	mysqlJSON      = "json"
	mysqlString    = "string "
	// mysqlUnknown is a type that is not known to read back exactly.
	mysqlUnknown = "unknown"
)

// mysqlForms has the form of each type that has no character set.
var mysqlForms = map[string][]string{
	mysqlNumber:    {"tinyint", "smallint", "mediumint", "int", "bigint", "decimal", "year"},
	mysqlFloat:     {"float", "double"},
	mysqlBit:       {"bit"},
	mysqlTime:      {"date", "datetime", "time"},
	mysqlTimestamp: {"timestamp"},
	mysqlJSON:      {"json"},
	mysqlBytes: {
		"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "uuid", "inet4", "inet6", "vector",
		"geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geometrycollection", "geomcollection",
	},
}

func mysqlFormOf(dataType, charset string) string {
	for form, types := range mysqlForms {
		if slices.Contains(types, dataType) {
			return form
		}
	}
	if charset != "" {
		return mysqlString + charset
	}
	return mysqlUnknown
}

func (*mysql) traits() traits {
	return traits{backslashEscapes: true, ignoresCase: true, lockRows: " FOR UPDATE", readLatest: " LOCK IN SHARE MODE"}
}

// mysqlRestoreSettings let a statement write whatever a column can hold, such as a zero date or a key of 0.
// In such a mode a value that does not fit is cut rather than refused, so the caller must read back what it has written.
var mysqlRestoreSettings = []string{
	`sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'`, `foreign_key_checks = 1`, `unique_checks = 1`, `sql_big_selects = 1`,
}

// verb gives a restoring statement settings of its own, so the session's stay as they are.
func (m *mysql) verb(word string, mode Mode, written []*Column) string {
	settings := mysqlRestoreSettings
	// Only in UTC does every TIMESTAMP have a text of its own. Other statements keep the session's zone, for what the server stamps by itself.
	if slices.ContainsFunc(written, func(column *Column) bool { return column.Form == mysqlTimestamp }) {
		settings = append(slices.Clip(settings), `time_zone = '+00:00'`)
	}
	switch {
	case mode == Writing:
		return word
	case m.mariaDB:
		return "SET STATEMENT " + strings.Join(settings, ", ") + " FOR " + word
	default:
		return word + " /*+ SET_VAR(" + strings.Join(settings, ") SET_VAR(") + ") */"
	}
}

// equals compares a TIMESTAMP by its seconds, since two have the same text in the hour that daylight saving repeats. The range is for the index.
func (*mysql) equals(s *statement, column *Column, value Value) {
	if column.Form != mysqlTimestamp || mysqlZeroTime.Match(value[1:]) {
		s.equals(column, value)
		return
	}
	name := s.conn.quote(column.Name)
	s.add(name, " BETWEEN ")
	s.value(column, value)
	s.add(" - INTERVAL 2 HOUR AND ")
	s.value(column, value)
	s.add(" + INTERVAL 2 HOUR AND UNIX_TIMESTAMP(", name, ") = ", string(value[1:])) // the literals have checked that this is a number
}

func (*mysql) render(column *Column, quoted string) string {
	data := quoted
	tag := fmt.Sprintf("x'%x'", tagText)
	switch {
	case column.Form == mysqlFloat:
		// A FLOAT is sent with only six digits, but a DOUBLE with all. Any conversion to a string on the server may cut those.
		return quoted + " * 1e0"
	case column.Form == mysqlBit:
		data = "CAST(" + quoted + " AS UNSIGNED)"
	case column.Form == mysqlTimestamp:
		data = "COALESCE(UNIX_TIMESTAMP(" + quoted + "), 0)" // unlike its text, this does not depend on the time zone
	case column.Form == mysqlBytes:
		tag = fmt.Sprintf("x'%x'", tagBytes)
	case column.Form == mysqlUnknown:
		tag = fmt.Sprintf("x'%x'", tagInexact)
	case column.Form == mysqlJSON:
		// A document may have values for which JSON has no text, such as a DATE.
		tag = fmt.Sprintf("IF(%[1]s = %[2]s AND CAST(%[1]s AS BINARY) = CAST(%[2]s AS BINARY), x'%[3]x', x'%[4]x')",
			quoted, "CAST(CONVERT("+quoted+" USING utf8mb4) AS JSON)", tagText, tagInexact)
	case strings.HasPrefix(column.Type, "char"):
		data = "RTRIM(" + quoted + ")" // one SQL mode adds padding
	}
	// The result of CONCAT is NULL if it is longer than the server can send.
	return fmt.Sprintf("IF(%s IS NULL, NULL, COALESCE(CONCAT(%s, CAST(%s AS BINARY)), x'%x'))", quoted, tag, data, tagTooLarge)
}

// decode is given a tagged value or a float. Some versions of the driver give a float as text.
func (*mysql) decode(result any) (Value, error) {
	number, isFloat := result.(float64)
	if !isFloat {
		text, err := bytesOf(result)
		if err != nil || !mysqlNumberText.Match(text) {
			return text, err
		}
		number, _ = strconv.ParseFloat(string(text), 64) // the pattern has checked the text
	}
	return strconv.AppendFloat(Value{tagText}, number, 'g', -1, 64), nil
}

var (
	mysqlNumberText = regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?$`)
	mysqlTimeText   = regexp.MustCompile(`^[-0-9 :.]+$`)
	mysqlZeroTime   = regexp.MustCompile(`^[0.]+$`)
)

func (*mysql) literal(s *statement, column *Column, value Value) error {
	text := string(value[1:])
	inHex := "x'" + hex.EncodeToString(value[1:]) + "'"
	charset, isString := strings.CutPrefix(column.Form, mysqlString)
	switch {
	case isString:
		s.add("_", charset, " ", inHex)
	case column.Form == mysqlBytes:
		s.add(inHex)
	case column.Form == mysqlJSON:
		s.add("_utf8mb4 ", inHex)
	case column.Form == mysqlTime && mysqlTimeText.MatchString(text):
		s.add("'", text, "'")
	case column.Form == mysqlTimestamp && mysqlZeroTime.MatchString(text):
		s.add("'0000-00-00 00:00:00'")
	case !mysqlNumberText.MatchString(text):
		return errors.New("a stored value is damaged")
	case column.Form == mysqlTimestamp:
		s.add("FROM_UNIXTIME(", text, ")")
	case column.Form == mysqlFloat && !strings.Contains(text, "e"):
		s.add(text, "e0")
	default:
		s.add(text)
	}
	return nil
}

func (*mysql) prepareRestore(context.Context, *Conn, *Table) error { return nil }

func (*mysql) finishRestore(context.Context, *Conn, *Table) error { return nil }

func (m *mysql) insert(ctx context.Context, c *Conn, table *Table, values []assignment) (key Key, plain []any, err error) {
	if m.mariaDB {
		key, plain, err = c.insertReturning(ctx, table, values, "() VALUES ()")
	} else {
		key, plain, err = m.insertAndFind(ctx, c, table, values)
	}
	// The driver gives every string as bytes.
	for i, value := range plain {
		if text, ok := value.([]byte); ok && table.Key[i].Form != mysqlBytes && table.Key[i].Form != mysqlBit {
			plain[i] = string(text)
		}
	}
	return key, plain, err
}

// insertAndFind is for MySQL, which has no RETURNING. It settles the value of each key column first, except for an AUTO_INCREMENT.
func (*mysql) insertAndFind(ctx context.Context, c *Conn, table *Table, values []assignment) (Key, []any, error) {
	keyValues := make([]any, len(table.Key))
	for i, column := range table.Key {
		given := slices.IndexFunc(values, func(a assignment) bool { return a.column == column })
		if given < 0 && column.keyDefault != "" {
			values = append(values, assignment{column: column, value: Fragment{Text: column.keyDefault}})
			given = len(values) - 1
		}
		if given < 0 {
			continue
		}
		if expression, ok := values[given].value.(Fragment); ok {
			s := c.begin("SELECT")
			s.userValue(expression)
			s.add(" LIMIT 1")
			if err := s.query(ctx, func(rows *sql.Rows) error { return rows.Scan(&values[given].value) }); err != nil {
				return nil, nil, err
			}
		}
		keyValues[i] = values[given].value
	}

	result, err := c.insertion(table, values, "() VALUES ()").exec(ctx)
	if err != nil {
		return nil, nil, err
	}
	generated, err := result.LastInsertId() // this is also the value that was given, if the server has generated none
	if err != nil {
		return nil, nil, err
	}

	s := c.begin("SELECT")
	s.bothKeys(table)
	s.add(" FROM ", c.quoteTable(table.Name), " WHERE ")
	s.each(len(table.Key), " AND ", func(i int) {
		column := table.Key[i]
		s.add(c.quote(column.Name), " = ")
		switch {
		case column.autoIncrement && strings.Contains(column.Type, "unsigned"):
			s.arg(uint64(generated))
		case column.autoIncrement:
			s.arg(generated)
		case column.Form == mysqlTime || column.Form == mysqlTimestamp || strings.HasPrefix(column.Type, "decimal"):
			// The server has rounded the value to the column's precision.
			declared, _, _ := strings.Cut(column.Type, " ")
			s.add("CAST(")
			s.arg(keyValues[i])
			s.add(" AS ", strings.Replace(declared, "timestamp", "datetime", 1), ")")
		default:
			s.arg(keyValues[i])
		}
	})
	s.limitAndLock(2)
	return s.newKey(ctx, table)
}
