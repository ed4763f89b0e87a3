package suite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/xa"
)

// A bank is a participant, with a table of transfers.
type bank struct {
	testdb.Database
	db *sql.DB
}

func (s *Suite) bank(d testdb.Database) bank {
	s.NoError(d.Exec(`CREATE TABLE transfers (id BIGINT PRIMARY KEY)`))
	return bank{d, d.Open(s.T())}
}

// servers returns the engines for two participants. Over the suite, each server meets each in either place.
func (s *Suite) servers() (testdb.Engine, testdb.Engine) {
	all := slices.DeleteFunc(testdb.Engines(), func(e testdb.Engine) bool { return e == testdb.SQLite || !e.Available() })
	if len(all) == 0 {
		s.T().Skip("participants are servers")
	}
	i := max(slices.Index(all, s.engine), 0)
	return all[i], all[(i+1)%len(all)]
}

func (s *Suite) banks() (a, b bank) {
	first, second := s.servers()
	return s.bank(first.New(s.T())), s.bank(second.New(s.T()))
}

func (s *Suite) coordinator(store *dblock.Store, a, b *sql.DB, opts ...xa.Option) *xa.Coordinator {
	s.T().Helper()
	c, err := xa.Open(s.ctx, store, map[string]*sql.DB{"a": a, "b": b}, append([]xa.Option{xa.TTL(2 * time.Second)}, opts...)...)
	if os.Getenv("DBLOCK_TEST_OLDEST") != "" && err != nil && strings.Contains(err.Error(), "8.0.30") {
		s.T().Skip("the oldest MySQL cannot take part")
	}
	s.NoError(err)
	s.T().Cleanup(func() { _ = store.Close() }) // before the pools
	return c
}

// transfer returns a function that writes a row in each of the named databases, and then calls then.
func transfer(id int, names string, then ...func() error) func(context.Context, *xa.Tx) error {
	return func(ctx context.Context, tx *xa.Tx) error {
		for name := range strings.FieldsSeq(names) {
			branch, err := tx.On(ctx, name)
			if err == nil {
				_, err = branch.ExecContext(ctx, fmt.Sprint(`INSERT INTO transfers VALUES (`, id, `)`))
			}
			if err != nil {
				return err
			}
		}
		if len(then) > 0 {
			return then[0]()
		}
		return nil
	}
}

func (s *Suite) transfers(b bank) (ids []int) {
	rows, err := b.db.QueryContext(s.ctx, `SELECT id FROM transfers ORDER BY id`)
	s.NoError(err)
	defer rows.Close()
	for rows.Next() {
		ids = append(ids, 0)
		s.NoError(rows.Scan(&ids[len(ids)-1]))
	}
	s.NoError(rows.Err())
	return ids
}

// resolved waits until nothing is prepared, and returns the transfers, which both banks must have.
func (s *Suite) resolved(c *xa.Coordinator, a, b bank) []int {
	s.T().Helper()
	s.until("nothing is in doubt", func() bool {
		doubts, err := c.InDoubt(s.ctx)
		return err == nil && len(doubts) == 0
	})
	s.until("the banks agree", func() bool { return slices.Equal(s.transfers(a), s.transfers(b)) })
	return s.transfers(a)
}

func (s *Suite) tappedBank(b bank) (*sql.DB, *faults.Tap) {
	db, tap, err := faults.OpenTap(b.DSN())
	s.NoError(err)
	s.T().Cleanup(func() { _ = db.Close() })
	return db, tap
}

var (
	prepares = regexp.MustCompile(`PREPARE TRANSACTION|XA PREPARE`)
	decides  = regexp.MustCompile(`INSERT.*xa_decisions.*c\.id`)
	commits  = regexp.MustCompile(`COMMIT PREPARED|XA COMMIT`)
	protocol = regexp.MustCompile(prepares.String() + "|" + decides.String() + "|" + commits.String())
)

// at has hook run the statements that match.
func at(pattern *regexp.Regexp, hook func(faults.Statement) error) func(faults.Statement) error {
	return func(st faults.Statement) error {
		// SQLite's store has a transaction around each write, so there it is the commit that decides.
		inner := strings.HasPrefix(st.SQL, "INSERT") && !st.Commits
		if pattern.MatchString(st.SQL) && !inner {
			return hook(st)
		}
		return st.Run()
	}
}

func (s *Suite) TestEveryBranchCommitsOrNoneDoes() {
	first, second := s.servers()
	for n, pair := range [][2]bank{
		{s.bank(first.New(s.T())), s.bank(second.New(s.T()))},
		{s.bank(first.New(s.T())), s.bank(first.New(s.T()))},
		{s.bank(s.database), s.bank(second.New(s.T()))}, // the store's own
	} {
		a, b := pair[0], pair[1]
		a.db.SetMaxOpenConns(1)
		pool := s.db
		if n == 2 {
			pool = a.db
		}
		c := s.coordinator(s.storeOn(pool), a.db, b.db, xa.TTL(time.Minute))
		s.NoError(c.Do(s.ctx, transfer(1, "a b")))
		s.ErrorIs(c.Do(s.ctx, transfer(2, "a b", func() error { return errBoom })), errBoom)
		s.Panics(func() { _ = c.Do(s.ctx, transfer(3, "b a", func() error { panic("ouch") })) })
		s.ErrorIs(c.Do(s.ctx, transfer(4, "a nowhere")), dblock.ErrInvalid)
		s.NoError(errors.Join(c.Do(s.ctx, transfer(5, "a")), c.Do(s.ctx, transfer(5, "b")), c.Do(s.ctx, transfer(6, ""))))

		var kept *xa.Branch
		var stmt *sql.Stmt
		s.NoError(c.Do(s.ctx, func(ctx context.Context, tx *xa.Tx) (err error) {
			s.NoError(transfer(7, "b")(ctx, tx))
			kept, err = tx.On(ctx, "a")
			s.NoError(err)
			stmt, err = kept.PrepareContext(ctx, a.Engine.Rebind(`INSERT INTO transfers VALUES (?)`))
			s.NoError(err)
			_, err = stmt.ExecContext(ctx, 7)
			var count int
			s.NoError(errors.Join(err, kept.QueryRowContext(ctx, `SELECT COUNT(*) FROM transfers`).Scan(&count)))
			s.Equal(3, count)
			return nil
		}))
		_, err := kept.ExecContext(s.ctx, `INSERT INTO transfers VALUES (8)`)
		s.ErrorIs(err, sql.ErrTxDone)
		_, err = stmt.ExecContext(s.ctx, 8)
		s.Error(err)
		s.NoError(c.Do(s.ctx, func(ctx context.Context, tx *xa.Tx) error { // neither writes
			_, err := tx.On(ctx, "a")
			_, other := tx.On(ctx, "b")
			return errors.Join(err, other)
		}))
		s.Equal([]int{1, 5, 7}, s.resolved(c, a, b))
		s.until("the decisions are reaped", func() bool { return s.rows("dblock_xa_decisions") == 0 })
	}
}

func (s *Suite) TestAnErrorThatFnIgnoresDoesNotHalfCommit() {
	a, b := s.bank(testdb.Postgres.New(s.T())), s.bank(s.database)
	c := s.coordinator(s.storeOn(b.db), a.db, b.db)
	for _, names := range []string{"b a a", "a a"} {
		err := c.Do(s.ctx, func(ctx context.Context, tx *xa.Tx) error {
			s.Error(transfer(1, names)(ctx, tx))
			return nil
		})
		s.ErrorContains(err, "25P02")
		s.NotErrorIs(err, dblock.ErrUnknownOutcome)
	}
	s.Empty(s.resolved(c, a, b))
}

func (s *Suite) TestTheTimeoutEndsADeadlockBetweenTwoDatabases() {
	a, b := s.banks()
	a.db.SetMaxOpenConns(3)
	c := s.coordinator(s.a, a.db, b.db, xa.Timeout(time.Second), xa.TTL(time.Minute))
	var both sync.WaitGroup
	both.Add(2)
	err := together(2, func(i int) error {
		names := [][2]string{{"a", "b"}, {"b", "a"}}[i]
		return c.Do(s.ctx, func(_ context.Context, tx *xa.Tx) error {
			err := transfer(1, names[0])(s.ctx, tx) // it does not use its context
			both.Done()
			both.Wait()
			return errors.Join(err, transfer(1, names[1])(s.ctx, tx))
		})
	})
	s.ErrorIs(err, context.DeadlineExceeded)
	s.resolved(c, a, b)

	// A function that does not return keeps no row locked, and the pool's next users get clean connections.
	s.ErrorIs(c.Do(s.ctx, transfer(2, "a b", func() error {
		for _, one := range []bank{a, b} {
			s.NoError(one.Exec(`INSERT INTO transfers VALUES (2)`))
		}
		return nil
	})), context.DeadlineExceeded)
	s.NoError(together(6, func(i int) error {
		_, err := a.db.ExecContext(s.ctx, fmt.Sprint(`INSERT INTO transfers VALUES (`, 10+i, `)`))
		return err
	}))
	s.Subset(s.transfers(bank{db: a.Open(s.T())}), []int{2, 10, 11, 12, 13, 14, 15})
}

func (s *Suite) TestLoadEachRequestAndReplyOfTheProtocolMayBeLost() {
	for _, own := range []bool{false, true} {
		a, b := s.banks()
		storeDB, storeTap := s.tappedDB()
		dbA, tapA := s.tappedBank(a)
		dbB, tapB := s.tappedBank(b)
		pattern := protocol
		if own {
			a, dbA, pattern = s.bank(s.database), storeDB, regexp.MustCompile(protocol.String()+`|(^|; )COMMIT$`)
		}
		c := s.coordinator(s.storeOn(storeDB), dbA, dbB, xa.TTL(10*time.Second))
		var want []int
		for n := range 10 {
			var seen atomic.Int64
			err := c.Do(s.ctx, transfer(n, "a b", func() error {
				for _, tap := range []*faults.Tap{storeTap, tapA, tapB} {
					tap.Intercept(at(pattern, func(st faults.Statement) error {
						if seen.Add(1) != int64(n/2+1) {
							return st.Run()
						}
						return []func(faults.Statement) error{faults.DropRequest, faults.DropReply}[n%2](st)
					}))
				}
				return nil
			}))
			if s.NotErrorIs(err, dblock.ErrUnknownOutcome); err == nil {
				want = append(want, n)
			}
			s.Equal(want, s.resolved(c, a, b))
		}
		s.Equal([]int{5, 6, 7, 8, 9}, want, "from the stored decision on, it commits")
	}
}

func (s *Suite) TestAPrepareThatLandsAfterTheRollbackIsEnded() {
	a, b := s.banks()
	proxy, err := faults.NewProxy(a.Address())
	s.NoError(err)
	s.T().Cleanup(proxy.Close)
	slow, tap := s.tappedBank(bank{Database: a.Via(proxy.Address())})
	c := s.coordinator(s.a, slow, b.db)
	var quiet sync.Mutex // so that no listing springs the trap
	tap.Intercept(func(st faults.Statement) error {
		quiet.Lock()
		defer quiet.Unlock()
		if prepares.MatchString(st.SQL) {
			proxy.Arm(faults.DeliverLate, 700*time.Millisecond)
		}
		return st.Run()
	})
	s.until("a prepare has been late", func() bool {
		err := c.Do(s.ctx, transfer(int(waiters.Add(1)), "a b"))
		return err != nil && strings.Contains(err.Error(), "preparing")
	})
	s.logged("a branch that was in doubt has been ended")
	s.resolved(c, a, b)
}

func (s *Suite) TestAnAbortOutlastsADecisionThatIsOnItsWay() {
	a, b := s.banks()
	store, tap := s.tapped()
	c, other := s.coordinator(store, a.db, b.db, xa.Timeout(2*time.Second)), s.coordinator(s.b, a.db, b.db)
	tap.Intercept(at(decides, func(faults.Statement) error {
		tap.Intercept(faults.DropRequest)
		return faults.ErrCut
	}))
	s.ErrorIs(c.Do(s.ctx, transfer(1, "a b")), dblock.ErrUnknownOutcome)
	s.Empty(s.resolved(other, a, b))
	s.reap()
	s.Equal(1, s.rows("dblock_xa_decisions"))
	s.advance(2*time.Hour, s.b)
	s.reap()
	s.Zero(s.rows("dblock_xa_decisions"))
}

// inDoubt leaves a transaction decided, with both of its branches prepared, and its store closed.
func (s *Suite) inDoubt(id int, a, b bank, opts ...dblock.Option) {
	store := s.store(opts...)
	dbA, tapA := s.tappedBank(a)
	dbB, tapB := s.tappedBank(b)
	c := s.coordinator(store, dbA, dbB)
	tapA.Intercept(at(commits, faults.DropRequest))
	tapB.Intercept(at(commits, faults.DropRequest))
	s.NoError(c.Do(s.ctx, transfer(id, "a b")))
	doubts, err := c.InDoubt(s.ctx)
	s.NoError(err)
	s.Len(doubts, 2)
	s.Less(doubts[0].Age, time.Minute)
	s.Equal(xa.Doubt{ID: doubts[0].ID, Database: "b", Decision: xa.Commit, Age: doubts[1].Age}, doubts[1])
	s.NoError(store.Close())
}

func (s *Suite) TestRecoveryTouchesOnlyItsOwn() {
	a, b := s.banks()
	elsewhere := dblock.WithTablePrefix("other_")
	s.inDoubt(1, a, b, elsewhere)
	foreign := fmt.Sprint("'foreign ", a.Name(), "'")
	prepare, end := []string{`BEGIN; INSERT INTO transfers VALUES (9); PREPARE TRANSACTION ` + foreign}, `ROLLBACK PREPARED `+foreign
	if a.Engine != testdb.Postgres {
		prepare, end = []string{`XA START ` + foreign, `INSERT INTO transfers VALUES (9)`, `XA END ` + foreign, `XA PREPARE ` + foreign}, `XA ROLLBACK `+foreign
	}
	s.NoError(a.Exec(prepare...))

	c := s.coordinator(s.a, a.db, b.db)
	n, err := c.Recover(s.ctx)
	s.NoError(err)
	s.Zero(n)
	s.Empty(s.resolved(c, a, b))
	s.Equal([]int{1}, s.resolved(s.coordinator(s.store(elsewhere), a.db, b.db), a, b))
	s.until("the foreign one is found as it was", func() bool { return a.Exec(end) == nil })
}

func (s *Suite) TestADecisionOutlastsARecovererWithTheWrongDatabase() {
	a, b := s.bank(testdb.Postgres.New(s.T())), s.bank(testdb.Postgres.New(s.T()))
	s.inDoubt(1, a, b)
	s.advance(time.Hour, s.a)
	wrong := s.coordinator(s.a, a.db, s.bank(testdb.Postgres.New(s.T())).db)
	s.until("one branch is committed", func() bool { return len(s.transfers(a)) == 1 })
	for range 3 {
		_, err := wrong.Recover(s.ctx)
		s.NoError(err)
	}
	s.Equal([]int{1}, s.resolved(s.coordinator(s.b, a.db, b.db), a, b))
	s.until("the decision is reaped", func() bool { return s.rows("dblock_xa_decisions") == 0 })
}

func (s *Suite) TestLoadAServerIsKilledInTheMiddleOfACommit() {
	if !s.onServer() {
		s.T().Skip("this is for servers")
	}
	server, d := s.engine.Private(s.T())
	_, second := s.servers()
	victim, b := s.bank(d), s.bank(second.New(s.T()))
	victim.db.SetMaxIdleConns(0)
	kill := func(after bool) func(faults.Statement) error {
		return func(st faults.Statement) error {
			if after {
				_ = st.Run()
			}
			server.Kill()
			return faults.ErrCut
		}
	}

	// A participant comes back after every retention has passed.
	db, tap := s.tappedBank(victim)
	c := s.coordinator(s.b, db, b.db)
	for n, hook := range []func(faults.Statement) error{at(commits, kill(false)), at(prepares, kill(true))} {
		tap.Intercept(hook)
		s.Equal(n == 0, c.Do(s.ctx, transfer(n, "a b")) == nil)
		tap.Intercept(nil)
		for range 2 {
			s.advance(1000*time.Hour, s.b)
			s.reap()
			_, err := c.Recover(s.ctx)
			s.ErrorContains(err, "a: ")
		}
		s.NoError(server.Restart())
		s.Equal([]int{0}, s.resolved(c, victim, b))
	}
	s.NoError(s.b.Close())

	// The store's database dies as it decides.
	a, b := s.banks()
	s.database = d
	store, tap := s.tapped()
	c = s.coordinator(store, a.db, b.db, xa.Timeout(2*time.Second))
	for n := range 2 {
		tap.Intercept(at(decides, kill(n == 1)))
		s.until("it has come as far as the decision", func() bool { return errors.Is(c.Do(s.ctx, transfer(n, "a b")), dblock.ErrUnknownOutcome) })
		tap.Intercept(nil)
		s.NoError(server.Restart())
		s.Len(s.resolved(c, a, b), n)
	}
}

func (s *Suite) TestLoadDatabasesThatCannotTakePartAreRefusedWithTheCure() {
	refused := func(db *sql.DB, cure string) {
		_, err := xa.Open(s.ctx, s.a, map[string]*sql.DB{"ledger": db})
		s.ErrorIs(err, dblock.ErrInvalid)
		s.ErrorContains(err, cure)
		s.ErrorContains(err, `"ledger"`)
	}
	refused(nil, "nil")
	switch s.engine {
	case testdb.SQLite:
		refused(s.engine.New(s.T()).Open(s.T()), "the store's own")
	case testdb.Postgres:
		_, d := s.engine.Private(s.T(), "-c", "max_prepared_transactions=0")
		pool := d.Open(s.T())
		refused(pool, "max_prepared_transactions")
		_, err := xa.Open(s.ctx, s.storeOn(pool), map[string]*sql.DB{"own": pool})
		s.NoError(err, "the store's own needs none")
	case testdb.MySQL:
		_, limited := s.database.WithoutDDL(s.T())
		refused(limited.Open(s.T()), "XA_RECOVER_ADMIN")
	case testdb.MariaDB:
		cluster := testdb.Galera(s.T())
		refused(cluster.App(cluster.Writer()).Open(s.T()), "Galera")
	}
	for _, o := range []xa.Option{nil, xa.Timeout(0), xa.TTL(0)} {
		_, err := xa.Open(s.ctx, s.a, map[string]*sql.DB{"own": s.db}, o)
		s.ErrorIs(err, dblock.ErrInvalid)
	}
}

func (s *Suite) TestNothingFollowsAnErrorThatEndsSQLitesBranch() {
	s.only(dialect.SQLite)
	_, b := s.banks()
	a := s.bank(s.database)
	c := s.coordinator(s.storeOn(a.db), a.db, b.db)
	s.Error(c.Do(s.ctx, func(ctx context.Context, tx *xa.Tx) error {
		s.NoError(transfer(1, "a b")(ctx, tx))
		own, _ := tx.On(ctx, "a")
		_, err := own.ExecContext(ctx, `INSERT OR ROLLBACK INTO transfers VALUES (1)`)
		s.Error(err)
		s.ErrorContains(transfer(2, "a")(ctx, tx), "an earlier error")
		s.Error(own.QueryRowContext(s.ctx, `INSERT INTO transfers VALUES (3) RETURNING id`).Scan(new(int)))
		return nil
	}))
	s.Empty(s.resolved(c, a, b))
}

func (s *Suite) TestRecoveryGetsAConnectionWhileBranchesWaitForItsRows() {
	a, b := s.banks()
	a.db.SetMaxOpenConns(4)
	c := s.coordinator(s.a, a.db, b.db, xa.TTL(time.Minute))
	dying := s.store()
	db, tap := s.tappedBank(a)
	tap.Intercept(at(commits, faults.DropRequest))
	other := s.coordinator(dying, db, b.db, xa.TTL(time.Minute))
	s.NoError(other.Do(s.ctx, transfer(1, "a b")))
	waiting := background(func() error { return together(8, func(int) error { return c.Do(s.ctx, transfer(1, "a")) }) })
	s.until("they wait", func() bool { return a.db.Stats().InUse >= 3 })
	s.NoError(dying.Close())
	s.Regexp(`(?i)duplicate`, await(s, waiting).Error())
	s.Equal([]int{1}, s.resolved(c, a, b))
}

func (s *Suite) TestACopyOfTheStoreLeavesAnotherDatabasesBranchesAlone() {
	s.only(dialect.MySQL)
	a, b := s.bank(s.engine.New(s.T())), s.bank(s.engine.New(s.T()))
	s.inDoubt(1, a, b)
	copied := s.store(dblock.WithTablePrefix("copy_"))
	s.NoError(migrations.XA.Apply(s.ctx, s.db, dialect.MySQL, "copy_"))
	s.exec(`INSERT INTO copy_xa_store SELECT * FROM dblock_xa_store`)
	n, err := s.coordinator(copied, s.engine.New(s.T()).Open(s.T()), s.engine.New(s.T()).Open(s.T())).Recover(s.ctx)
	s.NoError(err)
	s.Zero(n)
	s.Equal([]int{1}, s.resolved(s.coordinator(s.a, a.db, b.db), a, b))
}
