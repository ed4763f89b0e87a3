package xa

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/sqldb"
)

// A protocol is one engine's statements. In each, {xid} stands for the branch.
type protocol struct {
	// begin starts a branch. verify, if set, fails if that has ended or failed since.
	begin  []string
	verify string
	// prepare or onePhase or abandon ends one that is active. The first two must fail if it cannot commit.
	prepare, onePhase, abandon []string
	// commit or rollBack ends one that is prepared.
	commit, rollBack string
	// xid is a format for an id and a tag.
	xid string
	// identify reads the fields of a server.
	identify string
	// lockWaits counts the sessions that wait for a lock.
	lockWaits string
}

var (
	// In a transaction that has failed, PREPARE TRANSACTION and COMMIT roll back and report no error. SAVEPOINT does report one.
	postgres = protocol{
		begin: []string{`BEGIN`}, prepare: []string{`SAVEPOINT dblock; PREPARE TRANSACTION {xid}`}, onePhase: []string{`SAVEPOINT dblock; COMMIT`},
		abandon: []string{`ROLLBACK`}, commit: `COMMIT PREPARED {xid}`, rollBack: `ROLLBACK PREPARED {xid}`, xid: `'%s.%s'`,
		verify: `SAVEPOINT dblock`,
		identify: `SELECT concat_ws(' ', system_identifier, current_database(), (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint),
			pg_is_in_recovery(), current_setting('synchronous_standby_names') <> '' FROM pg_control_system()`,
		lockWaits: `SELECT COUNT(*) FROM pg_locks WHERE NOT granted`,
	}
	// Inside XA START, a transaction that a deadlock has rolled back refuses further statements, rather than committing each.
	mysql = protocol{
		begin: []string{`XA START {xid}`}, prepare: []string{`XA END {xid}`, `XA PREPARE {xid}`}, onePhase: []string{`XA END {xid}`, `XA COMMIT {xid} ONE PHASE`},
		abandon: []string{`XA END {xid}`, `XA ROLLBACK {xid}`}, commit: `XA COMMIT {xid}`, rollBack: `XA ROLLBACK {xid}`, xid: `'%s', '%s'`,
		// The upper bits of UUID_SHORT are the server's id and the time at which it started.
		identify:  `SELECT CONCAT_WS(' ', @@hostname, @@port, @@datadir, UUID_SHORT() >> 24), false, true LIMIT 1`,
		lockWaits: `SELECT COUNT(*) FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' LIMIT 1`,
	}
	sqlite = protocol{begin: []string{`BEGIN IMMEDIATE`, `SAVEPOINT dblock`}, verify: `RELEASE dblock`, onePhase: []string{`COMMIT`}, abandon: []string{`ROLLBACK`}}
)

// A server is what a connection has found at a participant's address.
type server struct {
	// identity tells the server's process from any other: a copy of its files, a replica, or the same server after a restart.
	identity string
	standby  bool
	// mayUndoCommit is set if a branch that the server has stopped listing can come back. See retention.go.
	mayUndoCommit bool
}

func (p *participant) serverOn(ctx context.Context, conn *sql.Conn) (s server, err error) {
	err = conn.QueryRowContext(ctx, p.identify).Scan(&s.identity, &s.standby, &s.mayUndoCommit)
	return s, p.engine.Classify(err)
}

// A participant is one of a coordinator's databases.
type participant struct {
	protocol
	name, tag string
	pool      *sql.DB
	db        *sqldb.DB
	engine    sqldb.Engine
	// own is set for the store's database. listable is set unless it is that, and could not have a prepared branch.
	own, listable bool
	// alwaysPrepares is set if a crash of the server can undo a commit in one phase.
	alwaysPrepares bool
	// lastSeen is the identity that it gave at the last listing.
	lastSeen atomic.Pointer[string]
}

// carriesDecision reports whether the participant's branch is not prepared, but stores the decision and commits in one phase.
func (p *participant) carriesDecision() bool { return p.own && !p.alwaysPrepares }

// tagFor returns the tag that the participant's branches have when it is given a name.
func (p *participant) tagFor(name string) string {
	if p.engine == sqldb.MySQL {
		return digest(name + "\x00" + p.db.Prefix.Schema())
	}
	return digest(name)
}

var errCannotList = errs.Invalid("the user cannot list prepared transactions: GRANT XA_RECOVER_ADMIN ON *.* to it")

// openParticipant returns a participant whose db the caller must close.
func openParticipant(ctx context.Context, host optin.Host, name string, pool *sql.DB) (_ *participant, err error) {
	if err := check.Name("database's name", name); err != nil {
		return nil, err
	}
	if pool == nil {
		return nil, errs.Invalid("the *sql.DB is nil")
	}
	engine, err := sqldb.Detect(ctx, pool)
	if err != nil {
		return nil, err
	}
	prefix, _ := sqldb.ParsePrefix(sqldb.DefaultPrefix) // it is valid, and no table is touched
	db, err := sqldb.Open(ctx, pool, engine, prefix)
	defer func() {
		if err != nil {
			db.Close()
		}
	}()
	if err != nil {
		return nil, err
	}
	db.KeepLike(host.DB())
	p := &participant{name: name, pool: pool, db: db, engine: engine, own: pool == host.DB().Pool() || db.SameFile(host.DB())}
	p.tag = p.tagFor(name)
	for _, w := range db.Warnings {
		if w.Unsafe && !p.own {
			host.Warn("dblock: a database may lose commits, and then a transaction can be half done", "name", name, "finding", w.Finding, "cure", w.Cure)
		}
	}
	var obstacle error
	switch engine {
	case sqldb.Postgres:
		p.protocol = postgres
		obstacle = p.refuseIf(ctx, `SELECT 1 WHERE current_setting('max_prepared_transactions') = '0'`,
			"max_prepared_transactions is 0: set it to at least max_connections, and restart the server")
	case sqldb.MySQL:
		p.protocol = mysql
		if err := p.refuseIf(ctx, `SHOW VARIABLES WHERE Variable_name = 'wsrep_on' AND Value = 'ON'`, "Galera has no XA transactions: use a saga, or a server that is not in such a cluster"); err != nil {
			return nil, err
		}
		if strings.HasPrefix(db.Product, "MariaDB") {
			if err := pool.QueryRowContext(ctx, `SELECT @@log_bin LIMIT 1`).Scan(&p.alwaysPrepares); err != nil {
				return nil, err
			}
		}
	default:
		p.protocol, obstacle = sqlite, errs.Invalid("SQLite cannot prepare a transaction: it can take part only as the store's own database")
	}
	if obstacle == nil {
		_, obstacle = p.list(ctx)
	}
	if obstacle != nil && (strings.Contains(obstacle.Error(), "XA_RECOVER_ADMIN") || strings.Contains(obstacle.Error(), "XAER_RMERR")) {
		obstacle = errCannotList
	}
	if p.listable = obstacle == nil; p.own && errors.Is(obstacle, errs.ErrInvalid) {
		return p, nil
	}
	return p, obstacle
}

// refuseIfUnsafe gives ErrInvalid if no commit that the participant could be sent is sure to outlast a crash.
func (p *participant) refuseIfUnsafe() error {
	if p.own && p.alwaysPrepares && p.db.HasOneWriter() {
		return errs.Invalid("MariaDB with a binary log must prepare the store's own branch, and the decision then needs a second "+
			"connection: allow the pool two or more (the database %.60q)", p.name)
	}
	var major, minor, patch int
	if _, err := fmt.Sscanf(p.db.Product, "MySQL %d.%d.%d", &major, &minor, &patch); err != nil {
		return nil //nolint:nilerr // it is another product
	}
	if slices.Compare([]int{major, minor, patch}, []int{8, 0, 30}) >= 0 {
		return nil
	}
	return errs.Invalid("%s can lose an XA commit in a crash: upgrade it to 8.0.30 or later, or use a saga (the database %.60q)", p.db.Product, p.name)
}

// refuseIf gives ErrInvalid if a query has any row.
func (p *participant) refuseIf(ctx context.Context, query, why string) error {
	rows, err := p.pool.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	if rows.Next() {
		return errs.Invalid("%s", why)
	}
	return rows.Err()
}

// exec sends statements about a branch, until one fails. The error has a kind.
func (p *participant) exec(ctx context.Context, on sqldb.Execer, x xid, statements ...string) error {
	for _, statement := range statements {
		if p.xid != "" {
			statement = strings.ReplaceAll(statement, "{xid}", fmt.Sprintf(p.xid, x.id, x.tag))
		}
		send := func() error {
			_, err := on.ExecContext(ctx, statement)
			if err == nil && p.engine == sqldb.Postgres {
				err = ctx.Err() // a commit that was cancelled reports success, although no standby may have it
			}
			return p.engine.Classify(err)
		}
		var err error
		if p.engine == sqldb.SQLite && statement == `COMMIT` { // a reader can refuse it, which leaves the transaction open
			err = sqldb.WhileLocked(ctx, send)
			if err == nil {
				err = p.db.MakeCommitDurable()
			}
		} else {
			err = send()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// list returns the server, and those of its prepared transactions that are branches.
func (p *participant) list(ctx context.Context) (a answer, err error) {
	err = p.db.WithConn(sqldb.Brief(ctx), func(conn *sql.Conn) (err error) {
		a.server, err = p.serverOn(ctx, conn)
		if err != nil {
			return err
		}
		p.lastSeen.Store(new(a.server.identity))
		a.branches, err = p.branchesOn(ctx, conn)
		return p.engine.Classify(err)
	})
	return a, err
}

func (p *participant) branchesOn(ctx context.Context, conn *sql.Conn) (branches []xid, _ error) {
	// Postgres can end a transaction only from its own database. MySQL lists the whole server's, and can end any.
	query := `SELECT 0, 0, 0, gid FROM pg_prepared_xacts WHERE database = current_database()`
	if p.engine == sqldb.MySQL {
		query = `XA RECOVER`
	}
	rows, err := conn.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var first, second int
		var name string
		if err := rows.Scan(new(int64), &first, &second, &name); err != nil {
			return nil, err
		}
		if second > 0 && first+second == len(name) {
			name = name[:first] + "." + name[first:]
		}
		if x, ok := parseXID(name); ok {
			branches = append(branches, x)
		}
	}
	return branches, rows.Err()
}
