package undo_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// A typedColumn is a type, with literals for its extreme values and for some random ones. Each column can be NULL too.
type typedColumn struct {
	declaration string
	literals    []string
}

func quotedAll(texts ...string) (literals []string) {
	for _, text := range texts {
		literals = append(literals, "'"+text+"'")
	}
	return literals
}

func column(declaration string, literals ...string) typedColumn {
	return typedColumn{declaration: declaration, literals: literals}
}

func textColumn(declaration string, texts ...string) typedColumn {
	return column(declaration, quotedAll(texts...)...)
}

// randomFloats returns finite numbers with random bits, which need every digit.
func randomFloats(random *rand.Rand, bits int) (texts []string) {
	for len(texts) < 12 {
		number := math.Float64frombits(random.Uint64())
		if bits == 32 {
			number = float64(math.Float32frombits(random.Uint32()))
		}
		if !math.IsNaN(number) && !math.IsInf(number, 0) {
			texts = append(texts, strconv.FormatFloat(number, 'e', -1, bits))
		}
	}
	return texts
}

func randomHex(random *rand.Rand) string {
	data := make([]byte, 1+random.IntN(8))
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return fmt.Sprintf("%x", data)
}

var (
	awkwardTexts = []string{"", " ", "NULL", "it''s ? $1 -- /*", "trailing  ", "line\nbreak\ttab", "ÄÖ 漢字 🙂 \u202e", "0", "1e3"}
	extremeInts  = []string{"0", "-1", "9223372036854775807", "-9223372036854775807 - 1", "9007199254740993"}
	extremeReals = []string{"0.1", "1.7976931348623157e308", "-1.7976931348623157e308", "2.2250738585072014e-308", "4.9e-324", "1e15", "123456789012345680000e0"}
)

func typedColumns(engine testdb.Engine, random *rand.Rand) []typedColumn {
	switch engine {
	case testdb.SQLite:
		return sqliteColumns(random)
	case testdb.Postgres:
		return postgresColumns(random)
	case testdb.MariaDB:
		return append(mysqlColumns(random),
			textColumn("UUID", "00000000-0000-0000-0000-000000000000", "123e4567-e89b-12d3-a456-426655440000"),
			textColumn("INET6", "::1", "2001:db8::ff00:42:8329"),
		)
	default:
		return mysqlColumns(random)
	}
}

// sqliteColumns can each hold any value, whatever their affinity.
func sqliteColumns(random *rand.Rand) (columns []typedColumn) {
	literals := quotedAll(awkwardTexts...)
	literals = append(literals, "x''", "x'00'", "x'"+randomHex(random)+"'", "CAST(x'610062' AS TEXT)", "CAST(x'ff' AS TEXT)", "9e999", "-9e999", "1.0", "-0.0")
	literals = append(literals, "'2024-02-29 23:59:59.999+05:30'", "'not a date'")
	literals = append(append(append(literals, extremeInts...), extremeReals...), randomFloats(random, 64)...)
	for _, declaration := range []string{"", "INTEGER", "REAL", "TEXT", "BLOB", "NUMERIC", "DECIMAL(10, 2)", "BOOLEAN", "DATETIME", "TEXT COLLATE NOCASE"} {
		columns = append(columns, column(declaration, literals...))
	}
	return columns
}

const postgresTypes = `CREATE TYPE mood AS ENUM ('sad', 'it''s ok'); CREATE TYPE pair AS (n int, at timestamptz);
	CREATE DOMAIN positive AS float8 CHECK (VALUE > 0)`

func postgresColumns(random *rand.Rand) []typedColumn {
	specialFloats := []string{"NaN", "Infinity", "-Infinity", "-0"}
	return []typedColumn{
		textColumn("smallint", "-32768", "32767"),
		column("bigint", extremeInts...),
		textColumn("numeric", "NaN", "0.000", "1.10", "-"+strings.Repeat("9", 200)+"."+strings.Repeat("1", 200)),
		textColumn("numeric(10, 2)", "-99999999.99", "0.10"),
		textColumn("real", append(randomFloats(random, 32), append(specialFloats, "3.4028235e38", "1e-45")...)...),
		textColumn("double precision", append(randomFloats(random, 64), append(specialFloats, extremeReals[:5]...)...)...),
		textColumn("positive", "0.1", "1e-300"),
		textColumn("boolean", "true", "false"),
		textColumn("bit(3)", "000", "101"),
		textColumn("bit varying", "", "0", "1000000001"),
		textColumn("text", append(awkwardTexts, `back\slash`)...),
		textColumn("varchar(30)", awkwardTexts...),
		textColumn("char(30)", awkwardTexts...),
		textColumn(`"char"`, "a", ""),
		textColumn("bytea", "", `\x00`, `\x5c27`, `\x`+randomHex(random)),
		textColumn("date", "4713-01-01 BC", "5874897-12-31", "infinity", "-infinity", "2024-02-03", "0001-01-01"),
		textColumn("time", "24:00:00", "00:00:00.000001"),
		textColumn("timetz", "23:59:59.999999-15:59", "00:00:00+05:30:15"),
		textColumn("timestamp", "4713-01-01 00:00:00 BC", "294276-12-31 23:59:59.999999", "infinity", "2024-03-10 02:30:00"),
		textColumn("timestamptz", "1800-01-01 00:00:00+00", "2024-11-03 05:30:00+00", "2024-11-03 06:30:00.000001+00", "-infinity"),
		textColumn("interval", "0", "-1 year 2 mons -3 days 04:05:06.000007", "178000000 years", "-1 day -25 hours", "1 day -1 second", "-0.5 seconds"),
		textColumn("uuid", "00000000-0000-0000-0000-000000000000", "123e4567-e89b-12d3-a456-426655440000"),
		textColumn("json", `null`, `{ "b" : 1, "a":2,"a": 1e400 }`, `"\u0000"`),
		textColumn("jsonb", `null`, `{"n": 12345678901234567890.10, "s": "🙂"}`, `[]`),
		textColumn("int[]", "{}", "[0:1]={1,NULL}", "{{1,2},{3,4}}"),
		textColumn("text[]", `{NULL,"NULL","","a,b","\\"}`),
		textColumn("timestamptz[]", `{"2024-11-03 05:30:00+00",NULL}`),
		textColumn("float8[]", `{0.30000000000000004,NaN}`),
		textColumn("mood", "sad", "it''s ok"),
		textColumn("pair", "(,)", `(1,"2024-11-03 05:30:00+00")`),
		textColumn("tstzrange", "empty", `["2024-11-03 05:30:00+00",)`),
		textColumn("money", "-92233720368547758.08", "0.01"),
		textColumn("inet", "::1", "10.0.0.1/8"),
		textColumn("point", "(0.30000000000000004,-0)"),
		textColumn("tsvector", "a:1 b:2A"),
	}
}

func mysqlColumns(random *rand.Rand) []typedColumn {
	return []typedColumn{
		column("TINYINT", "-128", "127"),
		column("BIGINT", extremeInts...),
		column("BIGINT UNSIGNED", "0", "18446744073709551615"),
		column("INT(6) ZEROFILL", "0", "42"),
		column("DECIMAL(65, 30)", "0", "-"+strings.Repeat("9", 35)+"."+strings.Repeat("9", 30), "0.000000000000000000000000000001"),
		column("FLOAT", append(randomFloats(random, 32), "0.1", "3.402823466e38", "1.401298464324817e-45", "16777217")...),
		column("FLOAT(7, 4)", "123.4567", "-0.0001"),
		column("DOUBLE", append(append(randomFloats(random, 64), extremeReals...), "-0e0")...),
		column("BOOLEAN", "TRUE", "FALSE", "7"),
		column("BIT(1)", "b'0'", "b'1'"),
		column("BIT(64)", "b'0'", "x'ffffffffffffffff'", "x'3132'"),
		textColumn("VARCHAR(30) CHARACTER SET utf8mb4", append(awkwardTexts, `back\\slash\0nul`)...),
		textColumn("CHAR(30) CHARACTER SET utf8mb4", awkwardTexts...),
		textColumn("TEXT CHARACTER SET latin1", "", "ÄÖ€ "),
		textColumn("VARCHAR(9) CHARACTER SET utf16", "", "a🙂 "),
		textColumn("CHAR(9) CHARACTER SET sjis", "", "表ソ"),
		column("VARBINARY(9)", "x''", "x'00'", "x'2000'", "x'"+randomHex(random)+"'"),
		column("BINARY(4)", "x''", "x'ff20'"),
		column("BLOB", "x''", "x'5c27ff'"),
		textColumn("DATE", "0000-00-00", "1000-01-01", "9999-12-31", "2024-00-10", "2024-02-31"),
		textColumn("TIME(6)", "-838:59:59", "838:59:59", "-00:00:00.000001"),
		textColumn("DATETIME(6)", "0000-00-00 00:00:00", "9999-12-31 23:59:59.999999", "2024-03-10 02:30:00"),
		textColumn("TIMESTAMP(6) NULL", "0000-00-00 00:00:00", "1970-01-01 00:00:01", "2038-01-19 03:14:07.999999", "2024-11-03 05:30:00"),
		textColumn("TIMESTAMP NULL", "0000-00-00 00:00:00", "2024-11-03 06:30:00"),
		column("YEAR", "0", "1901", "2155"),
		textColumn("JSON", `null`, `{"b": 1, "a": [0.5, "🙂", 18446744073709551615]}`, `"text"`, `[]`),
		textColumn("ENUM('2', '1', 'it''s')", "1", "2", "it''s", "not a member"),
		textColumn("SET('a', 'b', '1')", "", "a,b", "1"),
		column("GEOMETRY", "ST_GeomFromText('POINT(0.1 -2)')", "ST_GeomFromText('LINESTRING(0 0, 1 1)', 4326)"),
	}
}
