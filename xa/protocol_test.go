package xa_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
	"github.com/dblock/dblock/xa"
)

// A participant is a bank with one pool, which the test shares with its coordinators.
type participant struct {
	bank
	db *sql.DB
}

func participantOn(env *harness.Env, database testdb.Database) participant {
	return participant{bankOn(env, database), database.Open(env.T)}
}

// participantEngines returns the engines for two participants. Over all engines, each server meets each in either place.
func participantEngines(env *harness.Env) (testdb.Engine, testdb.Engine) {
	all := slices.DeleteFunc(testdb.Engines(), func(e testdb.Engine) bool { return e == testdb.SQLite || !e.Available() })
	if len(all) == 0 {
		env.T.Skip("participants are servers")
	}
	i := max(slices.Index(all, env.Engine), 0)
	return all[i], all[(i+1)%len(all)]
}

func twoParticipants(env *harness.Env) (a, b participant) {
	first, second := participantEngines(env)
	return participantOn(env, first.New(env.T)), participantOn(env, second.New(env.T))
}

// openOnTwo opens a coordinator on the databases "a" and "b", with a short TTL unless opts give another.
func openOnTwo(env *harness.Env, store *dblock.Store, a, b *sql.DB, opts ...xa.Option) *xa.Coordinator {
	env.T.Helper()
	return open(env, store, pools{"a": a, "b": b}, append([]xa.Option{xa.TTL(2 * time.Second)}, opts...)...)
}

// transferThen is transfer, followed by a call of then inside the transaction.
func transferThen(id int, names []string, then func() error) func(context.Context, *xa.Tx) error {
	return func(ctx context.Context, tx *xa.Tx) error {
		if err := write(ctx, tx, insert(id), names...); err != nil {
			return err
		}
		return then()
	}
}

// transfersIn returns the committed transfers, as read through pool.
func transfersIn(env *harness.Env, pool *sql.DB) (ids []int) {
	rows, err := pool.QueryContext(env.Ctx, `SELECT id FROM transfers ORDER BY id`)
	env.NoError(err)
	defer rows.Close()
	for rows.Next() {
		var id int
		env.NoError(rows.Scan(&id))
		ids = append(ids, id)
	}
	env.NoError(rows.Err())
	return ids
}

// awaitResolved waits until nothing is prepared, and returns the transfers, which both banks must have.
func awaitResolved(env *harness.Env, coordinator *xa.Coordinator, bankA, bankB participant) []int {
	env.T.Helper()
	env.Until("nothing is in doubt", func() bool {
		doubts, err := coordinator.InDoubt(env.Ctx)
		return err == nil && len(doubts) == 0
	})
	env.Until("the banks agree", func() bool { return slices.Equal(transfersIn(env, bankA.db), transfersIn(env, bankB.db)) })
	return transfersIn(env, bankA.db)
}

var (
	decides  = regexp.MustCompile(`INSERT.*xa_decisions.*c\.id`)
	protocol = regexp.MustCompile(prepares.String() + "|" + decides.String() + "|" + commits.String())
)

// atStep is at for the steps of the protocol, which it sees only once each.
func atStep(pattern *regexp.Regexp, hook func(faults.Statement) error) func(faults.Statement) error {
	return func(statement faults.Statement) error {
		// SQLite's store has a transaction around each write, so there it is the commit that decides.
		inner := strings.HasPrefix(statement.SQL, "INSERT") && !statement.Commits
		if pattern.MatchString(statement.SQL) && !inner {
			return hook(statement)
		}
		return statement.Run()
	}
}

// The participants are on two engines, then on one, and then one of them is the store's own database.
func TestEveryBranchCommitsOrNoneDoes(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		first, second := participantEngines(env)
		for n, pair := range [][2]participant{
			{participantOn(env, first.New(env.T)), participantOn(env, second.New(env.T))},
			{participantOn(env, first.New(env.T)), participantOn(env, first.New(env.T))},
			{participantOn(env, env.Database), participantOn(env, second.New(env.T))}, // the store's own
		} {
			bankA := pair[0]
			bankB := pair[1]
			bankA.db.SetMaxOpenConns(1)
			pool := env.DB
			if n == 2 {
				pool = bankA.db
			}
			coordinator := openOnTwo(env, env.StoreOn(pool), bankA.db, bankB.db, xa.TTL(time.Minute))
			env.NoError(coordinator.Do(env.Ctx, transfer(1, "a", "b")))
			env.ErrorIs(coordinator.Do(env.Ctx, transferThen(2, []string{"a", "b"}, func() error { return errBoom })), errBoom)

			env.Panics(func() {
				_ = coordinator.Do(env.Ctx, transferThen(3, []string{"b", "a"}, func() error { panic("ouch") }))
			})
			env.ErrorIs(coordinator.Do(env.Ctx, transfer(4, "a", "nowhere")), dblock.ErrInvalid)
			env.NoError(errors.Join(coordinator.Do(env.Ctx, transfer(5, "a")), coordinator.Do(env.Ctx, transfer(5, "b")),
				coordinator.Do(env.Ctx, transfer(6))))

			var kept *xa.Branch
			var stmt *sql.Stmt
			env.NoError(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) (err error) {
				env.NoError(transfer(7, "b")(ctx, tx))
				kept, err = tx.On(ctx, "a")
				env.NoError(err)
				stmt, err = kept.PrepareContext(ctx, bankA.Engine.Rebind(`INSERT INTO transfers VALUES (?)`))
				env.NoError(err)
				_, err = stmt.ExecContext(ctx, 7)
				var count int
				env.NoError(errors.Join(err, kept.QueryRowContext(ctx, `SELECT COUNT(*) FROM transfers`).Scan(&count)))
				env.Equal(3, count)
				return nil
			}))

			_, err := kept.ExecContext(env.Ctx, `INSERT INTO transfers VALUES (8)`)
			env.ErrorIs(err, sql.ErrTxDone)
			_, err = stmt.ExecContext(env.Ctx, 8)
			env.Error(err)
			env.NoError(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error { // neither writes
				_, err := tx.On(ctx, "a")
				_, other := tx.On(ctx, "b")
				return errors.Join(err, other)
			}))
			env.Equal([]int{1, 5, 7}, awaitResolved(env, coordinator, bankA, bankB))
			env.Until("the decisions are reaped", func() bool { return env.CountRows("dblock_xa_decisions") == 0 })
		}
	})
}

func TestAnErrorThatFnIgnoresDoesNotHalfCommit(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA := participantOn(env, testdb.Postgres.New(env.T))
		bankB := participantOn(env, env.Database)
		coordinator := openOnTwo(env, env.StoreOn(bankB.db), bankA.db, bankB.db)
		for _, names := range [][]string{{"b", "a", "a"}, {"a", "a"}} {
			err := coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
				env.Error(transfer(1, names...)(ctx, tx))
				return nil
			})
			env.ErrorContains(err, "25P02")
			env.NotErrorIs(err, dblock.ErrUnknownOutcome)
		}
		env.Empty(awaitResolved(env, coordinator, bankA, bankB))
	})
}

// Two transactions lock the same row in two databases, in opposite orders. Neither database can see that deadlock.
func TestTheTimeoutEndsADeadlockBetweenTwoDatabases(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA, bankB := twoParticipants(env)
		bankA.db.SetMaxOpenConns(3)
		coordinator := openOnTwo(env, env.A, bankA.db, bankB.db, xa.Timeout(time.Second), xa.TTL(time.Minute))
		var both sync.WaitGroup
		both.Add(2)
		err := harness.Concurrently(2, func(i int) error {
			names := [][2]string{{"a", "b"}, {"b", "a"}}[i]
			return coordinator.Do(env.Ctx, func(_ context.Context, tx *xa.Tx) error {
				err := transfer(1, names[0])(env.Ctx, tx) // it does not use its context
				both.Done()
				both.Wait()
				return errors.Join(err, transfer(1, names[1])(env.Ctx, tx))
			})
		})
		env.ErrorIs(err, context.DeadlineExceeded)
		awaitResolved(env, coordinator, bankA, bankB)

		// A function that does not return keeps no row locked, and the pool's next users get clean connections.
		env.ErrorIs(coordinator.Do(env.Ctx, transferThen(2, []string{"a", "b"}, func() error {
			for _, one := range []participant{bankA, bankB} {
				env.NoError(one.Exec(`INSERT INTO transfers VALUES (2)`))
			}
			return nil
		})), context.DeadlineExceeded)
		env.NoError(harness.Concurrently(6, func(i int) error {
			_, err := bankA.db.ExecContext(env.Ctx, fmt.Sprint(`INSERT INTO transfers VALUES (`, 10+i, `)`))
			return err
		}))
		env.Subset(transfersIn(env, bankA.pool()), []int{2, 10, 11, 12, 13, 14, 15})
	})
}

// The protocol has five statements: two prepares, the decision and two commits. Transfer n loses the request or the reply of
// statement n/2.
func TestLoadEachRequestAndReplyOfTheProtocolMayBeLost(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		for _, own := range []bool{false, true} {
			bankA, bankB := twoParticipants(env)
			storeDB, storeTap := env.TappedPool()
			dbA, tapA := bankA.tapped()
			dbB, tapB := bankB.tapped()
			pattern := protocol
			if own {
				bankA = participantOn(env, env.Database)
				dbA = storeDB
				pattern = regexp.MustCompile(protocol.String() + `|(^|; )COMMIT$`)
			}

			coordinator := openOnTwo(env, env.StoreOn(storeDB), dbA, dbB, xa.TTL(10*time.Second))
			var want []int
			for n := range 10 {
				var seen atomic.Int64
				err := coordinator.Do(env.Ctx, transferThen(n, []string{"a", "b"}, func() error {
					for _, tap := range []*faults.Tap{storeTap, tapA, tapB} {
						tap.Intercept(atStep(pattern, func(statement faults.Statement) error {
							if seen.Add(1) != int64(n/2+1) {
								return statement.Run()
							}
							if n%2 == 0 {
								return faults.DropRequest(statement)
							}
							return faults.DropReply(statement)
						}))
					}
					return nil
				}))
				env.NotErrorIs(err, dblock.ErrUnknownOutcome)

				if err == nil {
					want = append(want, n)
				}
				env.Equal(want, awaitResolved(env, coordinator, bankA, bankB))
			}
			env.Equal([]int{5, 6, 7, 8, 9}, want, "from the stored decision on, it commits")
		}
	})
}

// A proxy breaks the connection but delivers the prepare later, so the branch appears after its coordinator has given up.
func TestAPrepareThatLandsAfterTheRollbackIsEnded(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA, bankB := twoParticipants(env)
		proxy, err := faults.NewProxy(bankA.Address())
		env.NoError(err)
		env.T.Cleanup(proxy.Close)
		slow, tap := tapped(env, bankA.Via(proxy.Address()))
		coordinator := openOnTwo(env, env.A, slow, bankB.db)
		var quiet sync.Mutex // so that no listing springs the trap
		tap.Intercept(func(statement faults.Statement) error {
			quiet.Lock()
			defer quiet.Unlock()
			if prepares.MatchString(statement.SQL) {
				proxy.Arm(faults.DeliverLate, 700*time.Millisecond)
			}
			return statement.Run()
		})

		id := 0
		env.Until("a prepare has been late", func() bool {
			id++
			err := coordinator.Do(env.Ctx, transfer(id, "a", "b"))
			return err != nil && strings.Contains(err.Error(), "preparing")
		})
		env.Logged("a branch that was in doubt has been ended")
		awaitResolved(env, coordinator, bankA, bankB)
	})
}

// The coordinator cannot tell whether its decision was stored. The recoverer's abort must stay recorded while that write could
// still land.
func TestAnAbortOutlastsADecisionThatIsOnItsWay(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA, bankB := twoParticipants(env)
		store, tap := env.TappedStore()
		coordinator := openOnTwo(env, store, bankA.db, bankB.db, xa.Timeout(2*time.Second))
		other := openOnTwo(env, env.B, bankA.db, bankB.db)
		tap.Intercept(atStep(decides, func(faults.Statement) error {
			tap.Intercept(faults.DropRequest)
			return faults.ErrCut
		}))
		env.ErrorIs(coordinator.Do(env.Ctx, transfer(1, "a", "b")), dblock.ErrUnknownOutcome)
		env.Empty(awaitResolved(env, other, bankA, bankB))

		env.Reap()
		env.Equal(1, env.CountRows("dblock_xa_decisions"))
		harness.AdvanceStores(2*time.Hour, env.B)
		env.Reap()
		env.Zero(env.CountRows("dblock_xa_decisions"))
	})
}

// leaveInDoubt leaves a transaction decided, with both of its branches prepared, and its store closed.
func leaveInDoubt(env *harness.Env, id int, bankA, bankB participant, opts ...dblock.Option) {
	store := env.Store(opts...)
	dbA, tapA := bankA.tapped()
	dbB, tapB := bankB.tapped()
	coordinator := openOnTwo(env, store, dbA, dbB)
	tapA.Intercept(atStep(commits, faults.DropRequest))
	tapB.Intercept(atStep(commits, faults.DropRequest))
	env.NoError(coordinator.Do(env.Ctx, transfer(id, "a", "b")))
	doubts, err := coordinator.InDoubt(env.Ctx)
	env.NoError(err)
	env.Len(doubts, 2)
	env.Less(doubts[0].Age, time.Minute)
	env.Equal(xa.Doubt{ID: doubts[0].ID, Database: "b", Decision: xa.Commit, Age: doubts[1].Age}, doubts[1])
	env.NoError(store.Close())
}

// The participants have prepared branches of another store, and one that is not dblock's at all.
func TestRecoveryTouchesOnlyItsOwn(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA, bankB := twoParticipants(env)
		elsewhere := dblock.WithTablePrefix("other_")
		leaveInDoubt(env, 1, bankA, bankB, elsewhere)
		foreign := fmt.Sprint("'foreign ", bankA.Name(), "'")
		prepare := []string{`BEGIN; INSERT INTO transfers VALUES (9); PREPARE TRANSACTION ` + foreign}
		end := `ROLLBACK PREPARED ` + foreign
		if bankA.Engine != testdb.Postgres {
			prepare = []string{
				`XA START ` + foreign,
				`INSERT INTO transfers VALUES (9)`,
				`XA END ` + foreign,
				`XA PREPARE ` + foreign,
			}
			end = `XA ROLLBACK ` + foreign
		}
		env.NoError(bankA.Exec(prepare...))

		coordinator := openOnTwo(env, env.A, bankA.db, bankB.db)
		n, err := coordinator.Recover(env.Ctx)
		env.NoError(err)
		env.Zero(n)
		env.Empty(awaitResolved(env, coordinator, bankA, bankB))
		env.Equal([]int{1}, awaitResolved(env, openOnTwo(env, env.Store(elsewhere), bankA.db, bankB.db), bankA, bankB))
		env.Until("the foreign one is found as it was", func() bool { return bankA.Exec(end) == nil })
	})
}

// A recoverer has the name "b" pointing at the wrong database. Finding no branch there must not make it delete the decision.
func TestADecisionOutlastsARecovererWithTheWrongDatabase(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA := participantOn(env, testdb.Postgres.New(env.T))
		bankB := participantOn(env, testdb.Postgres.New(env.T))
		leaveInDoubt(env, 1, bankA, bankB)
		harness.AdvanceStores(time.Hour, env.A)
		wrong := openOnTwo(env, env.A, bankA.db, participantOn(env, testdb.Postgres.New(env.T)).db)
		env.Until("one branch is committed", func() bool { return len(transfersIn(env, bankA.db)) == 1 })
		for range 3 {
			_, err := wrong.Recover(env.Ctx)
			env.NoError(err)
		}
		env.Equal([]int{1}, awaitResolved(env, openOnTwo(env, env.B, bankA.db, bankB.db), bankA, bankB))
		env.Until("the decision is reaped", func() bool { return env.CountRows("dblock_xa_decisions") == 0 })
	})
}

func TestLoadAServerIsKilledInTheMiddleOfACommit(t *testing.T) {
	harness.LoadOn(t, func(env *harness.Env) {
		env.OpenStores()
		server, database := env.Engine.Private(env.T)
		_, second := participantEngines(env)
		victim := participantOn(env, database)
		bankB := participantOn(env, second.New(env.T))
		victim.db.SetMaxIdleConns(0)
		killBefore := func(faults.Statement) error {
			server.Kill()
			return faults.ErrCut
		}
		killAfter := func(statement faults.Statement) error {
			_ = statement.Run()
			return killBefore(statement)
		}

		// A participant comes back after every retention has passed.
		db, tap := victim.tapped()
		coordinator := openOnTwo(env, env.B, db, bankB.db)
		for n, hook := range []func(faults.Statement) error{atStep(commits, killBefore), atStep(prepares, killAfter)} {
			tap.Intercept(hook)
			env.Equal(n == 0, coordinator.Do(env.Ctx, transfer(n, "a", "b")) == nil)
			tap.Intercept(nil)
			for range 2 {
				harness.AdvanceStores(1000*time.Hour, env.B)
				env.Reap()
				_, err := coordinator.Recover(env.Ctx)
				env.ErrorContains(err, "a: ")
			}
			env.NoError(server.Restart())
			env.Equal([]int{0}, awaitResolved(env, coordinator, victim, bankB))
		}
		env.NoError(env.B.Close())

		// The store's database dies as it decides.
		bankA, bankB := twoParticipants(env)
		env.Database = database
		store, tap := env.TappedStore()
		coordinator = openOnTwo(env, store, bankA.db, bankB.db, xa.Timeout(2*time.Second))
		for n, kill := range []func(faults.Statement) error{killBefore, killAfter} {
			tap.Intercept(atStep(decides, kill))
			env.Until("it has come as far as the decision", func() bool {
				return errors.Is(coordinator.Do(env.Ctx, transfer(n, "a", "b")), dblock.ErrUnknownOutcome)
			})
			tap.Intercept(nil)
			env.NoError(server.Restart())
			env.Len(awaitResolved(env, coordinator, bankA, bankB), n)
		}
	}, testdb.Postgres, testdb.MySQL, testdb.MariaDB)
}

func TestLoadDatabasesThatCannotTakePartAreRefusedWithTheCure(t *testing.T) {
	harness.Load(t, func(env *harness.Env) {
		env.OpenStores()
		refused := func(db *sql.DB, cure string) {
			_, err := xa.Open(env.Ctx, env.A, map[string]*sql.DB{"ledger": db})
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, cure)
			env.ErrorContains(err, `"ledger"`)
		}

		refused(nil, "nil")
		switch env.Engine {
		case testdb.SQLite:
			refused(env.Engine.New(env.T).Open(env.T), "the store's own")
		case testdb.Postgres:
			_, database := env.Engine.Private(env.T, "-c", "max_prepared_transactions=0")
			pool := database.Open(env.T)
			refused(pool, "max_prepared_transactions")
			_, err := xa.Open(env.Ctx, env.StoreOn(pool), map[string]*sql.DB{"own": pool})
			env.NoError(err, "the store's own needs none")

		case testdb.MySQL:
			_, limited := env.Database.WithoutDDL(env.T)
			refused(limited.Open(env.T), "XA_RECOVER_ADMIN")
		case testdb.MariaDB:
			cluster := testdb.Galera(env.T)
			refused(cluster.App(cluster.Writer()).Open(env.T), "Galera")
		}
		for _, option := range []xa.Option{nil, xa.Timeout(0), xa.TTL(0)} {
			_, err := xa.Open(env.Ctx, env.A, map[string]*sql.DB{"own": env.DB}, option)
			env.ErrorIs(err, dblock.ErrInvalid)
		}
	})
}

func TestNothingFollowsAnErrorThatEndsSQLitesBranch(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		_, bankB := twoParticipants(env)
		bankA := participantOn(env, env.Database)
		coordinator := openOnTwo(env, env.StoreOn(bankA.db), bankA.db, bankB.db)
		env.Error(coordinator.Do(env.Ctx, func(ctx context.Context, tx *xa.Tx) error {
			env.NoError(transfer(1, "a", "b")(ctx, tx))
			own, _ := tx.On(ctx, "a")
			_, err := own.ExecContext(ctx, `INSERT OR ROLLBACK INTO transfers VALUES (1)`)
			env.Error(err)
			env.ErrorContains(transfer(2, "a")(ctx, tx), "an earlier error")
			env.Error(own.QueryRowContext(env.Ctx, `INSERT INTO transfers VALUES (3) RETURNING id`).Scan(new(int)))
			return nil
		}))
		env.Empty(awaitResolved(env, coordinator, bankA, bankB))
	}, testdb.SQLite)
}

func TestRecoveryGetsAConnectionWhileBranchesWaitForItsRows(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA, bankB := twoParticipants(env)
		bankA.db.SetMaxOpenConns(4)
		coordinator := openOnTwo(env, env.A, bankA.db, bankB.db, xa.TTL(time.Minute))
		dying := env.Store()
		db, tap := bankA.tapped()
		tap.Intercept(atStep(commits, faults.DropRequest))
		other := openOnTwo(env, dying, db, bankB.db, xa.TTL(time.Minute))
		env.NoError(other.Do(env.Ctx, transfer(1, "a", "b")))
		waiting := env.Go(func() error {
			return harness.Concurrently(8, func(int) error { return coordinator.Do(env.Ctx, transfer(1, "a")) })
		})
		env.Until("they wait", func() bool { return bankA.db.Stats().InUse >= 3 })
		env.NoError(dying.Close())
		env.Regexp(`(?i)duplicate`, harness.Await(env, waiting).Error())
		env.Equal([]int{1}, awaitResolved(env, coordinator, bankA, bankB))
	})
}

func TestACopyOfTheStoreLeavesAnotherDatabasesBranchesAlone(t *testing.T) {
	t.Parallel()
	harness.On(t, func(env *harness.Env) {
		env.OpenStores()
		bankA := participantOn(env, env.Engine.New(env.T))
		bankB := participantOn(env, env.Engine.New(env.T))
		leaveInDoubt(env, 1, bankA, bankB)
		copied := env.Store(dblock.WithTablePrefix("copy_"))
		env.NoError(migrations.XA.Apply(env.Ctx, env.DB, dialect.MySQL, "copy_"))
		env.Exec(`INSERT INTO copy_xa_store SELECT * FROM dblock_xa_store`)
		n, err := openOnTwo(env, copied, env.Engine.New(env.T).Open(env.T), env.Engine.New(env.T).Open(env.T)).Recover(env.Ctx)
		env.NoError(err)
		env.Zero(n)
		env.Equal([]int{1}, awaitResolved(env, openOnTwo(env, env.A, bankA.db, bankB.db), bankA, bankB))
	}, testdb.MySQL, testdb.MariaDB)
}

func TestStoredDecisionsAreCarriedOut(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		bankA := participantOn(env, testdb.Postgres.New(env.T))
		env.Use(env.Fixture("..", "xa1"))
		for n, letter := range []string{"C", "A", "U"} { // committed, aborted and undecided
			env.NoError(bankA.Exec(fmt.Sprintf(`BEGIN; INSERT INTO transfers VALUES (%d); PREPARE TRANSACTION 'dblock-ABCDEFGHIJKL-7-mtpd0y9s-%s.%.8x'`,
				n, strings.Repeat(letter, 13), sha256.Sum256([]byte(bankA.Name())))))
		}
		env.Equal([]int{0}, awaitResolved(env, openOnTwo(env, env.A, bankA.db, bankA.db), bankA, bankA))
	})
}
