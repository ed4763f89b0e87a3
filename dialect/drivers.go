package dialect

import (
	"reflect"

	"github.com/dblock/dblock/internal/storage"
)

// heeding has the drivers, by package, that are known to give up on a connection or a locked file when a context ends.
var heeding = map[string]storage.Heed{
	pgxPackage:                       storage.AtOnce,
	"github.com/go-sql-driver/mysql": storage.AtOnce,
	"modernc.org/sqlite":             storage.AfterDisk,
}

// Heed makes no promise for opening a connection, which may run the application's hooks or wait for a file.
func (b *base) Heed() storage.Heed {
	if b.heed == storage.PerhapsNever || !b.hasIdle() {
		return storage.PerhapsNever
	}
	return b.heed
}

// packageOf returns the package of the type that v points to, if v is a pointer.
func packageOf(v any) string {
	if value := reflect.ValueOf(v); value.Kind() == reflect.Pointer {
		return value.Type().Elem().PkgPath()
	}
	return ""
}
