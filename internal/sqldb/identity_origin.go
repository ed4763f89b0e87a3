package sqldb

import (
	"database/sql"
	"reflect"
)

// An origin is the address of the pool or the connection that a transaction comes from, or nil if that cannot be seen.
// An origin is only ever compared. All of one origin's transactions are on one database, so only the first needs a check.
type origin any

// A ConnectionBound is a transaction from outside database/sql that knows its connection.
type ConnectionBound interface {
	// DBLockConnection returns a pointer that is the same for all of one connection's transactions, or nil.
	DBLockConnection() any
}

// maxWrapperDepth is how many wrappers originOf looks through.
const maxWrapperDepth = 4

func originOfPool(pool *sql.DB) origin { return reflect.ValueOf(pool).UnsafePointer() }

// originOf returns a transaction's origin. It looks through wrappers that embed a transaction, as those of sqlx and GORM do.
func originOf(tx Execer) origin {
	if bound, ok := tx.(ConnectionBound); ok {
		return bound.DBLockConnection()
	}

	value := reflect.ValueOf(tx)
	for range maxWrapperDepth {
		for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
			value = value.Elem()
		}
		if value.Kind() != reflect.Struct {
			return nil
		}
		if value.Type() == reflect.TypeFor[sql.Tx]() || value.Type() == reflect.TypeFor[sql.Conn]() {
			return poolField(value)
		}
		value = embeddedExecer(value)
	}
	return nil
}

// poolField reads the pool of a sql.Tx or a sql.Conn, for which database/sql has no
// method. If a later Go renames the field, each transaction is checked by a statement instead.
func poolField(value reflect.Value) origin {
	field := value.FieldByName("db")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*sql.DB]() {
		return nil
	}
	return field.UnsafePointer()
}

// embeddedExecer returns the embedded field through which a struct runs statements, or the zero Value.
func embeddedExecer(wrapper reflect.Value) reflect.Value {
	var found reflect.Value
	for i := range wrapper.NumField() {
		field := wrapper.Type().Field(i)
		if !field.Anonymous || !field.Type.Implements(reflect.TypeFor[Execer]()) {
			continue
		}
		if found.IsValid() {
			return reflect.Value{} // with two, the wrapper's own method chooses
		}
		found = wrapper.Field(i)
	}
	return found
}
