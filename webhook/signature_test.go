package webhook_test

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/webhook"
)

// verify checks a request as Go's library does, and then as those of Node and Python do, which are given headers as Latin-1.
func verify(r *http.Request, secret string) error {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	var id strings.Builder
	for _, b := range []byte(r.Header.Get("webhook-id")) {
		id.WriteRune(rune(b))
	}
	latin1 := r.Header.Clone()
	latin1.Set("webhook-id", id.String())
	return errors.Join(verifier.Verify(body, r.Header), verifier.Verify(body, latin1))
}

func TestSendRefusesWhatAReceiverCouldNotVerify(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		sender := open(env, env.Store())
		for _, item := range []webhook.Notice{
			notice("e", "bestellung-ü"),
			notice("e", "a\x7fb"),
			notice("e", "a\u00a0b"),
			{Endpoint: "e", ID: "1", Body: []byte("\"\xff\"")},
		} {
			env.ErrorIs(env.Transact(func(tx *sql.Tx) error { return sender.Send(env.Ctx, tx, item) }), dblock.ErrInvalid)
		}
		send(env, sender, webhook.Notice{Endpoint: "händler", ID: `! "~`, Body: []byte(`"ü"`)})
	})
}

func TestAStoredIDThatIsNotASCIIVerifiesEverywhereUnchanged(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const id = "bestellung-ü"
		sender := open(env, env.Store())
		send(env, sender, notice("e", "placeholder"))
		env.Exec(`UPDATE dblock_webhooks SET id = ?`, []byte(id))
		deliver(env, sender, receiver(env.T, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("webhook-id") != id || verify(r, secret) != nil {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}), webhook.Backoff())
		env.Equal(http.StatusOK, awaitOutcome(env, sender, "e", id).Code)
	})
}

func TestASecretNeedsNoPrefix(t *testing.T) {
	harness.Each(t, func(env *harness.Env) {
		const padded = "bmV3IHNlY3JldCwgb2YgMjUgYnl0ZXMuLg=="
		secrets := map[string]string{"bare": padded, "unpadded": strings.TrimRight(padded, "="), "prefixed": "whsec_" + padded}
		sender := open(env, env.Store())
		find := receiver(env.T, func(w http.ResponseWriter, r *http.Request) {
			if verify(r, padded) != nil {
				w.WriteHeader(http.StatusUnauthorized)
			}
		})

		deliver(env, sender, func(ctx context.Context, endpoint string) (webhook.Endpoint, error) {
			found, err := find(ctx, endpoint)
			found.Secrets = []string{secrets[endpoint]}
			return found, err
		}, webhook.Backoff())
		for endpoint := range secrets {
			send(env, sender, notice(endpoint, "1"))
			env.Equal(webhook.Status{Delivered: true, Attempts: 1, Code: http.StatusOK}, awaitOutcome(env, sender, endpoint, "1"))
		}
	})
}
