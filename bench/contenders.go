package main

import (
	"context"
	"database/sql"
	"errors"
	"math"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/recipe"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A contender is one kind of lock on one server.
type contender struct {
	server string
	name   string
	// connect opens connections, which the lab will close.
	connect func(context.Context, *lab) (client, error)
}

// The names of the contenders that the report singles out.
const (
	dblockName = "dblock"
	recipeName = "recipe"
)

// A client stands for one process's connections. It makes a locker for each of that process's goroutines.
type client func() (locker, error)

// A locker waits for a lock. One goroutine uses it.
type locker func(ctx context.Context, name string) (unlock func() error, err error)

// sharedLocker returns a client whose goroutines all use the same locker.
func sharedLocker(lock locker) client {
	return func() (locker, error) { return lock, nil }
}

// allContenders starts the peers' servers.
func allContenders(ctx context.Context, l *lab) ([]contender, error) {
	var all []contender
	for _, database := range l.databases {
		all = append(all, dblockContender(database), recipeContender(database))
		if database.Engine == testdb.Postgres {
			all = append(all, advisoryContender(database))
		}
	}

	volatileRedis, volatileErr := redisContender(ctx, l, "redis, saving nothing")
	durableRedis, durableErr := redisContender(ctx, l, "redis, fsync always", "--appendonly", "yes", "--appendfsync", "always")
	etcdMutex, etcdErr := etcdContender(ctx, l)
	if err := errors.Join(volatileErr, durableErr, etcdErr); err != nil {
		return nil, err
	}
	return append(all, volatileRedis, durableRedis, etcdMutex), nil
}

func dblockContender(database testdb.Database) contender {
	connect := func(ctx context.Context, l *lab) (client, error) {
		store, _, err := l.openStore(ctx, database)
		if err != nil {
			return nil, err
		}
		return sharedLocker(storeLocker(store)), nil
	}
	return contender{server: string(database.Engine), name: dblockName, connect: connect}
}

func storeLocker(store *dblock.Store) locker {
	return func(ctx context.Context, name string) (func() error, error) {
		lock, err := store.Acquire(ctx, name)
		if err != nil {
			return nil, err
		}
		return func() error { return lock.Release(ctx) }, nil
	}
}

func recipeContender(database testdb.Database) contender {
	connect := func(ctx context.Context, l *lab) (client, error) {
		db, err := l.openPool(ctx, database)
		if err != nil {
			return nil, err
		}
		textbook, err := recipe.New(ctx, db, database.Engine)
		if err != nil {
			return nil, err
		}
		return sharedLocker(textbook.Lock), nil
	}
	return contender{server: string(database.Engine), name: recipeName, connect: connect}
}

func advisoryContender(postgres testdb.Database) contender {
	connect := func(ctx context.Context, l *lab) (client, error) {
		db, err := l.openPool(ctx, postgres)
		if err != nil {
			return nil, err
		}
		return sharedLocker(advisoryLocker(db)), nil
	}
	return contender{server: string(postgres.Engine), name: "advisory locks", connect: connect}
}

func advisoryLocker(db *sql.DB) locker {
	return func(ctx context.Context, name string) (func() error, error) {
		// An advisory lock belongs to a session, so it pins its connection.
		conn, err := db.Conn(ctx)
		if err != nil {
			return nil, err
		}
		if _, err := conn.ExecContext(ctx, `SELECT pg_advisory_lock(hashtextextended($1, 0))`, name); err != nil {
			return nil, err
		}

		unlock := func() error {
			_, err := conn.ExecContext(ctx, `SELECT pg_advisory_unlock(hashtextextended($1, 0))`, name)
			return errors.Join(err, conn.Close())
		}
		return unlock, nil
	}
}

func redisContender(ctx context.Context, l *lab, serverLabel string, settings ...string) (contender, error) {
	address, err := l.startPeerServer(ctx, "redis-server", func(process *testdb.Process) []string {
		return append([]string{"--bind", "127.0.0.1", "--port", process.Port, "--save", ""}, settings...)
	})
	if err != nil {
		return contender{}, err
	}

	connect := func(_ context.Context, l *lab) (client, error) {
		connection := redis.NewClient(&redis.Options{Addr: address})
		l.onClose(func() { _ = connection.Close() })
		return sharedLocker(redsyncLocker(redsync.New(goredis.NewPool(connection)))), nil
	}
	return contender{server: serverLabel, name: "redsync", connect: connect}, nil
}

func redsyncLocker(locks *redsync.Redsync) locker {
	return func(ctx context.Context, name string) (func() error, error) {
		mutex := locks.NewMutex(name, redsync.WithTries(math.MaxInt))
		if err := mutex.LockContext(ctx); err != nil {
			return nil, err
		}

		unlock := func() error {
			_, err := mutex.UnlockContext(ctx)
			return err
		}
		return unlock, nil
	}
}

func etcdContender(ctx context.Context, l *lab) (contender, error) {
	peerAddress, err := testdb.FreeAddress()
	if err != nil {
		return contender{}, err
	}
	address, err := l.startPeerServer(ctx, "etcd", func(process *testdb.Process) []string {
		return []string{
			"--data-dir=" + process.Dir + "/data",
			"--listen-client-urls=http://" + process.Address,
			"--advertise-client-urls=http://" + process.Address,
			"--listen-peer-urls=http://" + peerAddress,
			"--initial-advertise-peer-urls=http://" + peerAddress,
			"--initial-cluster=default=http://" + peerAddress,
		}
	})
	if err != nil {
		return contender{}, err
	}

	connect := func(_ context.Context, l *lab) (client, error) {
		connection, err := etcd.New(etcd.Config{Endpoints: []string{address}})
		if err != nil {
			return nil, err
		}
		l.onClose(func() { _ = connection.Close() })
		return func() (locker, error) { return newEtcdLocker(connection) }, nil
	}
	return contender{server: "etcd", name: "concurrency.Mutex", connect: connect}, nil
}

// newEtcdLocker opens a session for one goroutine. Goroutines that shared a session would not exclude each other.
func newEtcdLocker(connection *etcd.Client) (locker, error) {
	session, err := concurrency.NewSession(connection)
	if err != nil {
		return nil, err
	}

	lock := func(ctx context.Context, name string) (func() error, error) {
		mutex := concurrency.NewMutex(session, "/"+name)
		if err := mutex.Lock(ctx); err != nil {
			return nil, err
		}
		return func() error { return mutex.Unlock(ctx) }, nil
	}
	return lock, nil
}
