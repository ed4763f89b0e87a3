package release

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// eachWay runs test on every engine with a node of each release, which start in either order. The second is started by the test.
func eachWay(t *testing.T, test func(e *harness.Env, first node, startSecond func() node)) {
	released, today := programs(t)
	for name, order := range map[string][2]string{"from the release to today": {released, today}, "from today to the release": {today, released}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.Each(t, func(e *harness.Env) {
				e.Exec(`CREATE TABLE effects (subject VARCHAR(20), effect VARCHAR(20), at BIGINT)`)
				first := start(e.T, order[0], "first", e.Database, "-ttl", "3s")
				test(e, first, func() node { return start(e.T, order[1], "second", e.Database, "-ttl", "3s") })
			})
		})
	}
}

// effectsOf returns what has been done for a key or a saga, in order, once there are at least n effects.
func effectsOf(e *harness.Env, subject string, n int) (effects []string) {
	e.Until(fmt.Sprint(subject, " has ", n, " effects"), func() bool {
		effects = nil
		e.NoError(sqlx.NewDb(e.DB, "").SelectContext(e.Ctx, &effects, `SELECT effect FROM effects WHERE subject = '`+subject+`' ORDER BY at`))
		return len(effects) >= n
	})
	return effects
}

// A receiver counts the notices that it gets, by id.
type receiver struct {
	url string
	mu  sync.Mutex
	got map[string]int
}

func newReceiver(e *harness.Env) *receiver {
	r := &receiver{got: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.got[request.Header.Get("Webhook-Id")]++
	}))
	e.T.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// awaitOnce waits until a node says that the notice is delivered, and checks that it came once.
func (r *receiver) awaitOnce(e *harness.Env, n node, id string) {
	e.Until(id+" is delivered", func() bool { return n.ask("delivered", id) == "true" })
	r.mu.Lock()
	defer r.mu.Unlock()
	e.Equal(1, r.got[id], id)
}

func TestAMixedFleetSharesMessagesWebhooksAndSagas(t *testing.T) {
	eachWay(t, func(e *harness.Env, first node, startSecond func() node) {
		merchant := newReceiver(e)
		first.do("serve", merchant.url)
		nodes := []node{first, startSecond()}
		nodes[1].do("serve", merchant.url)

		var ids []string
		for i := range 10 {
			id, one, other := fmt.Sprint("n", i), nodes[i%2], nodes[1-i%2]
			ids = append(ids, id)
			one.do("publish", "key", id)
			one.do("send", id)
			other.do("send", id)
			one.do("start", id)
			other.do("start", id)
		}
		e.Equal(ids, effectsOf(e, "key", len(ids)))
		for i, id := range ids {
			one, other := nodes[i%2], nodes[1-i%2]
			merchant.awaitOnce(e, other, id)
			e.Equal([]string{"accept", "charge"}, effectsOf(e, id, 2))
			if i < len(ids)/2 {
				other.do("signal", id)
				e.Equal("[accept charge ship]", one.ask("wait", id))
				e.Equal([]string{"accept", "charge", "ship"}, effectsOf(e, id, 3))
			} else {
				other.do("abort", id)
				e.Equal("aborted", one.ask("wait", id))
				e.Equal([]string{"accept", "charge", "refund", "cancel"}, effectsOf(e, id, 4))
			}
		}
	})
}

func TestWorkThatOneReleaseLeavesIsFinishedByTheOther(t *testing.T) {
	eachWay(t, func(e *harness.Env, first node, startSecond func() node) {
		merchant := newReceiver(e)
		for _, id := range []string{"m1", "m2", "m3"} {
			first.do("publish", "key", id)
		}
		first.do("send", "notice")
		first.do("start", "shipped")
		first.do("start", "aborted")
		first.do("serve", merchant.url, "hang")
		first.do("await-hung", "4")
		first.do("signal", "shipped")
		first.kill()

		second := startSecond()
		second.do("abort", "aborted")
		second.do("serve", merchant.url)
		e.Equal([]string{"m1", "m2", "m3"}, effectsOf(e, "key", 3))
		merchant.awaitOnce(e, second, "notice")
		e.Equal("[accept charge ship]", second.ask("wait", "shipped"))
		e.Equal([]string{"accept", "charge", "ship"}, effectsOf(e, "shipped", 3))
		e.Equal("aborted", second.ask("wait", "aborted"))
		e.Equal([]string{"accept", "charge", "refund", "cancel"}, effectsOf(e, "aborted", 4))
	})
}

// blockDecisions keeps every coordinator from storing a decision, until unblock is called.
func blockDecisions(e *harness.Env) (unblock func()) {
	statements := map[dialect.Dialect][2]string{
		dialect.SQLite:   {`BEGIN IMMEDIATE`, `ROLLBACK`},
		dialect.Postgres: {`BEGIN; LOCK TABLE dblock_xa_decisions IN SHARE MODE`, `ROLLBACK`},
		dialect.MySQL:    {`LOCK TABLES dblock_xa_decisions READ`, `UNLOCK TABLES`},
	}[e.Engine.Dialect()]
	conn, err := e.DB.Conn(e.Ctx)
	e.NoError(err)
	_, err = conn.ExecContext(e.Ctx, statements[0])
	e.NoError(err)
	return func() {
		_, err := conn.ExecContext(e.Ctx, statements[1])
		e.NoError(err)
		e.NoError(conn.Close())
	}
}

func TestAMixedFleetCommitsAndRecoversAcrossDatabases(t *testing.T) {
	eachWay(t, func(e *harness.Env, first node, startSecond func() node) {
		server := e.Engine
		if server == testdb.SQLite {
			server = testdb.Postgres
		}
		a, b := harness.New(e.T, server.New(e.T)), harness.New(e.T, server.New(e.T))
		a.Exec(`CREATE TABLE transfers (id BIGINT PRIMARY KEY)`)
		b.Exec(`CREATE TABLE transfers (id BIGINT PRIMARY KEY)`)
		first.do("coordinate", a.Database.URL, b.Database.URL)
		second := startSecond()
		defer second.kill() // before the banks are dropped
		second.do("coordinate", a.Database.URL, b.Database.URL)
		first.do("transfer", "1")
		second.do("transfer", "2")

		// The first node dies with both branches prepared. Its decision may or may not land.
		first.do("begin-transfer", "3")
		unblock := blockDecisions(e)
		first.do("end-transfer")
		e.Until("both branches are prepared", func() bool { return second.ask("doubts") == "2" })
		first.kill()
		unblock()
		e.Until("the second node has ended them", func() bool { return second.ask("doubts") == "0" })

		const sum = `SELECT SUM(id) FROM transfers`
		e.Contains([]int64{1 + 2, 1 + 2 + 3}, a.Number(sum))
		e.Equal(a.Number(sum), b.Number(sum))
	})
}
