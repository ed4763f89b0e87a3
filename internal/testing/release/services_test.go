package release

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// inBothOrders runs a test on every engine with one node of each build, once with each build as the first.
// The test decides when the second node starts.
func inBothOrders(t *testing.T, test func(e *harness.Env, first node, startSecond func() node)) {
	testdb.Slow(t)
	released, today := buildNodes(t)

	orders := []struct{ name, firstProgram, secondProgram string }{
		{"from the release to today", released, today},
		{"from today to the release", today, released},
	}
	for _, order := range orders {
		t.Run(order.name, func(t *testing.T) {
			t.Parallel()
			harness.Each(t, func(e *harness.Env) {
				e.Exec(`CREATE TABLE effects (subject VARCHAR(20), effect VARCHAR(20), at BIGINT)`)
				first := startNode(e.T, order.firstProgram, "first", e.Database, "-ttl", "3s")
				startSecond := func() node { return startNode(e.T, order.secondProgram, "second", e.Database, "-ttl", "3s") }
				test(e, first, startSecond)
			})
		})
	}
}

// requireEffects waits until the nodes have done enough for a message key or a saga, and checks what they did, and in what order.
func requireEffects(e *harness.Env, subject string, want ...string) {
	query := `SELECT effect FROM effects WHERE subject = '` + subject + `' ORDER BY at`
	var effects []string
	e.Until(fmt.Sprintf("%s has %d effects", subject, len(want)), func() bool {
		effects = nil
		e.NoError(sqlx.NewDb(e.DB, "").SelectContext(e.Ctx, &effects, query))
		return len(effects) >= len(want)
	})
	e.Equal(want, effects)
}

// requireShipped waits for a saga, and checks that it took each step once.
func requireShipped(e *harness.Env, waiter node, id string) {
	e.Equal("[accept charge ship]", waiter.ask("wait", id))
	requireEffects(e, id, "accept", "charge", "ship")
}

// requireRolledBack waits for a saga, and checks that it compensated each of its first two steps once.
func requireRolledBack(e *harness.Env, waiter node, id string) {
	e.Equal("aborted", waiter.ask("wait", id))
	requireEffects(e, id, "accept", "charge", "refund", "cancel")
}

// A receiver is an endpoint for webhooks.
type receiver struct {
	url string

	mu sync.Mutex
	// requests counts them by their notice's id.
	requests map[string]int
}

func newReceiver(e *harness.Env) *receiver {
	r := &receiver{requests: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.requests[request.Header.Get("Webhook-Id")]++
	}))
	e.T.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// requireDeliveredOnce waits until a node says that a notice is delivered, and checks that it came once.
func (r *receiver) requireDeliveredOnce(e *harness.Env, n node, id string) {
	e.Until(id+" is delivered", func() bool { return n.ask("delivered", id) == "true" })
	r.mu.Lock()
	defer r.mu.Unlock()
	e.Equal(1, r.requests[id], id)
}

func TestAMixedFleetSharesMessagesWebhooksAndSagas(t *testing.T) {
	inBothOrders(t, func(e *harness.Env, first node, startSecond func() node) {
		merchant := newReceiver(e)
		first.do("serve", merchant.url)
		second := startSecond()
		second.do("serve", merchant.url)

		// The nodes swap roles from each id to the next.
		rolesFor := func(i int) (one, other node) {
			if i%2 == 0 {
				return first, second
			}
			return second, first
		}

		// Both nodes send each notice and start each saga, so each must recognize the other's as a duplicate.
		var ids []string
		for i := range 10 {
			id := fmt.Sprint("n", i)
			ids = append(ids, id)
			one, other := rolesFor(i)
			one.do("publish", "key", id)
			one.do("send", id)
			other.do("send", id)
			one.do("start", id)
			other.do("start", id)
		}
		requireEffects(e, "key", ids...)

		for i, id := range ids {
			one, other := rolesFor(i)
			merchant.requireDeliveredOnce(e, other, id)
			requireEffects(e, id, "accept", "charge")
			if i < len(ids)/2 {
				other.do("signal", id)
				requireShipped(e, one, id)
			} else {
				other.do("abort", id)
				requireRolledBack(e, one, id)
			}
		}
	})
}

func TestWorkThatOneReleaseLeavesIsFinishedByTheOther(t *testing.T) {
	inBothOrders(t, func(e *harness.Env, first node, startSecond func() node) {
		merchant := newReceiver(e)
		for _, id := range []string{"m1", "m2", "m3"} {
			first.do("publish", "key", id)
		}
		first.do("send", "notice")
		first.do("start", "shipped")
		first.do("start", "aborted")

		// The first node dies in the middle of the first message, the notice, and a step of each saga.
		first.do("serve", merchant.url, "hang")
		first.do("await-hung", "4")
		first.do("signal", "shipped")
		first.kill()

		second := startSecond()
		second.do("abort", "aborted")
		second.do("serve", merchant.url)
		requireEffects(e, "key", "m1", "m2", "m3")
		merchant.requireDeliveredOnce(e, second, "notice")
		requireShipped(e, second, "shipped")
		requireRolledBack(e, second, "aborted")
	})
}
