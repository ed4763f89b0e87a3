package suite

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/storage"
)

// Polling would hide a broken LISTEN from every other test.

func (s *Suite) untilListeners(n int64) {
	s.T().Helper()
	s.until("the listeners are as many as expected", func() bool {
		return n == s.number(`SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'`)
	})
}

func (s *Suite) TestAReleaseIsAnnouncedOnlyIfSomebodyWaits() {
	s.only(dialect.Postgres)
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	backend, woken := s.backend(), make(chan storage.Mark, 16)
	listener := background(func() error { return backend.Listen(ctx, func(mark storage.Mark) { woken <- mark }) })
	s.Zero(await(s, woken))

	s.release(s.take(s.a, "unwanted"))
	const name = "it's 100% \\ naïve"
	holder := s.take(s.a, name)
	second, third := s.enqueue(s.ctx, s.b, name), s.enqueue(s.ctx, s.b, name)
	s.release(holder) // from the key row
	s.EqualValues(holder.Fence(), await(s, woken))
	next := s.granted(second)
	slot := s.number(`SELECT slot FROM dblock_locks WHERE fence = ?`, next.Fence())
	s.release(next) // from a ticket's row
	s.EqualValues(slot, await(s, woken))
	s.release(s.granted(third))

	s.exec(`NOTIFY dblock_wake, '0 78'`) // as an earlier release announces the name "x"
	s.Equal(storage.AnyMark, await(s, woken), "the last in line was announced to nobody")

	stop()
	s.NoError(await(s, listener))
}

func (s *Suite) TestAStoreListensOnlyWhileItHasWaiters() {
	s.only(dialect.Postgres)
	db := s.database.Open(s.T())
	store := s.storeOn(db)
	for range 2 {
		holder := s.take(s.a, "x")
		waiter := s.enqueue(s.ctx, store, "x")
		s.untilListeners(1)
		s.release(holder)
		s.release(s.granted(waiter))
		s.untilListeners(0)
		s.until("the connection is back", func() bool { return db.Stats().InUse == 0 })
	}
}

func (s *Suite) TestAListenerGivesWayToTheApplication() {
	s.only(dialect.Postgres)
	s.db.SetMaxOpenConns(3)
	backend, woken := s.backend(), make(chan storage.Mark, 2)
	listen := func() error { return backend.Listen(s.ctx, func(mark storage.Mark) { woken <- mark }) }
	listener := background(listen)
	await(s, woken)

	s.begin()
	second := s.begin()
	s.ErrorContains(await(s, listener), "no spare connection")
	s.NoError(second.Rollback())
	s.ErrorContains(listen(), "no spare connection", "with two left")
}

func (s *Suite) TestNoNotificationCarriesAKeyOrCrossesSchemas() {
	s.only(dialect.Postgres)
	eavesdropper, err := pgx.Connect(s.ctx, s.database.URL)
	s.NoError(err)
	defer eavesdropper.Close(s.ctx)
	_, err = eavesdropper.Exec(s.ctx, `LISTEN dblock_wake`)
	s.NoError(err)

	s.exec(`CREATE SCHEMA tenant`)
	s.contend([]*dblock.Store{s.store(dblock.WithTablePrefix("tenant.dblock_"))}, 4, 2)
	s.ErrorIs(together(6, func(int) error {
		_, _, err := s.a.Idempotent(s.ctx, "secret", nil, func(context.Context, *dblock.Attempt) ([]byte, error) {
			for s.number(`SELECT MAX(queued) FROM dblock_locks`) == 0 && s.ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
			return nil, errBoom // so that each has its turn
		})
		return err
	}), errBoom)
	s.exec(`NOTIFY dblock_wake, 'end'`)

	for heard := 0; ; heard++ {
		n, err := eavesdropper.WaitForNotification(s.ctx)
		s.NoError(err)
		if n.Payload == "end" {
			s.NotZero(heard)
			return
		}
		s.Regexp(`^1 #\d+$`, n.Payload)
	}
}

func (s *Suite) TestAListenerDoesNotStarveAPgxpool() {
	s.only(dialect.Postgres)
	s.take(s.b, "wanted")
	for _, idle := range []int{0, 1} { // pgx asks for 0
		pool, err := pgxpool.New(s.ctx, s.with("pool_max_conns=1").URL)
		s.NoError(err)
		db := stdlib.OpenDBFromPool(pool)
		db.SetMaxIdleConns(idle)
		store := s.storeOn(db)
		held := s.take(store, "held", dblock.TTL(3*time.Second))
		_, err = store.Acquire(s.ctx, "wanted", dblock.MaxWait(3*time.Second))
		s.ErrorIs(err, dblock.ErrHeld)
		s.release(held)
		s.NoError(errors.Join(store.Close(), db.Close()))
		pool.Close()
	}
}
