package tables

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A Value is what a column holds. It is nil for NULL, and otherwise a tag followed by the data. The form is stored.
type Value []byte

// The tags of values.
const (
	// tagText is the database's own text for a value, or on MySQL and SQLite the bytes of a string.
	tagText = 'v'
	// tagBytes is binary data.
	tagBytes = 'b'
	// tagInteger and tagReal are SQLite's numbers, as text.
	tagInteger = 'i'
	tagReal    = 'f'
	// tagInexact is a value that can be compared, but would not be read back exactly.
	tagInexact = '?'
	// tagTooLarge has no data. It stands for a value that the server cannot send.
	tagTooLarge = '!'
)

func tagged(tag byte, data []byte) Value { return append(Value{tag}, data...) }

// Equal reports whether two values of one form are the same.
func (v Value) Equal(other Value) bool { return bytes.Equal(v, other) }

// Comparable reports whether the value has been read at all.
func (v Value) Comparable() bool { return v == nil || v[0] != tagTooLarge }

// Restorable reports whether the value can be written back exactly.
func (v Value) Restorable() bool { return v == nil || (v[0] != tagTooLarge && v[0] != tagInexact) }

// String returns the value for an operator to read. It must never reach an error or a log.
func (v Value) String() string {
	switch {
	case v == nil:
		return "NULL"
	case v[0] == tagBytes || !utf8.Valid(v[1:]):
		return fmt.Sprintf("0x%x", []byte(v[1:]))
	default:
		return string(v[1:])
	}
}

var plainNumber = regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?$`)

// IsNumber reports whether a value of a countable column is a finite number.
func (v Value) IsNumber() bool {
	return v != nil && v[0] != tagBytes && plainNumber.Match(v[1:])
}

// IsExact reports whether adding to a number gives exactly the sum. SQLite keeps a decimal that has a fraction as a float.
func (v Value) IsExact() bool { return v[0] != tagReal }

func (v Value) number() *big.Rat {
	number, _ := new(big.Rat).SetString(string(v[1:]))
	return number
}

// Minus returns a number less delta, with as many decimal places as it has now.
func (v Value) Minus(delta int64) Value {
	_, fraction, _ := strings.Cut(string(v[1:]), ".")
	difference := new(big.Rat).Sub(v.number(), new(big.Rat).SetInt64(delta))
	return tagged(v[0], []byte(difference.FloatString(len(fraction))))
}

// SameNumber reports whether two values are equal numbers, however they are written.
func (v Value) SameNumber(other Value) bool {
	return v.IsNumber() && other.IsNumber() && v.number().Cmp(other.number()) == 0
}

// A Key has the values of a row's primary key.
type Key []Value

// ID returns a text that only equal keys share.
func (k Key) ID() string {
	var id []byte
	for _, value := range k {
		id = append(binary.AppendUvarint(id, uint64(len(value))), value...)
	}
	return string(id)
}

// A Row is a key, and the values of the columns that were asked for.
type Row struct {
	Key    Key
	Values []Value
}

// Size returns the bytes of data that the row has.
func (r Row) Size() int {
	size := 0
	for _, value := range r.Key {
		size += len(value)
	}
	for _, value := range r.Values {
		size += len(value)
	}
	return size
}

// KeysOf returns the keys of some rows.
func KeysOf(rows []Row) []Key {
	keys := make([]Key, len(rows))
	for i, row := range rows {
		keys[i] = row.Key
	}
	return keys
}

// ByKey returns some rows by the ID of their keys.
func ByKey(rows []Row) map[string]Row {
	byKey := make(map[string]Row, len(rows))
	for _, row := range rows {
		byKey[row.Key.ID()] = row
	}
	return byKey
}

// bytesOf returns a text that a driver has given as a string or as bytes.
func bytesOf(result any) ([]byte, error) {
	switch result := result.(type) {
	case string:
		return []byte(result), nil
	case []byte:
		return result, nil
	default:
		return nil, fmt.Errorf("the driver has given a %T for a text", result)
	}
}
