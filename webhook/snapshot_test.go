package webhook_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/webhook"
)

// With two endpoints, most notices are parked before they are sent.
func TestLoadAnOldSnapshotDoesNotSlowDelivery(t *testing.T) {
	harness.LoadOn(t, func(env *harness.Env) {
		env.RequireFlatUnderSnapshot(func(store *dblock.Store) func(int) {
			sender := open(env, store)
			received := make(chan struct{}, 1000)
			deliver(env, sender, receiver(env.T, func(http.ResponseWriter, *http.Request) { received <- struct{}{} }))
			return func(count int) {
				var notices []webhook.Notice
				for i := range count {
					notices = append(notices, notice(fmt.Sprint(i%2), rand.Text()))
				}
				send(env, sender, notices...)
				harness.AwaitN(env, received, count)
			}
		})
	}, testdb.Postgres)
}
