package suite

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
)

// Every later schema must pass these tests with the fixtures as they are.

// stored moves the test to a database that a fixture has filled.
func (s *Suite) stored(folder string) {
	d := s.engine.New(s.T())
	script, err := os.ReadFile(root + "/testdata/" + folder + "/" + s.engine.Dialect().String() + ".sql")
	s.NoError(err)
	s.NoError(d.Script(string(script)))
	s.use(d)
}

var storedAt = time.UnixMicro(1_790_000_000_000_000).UTC()

func (s *Suite) TestStoredDataOfVersion3Opens() {
	s.stored("v3")
	job := s.job()
	s.Equal("CRON_TZ=Europe/Berlin 30 2 * * *", job.Spec)
	s.Equal(storedAt.Add(time.Second), job.Seen)
	s.True(job.Paused)
	s.NoError(s.a.ResumeJob(s.ctx, "job"))
	s.False(s.job().Paused)
	s.exercise(s.a)
}

func (s *Suite) TestAStoredOutboxOpens() {
	s.stored("outbox1")
	box, got := s.box(s.a), make(chan string, 10)
	s.Equal([]outbox.Stats{{Topic: "t", Group: "g", Pending: 5, Dead: 1, Oldest: storedAt}}, s.stats(box))
	s.Equal("boom", s.dead(box)["dead"].Error)
	s.consume(box, func(_ context.Context, d *outbox.Delivery) error {
		got <- fmt.Sprintf("%s %d %v %x", d.ID, d.Attempt, d.Headers, d.Payload)
		return nil
	})
	all := s.next(got, 4)
	s.ElementsMatch([]string{"retrying 3 map[] ", "crashed 2 map[] ", "parked 1 map[a:é] 00ff", "unsent 1 map[] "}, all)
	s.Equal("unsent 1 map[] ", all[3])
	s.settles(box, 1, 1)
}

func (s *Suite) TestAStoredOutboxWithAHistoryOpens() {
	s.stored("outbox2")
	box, got := s.box(s.b), make(chan string, 10)
	s.reap()
	s.Equal([]outbox.Stats{{Topic: "t", Group: "g", Pending: 1, Oldest: storedAt.Add(time.Second)}}, s.stats(box))
	s.worker(func(ctx context.Context) error { return box.Consume(ctx, "t", "late", idsTo(got)) })
	s.Equal([]string{"copied", "delayed"}, s.next(got, 2))
}

func (s *Suite) TestAStoredBarrierOpens() {
	s.stored("barrier1")
	b := s.barrier(s.b)
	s.reap()
	s.Equal([]string{"false"}, s.passes(b, "seen", "first"))
	for key, want := range map[string]string{"tried": "true", "confirmed": isConfirmed, "cancelled": "false"} {
		s.Equal([]string{want}, s.passes(b, key, "cancel"))
	}
}

func (s *Suite) TestStoredWebhooksOpen() {
	s.stored("webhook1")
	sender := s.sender(s.a)
	s.deliver(sender, s.receiver(nil))
	s.Equal(2, s.delivered(sender, "e", "pending").Attempts)
	s.Equal(1, s.delivered(sender, "e", "parked").Attempts)
	s.Equal(webhook.Status{Delivered: true, Attempts: 2, Code: 204}, s.delivered(sender, "e", "delivered"))
	s.Equal(webhook.Status{Dead: true, Attempts: 7, Code: 410, Error: "the receiver answered 410"}, s.died(sender, "e", "dead"))
}

func (s *Suite) TestStoredSagasOpen() {
	s.stored("saga1")
	keys := make(chan string, 1)
	sc := new(script).on("undo a", func(_ context.Context, c *sagaCall) error {
		keys <- fmt.Sprint(c.Key, " ", c.Attempt)
		return nil
	})
	sg, i := s.saga(s.a, sc.steps("a local", "b await confirm")), s.inspector(s.b)
	info, history, err := i.History(s.ctx, "trip", "stuck")
	s.NoError(err)
	s.Equal(saga.Info{Name: "trip", ID: "stuck", Standing: saga.Stuck, Step: "a", Action: saga.Undo, Attempts: 12, Error: `step "a": boom`, Started: storedAt, Next: info.Next}, info)
	s.Equal(saga.Entry{Step: "a", Action: saga.Undo, Outcome: saga.Failed, Attempts: 12, Time: storedAt, Detail: "boom"}, history[2])
	s.worker(sg.Work)
	s.NoError(i.Retry(s.ctx, "trip", "stuck"))
	s.Equal("NONCESTUCK-1 13", await(s, keys))

	s.NoError(sg.Signal(s.ctx, "waiting", "b", []byte("?")))
	for id, signal := range map[string]string{"waiting": "?", "signalled": "!", "done": ""} {
		state, err := sg.Run(s.ctx, id, trip{})
		s.NoError(err)
		s.Equal([]string{"do a", "do b" + signal, "confirm b" + signal}, state.Calls)
	}
}

func (s *Suite) TestStoredDecisionsAreCarriedOut() {
	a := s.bank(testdb.Postgres.New(s.T()))
	s.stored("xa1")
	for n, letter := range []string{"C", "A", "U"} { // committed, aborted and undecided
		s.NoError(a.Exec(fmt.Sprintf(`BEGIN; INSERT INTO transfers VALUES (%d); PREPARE TRANSACTION 'dblock-ABCDEFGHIJKL-7-mtpd0y9s-%s.%.8x'`,
			n, strings.Repeat(letter, 13), sha256.Sum256([]byte(a.Name())))))
	}
	s.Equal([]int{0}, s.resolved(s.coordinator(s.a, a.db, a.db), a, a))
}
