package sqldb

import (
	"context"
	"errors"
	"fmt"
	"reflect"
)

const pgxPackage = "github.com/jackc/pgx/v5/stdlib"

var errNotPgx = fmt.Errorf("%w: the driver is not pgx", errors.ErrUnsupported)

// A pgxConn receives notifications from a *pgx.Conn, which database/sql cannot do.
// It uses reflection, so that this package links no driver.
type pgxConn struct {
	// waitForNotification is the connection's method WaitForNotification.
	waitForNotification reflect.Value
	// pid is the process id that the other end announced when the connection was made.
	pid uint64
}

// attach points p at the driver's connection, as sql.Conn.Raw passes it.
func (p *pgxConn) attach(driverConn any) error {
	connType := reflect.TypeOf(driverConn)
	if connType.Kind() != reflect.Pointer || connType.Elem().PkgPath() != pgxPackage {
		return errNotPgx
	}

	conn := callGetter(reflect.ValueOf(driverConn), "Conn")
	p.waitForNotification = conn.MethodByName("WaitForNotification")
	p.pid = callGetter(callGetter(conn, "PgConn"), "PID").Uint()
	return nil
}

// callGetter calls a method that has no arguments and one result.
func callGetter(receiver reflect.Value, method string) reflect.Value {
	return receiver.MethodByName(method).Call(nil)[0]
}

// nextNotification waits for a notification, and returns its payload.
func (p *pgxConn) nextNotification(ctx context.Context) (payload string, err error) {
	results := p.waitForNotification.Call([]reflect.Value{reflect.ValueOf(ctx)})
	if err, ok := results[1].Interface().(error); ok {
		return "", err
	}

	notification := results[0]
	if notification.IsNil() { // the application has set its own OnNotification
		return "", errors.ErrUnsupported
	}
	return notification.Elem().FieldByName("Payload").String(), nil
}
