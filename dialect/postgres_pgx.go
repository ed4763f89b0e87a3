package dialect

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"reflect"
)

const pgxPackage = "github.com/jackc/pgx/v5/stdlib"

var errNotPgx = fmt.Errorf("%w: the driver is not pgx", errors.ErrUnsupported)

// pgxRow reads a query's row of bigints, if it has one. It asks the driver
// itself, because sql.Rows would start a goroutine to watch the context.
func pgxRow(ctx context.Context, driverConn any, query string, args []any, into ...*int64) error {
	if packageOf(driverConn) != pgxPackage {
		return errNotPgx
	}
	named := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	rows, err := driverConn.(driver.QueryerContext).QueryContext(ctx, query, named)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	row := make([]driver.Value, len(into))
	for err = rows.Next(row); err == nil; err = rows.Next(row) {
		for i, value := range row {
			*into[i] = value.(int64)
		}
	}
	if err == io.EOF { //nolint:errorlint // an error that wraps io.EOF is a lost connection
		return nil
	}
	return err
}

// pgxConn reaches a *pgx.Conn by reflection, so that this package links no driver.
type pgxConn struct {
	waitForNotification reflect.Value
	pid                 uint64
}

func (p *pgxConn) from(driverConn any) error {
	if packageOf(driverConn) != pgxPackage {
		return errNotPgx
	}
	call := func(v reflect.Value, method string) reflect.Value { return v.MethodByName(method).Call(nil)[0] }
	conn := call(reflect.ValueOf(driverConn), "Conn")
	p.waitForNotification = conn.MethodByName("WaitForNotification")
	p.pid = call(call(conn, "PgConn"), "PID").Uint()
	return nil
}

func (p *pgxConn) wait(ctx context.Context) (payload string, err error) {
	out := p.waitForNotification.Call([]reflect.Value{reflect.ValueOf(ctx)})
	if err, failed := out[1].Interface().(error); failed {
		return "", err
	}
	if out[0].IsNil() { // the application has set its own OnNotification
		return "", errors.ErrUnsupported
	}
	return out[0].Elem().FieldByName("Payload").String(), nil
}
