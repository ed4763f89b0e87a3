package webhook_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/host"
	"github.com/dblock/dblock/internal/optin"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/webhook"
)

func unavailable(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusServiceUnavailable)
}

func TestTheDefaultPausesGoOnForAboutThreeDays(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		send(env, sender, notice("e", "1"))
		deliver(env, sender, receiver(env.T, unavailable))

		var delays []time.Duration
		var total time.Duration
		for attempt := 1; ; attempt++ {
			env.Until("the attempt has failed", func() bool {
				return env.Number(`SELECT COUNT(*) FROM dblock_webhooks WHERE state <> 1 AND attempts = ?`, attempt) == 1
			})
			status, err := sender.Status(env.Ctx, "e", "1")
			env.NoError(err)
			if status.Dead {
				break
			}
			stats, err := sender.Stats(env.Ctx)
			env.NoError(err)
			env.WithinDuration(time.Now(), stats[0].Oldest, 5*time.Minute, "failures do not hide its age")

			delay := time.Until(status.Next) - total
			delays = append(delays, delay)
			total += delay
			env.Advance(delay)
		}

		env.InDelta(72, total.Hours(), 4)
		for i, minutes := range []float64{1, 5, 10, 30, 60, 120} {
			env.InDelta(minutes, delays[i].Minutes(), minutes/20+0.5)
		}
		env.Less(total, 72*time.Hour+30*time.Minute, "jitter has shortened the retry delays")
	})
}

func TestDeliverCarriesOnWhenItsTablesAreEmptied(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		find := receiver(env.T, accept)
		ended := env.Go(func() error { return sender.Deliver(env.Ctx, find, webhook.AllowPrivate()) })
		for _, id := range []string{"before", "after"} {
			send(env, sender, notice("e", id))
			awaitStatus(env, sender, "e", id, func(s webhook.Status) bool {
				select {
				case err := <-ended:
					env.FailNow("Deliver has returned", err)
				default:
				}
				return s.Delivered
			})
			env.Exec(`DELETE FROM dblock_webhooks`)
			env.Exec(`DELETE FROM dblock_webhook_queues`)
		}
		_, err := sender.Redrive(env.Ctx, "e")
		env.NoError(err)
	})
}

func TestTheWarningsNameEachEndpointThatFails(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		send(env, sender, notice("acme", "1"), notice("globex", "1"))
		deliver(env, sender, receiver(env.T, unavailable), webhook.Backoff(0))
		env.Logged("a message is dead")
		env.Contains(env.Log(), "endpoint=")
		for _, endpoint := range []string{"acme", "globex"} {
			env.Logged(`will be tried again" name=webhooks endpoint=` + endpoint)
			env.Logged(`is dead" name=webhooks endpoint=` + endpoint)
		}
	})
}

func TestDiscardWithNoIDsForgetsNothing(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		sender := open(env, store)
		notices := []webhook.Notice{notice("e", "1"), notice("e", "2"), notice("other", "1")}
		send(env, sender, notices...)
		deliver(env, sender, receiver(env.T, unavailable), webhook.Backoff())
		for _, item := range notices {
			env.True(awaitOutcome(env, sender, item.Endpoint, item.ID).Dead)
		}

		_, err := sender.Discard(env.Ctx, "e")
		env.ErrorIs(err, dblock.ErrInvalid)
		discarded, err := sender.DiscardAll(env.Ctx, "e")
		env.NoError(err)
		env.Equal(2, discarded)

		glance := host.Of(store).Attach(optin.WebhookGlance, nil).(optin.EndpointGlance)
		for endpoint, want := range map[string]bool{"e": false, "other": true} {
			remembered, err := glance.Remembers(env.Ctx, endpoint)
			env.NoError(err)
			env.Equal(want, remembered, endpoint)
		}
	})
}

func TestALookupThatAStopCutsShortUsesNoAttempt(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		sender := open(env, store)
		send(env, sender, notice("e", "1"))
		started := make(chan struct{})
		stop := deliver(env, sender, func(ctx context.Context, _ string) (webhook.Endpoint, error) {
			close(started)
			<-ctx.Done()
			return webhook.Endpoint{}, dblock.Permanent(ctx.Err())
		})

		harness.Await(env, started)
		env.NoError(store.Close())
		env.Error(stop())

		successor := open(env, env.Store())
		deliver(env, successor, receiver(env.T, accept))
		env.Equal(webhook.Status{Delivered: true, Attempts: 1, Code: http.StatusOK}, awaitOutcome(env, successor, "e", "1"))
	})
}
