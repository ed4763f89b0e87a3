package sagahttp_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	secret      = "whsec_dGhlIHRlc3RzJyBvd24gc2VjcmV0IGtleQ=="
	otherSecret = "whsec_YW5vdGhlciBzZWNyZXQgb2YgdGhlIHRlc3Rz"
)

var errBoom = errors.New("boom")

// The participant "reserve" takes units from a stock of 10. Its Undo gives them back, and its Confirm counts them as sold.
type (
	wanted struct {
		Units int `json:"units"`
	}
	reserved struct {
		Left int `json:"left"`
	}
	participant = sagahttp.Participant[wanted, reserved]
)

func newStock(env *harness.Env) participant {
	env.Exec(`CREATE TABLE stock (units INT, sold INT)`)
	env.Exec(`INSERT INTO stock VALUES (10, 0)`)
	change := func(ctx context.Context, tx *sql.Tx, set string, units int) error {
		_, err := tx.ExecContext(ctx, env.Engine.Rebind(`UPDATE stock SET `+set), units)
		return err
	}
	return participant{
		Do: func(ctx context.Context, tx *sql.Tx, in wanted) (out reserved, err error) {
			if err := change(ctx, tx, `units = units - ?`, in.Units); err != nil {
				return out, err
			}
			err = tx.QueryRowContext(ctx, `SELECT units FROM stock`).Scan(&out.Left)
			if err == nil && out.Left < 0 {
				err = saga.Refuse(errors.New("out of stock"))
			}
			return out, err
		},
		Undo: func(ctx context.Context, tx *sql.Tx, in wanted, _ reserved) error {
			return change(ctx, tx, `units = units + ?`, in.Units)
		},
		Confirm: func(ctx context.Context, tx *sql.Tx, in wanted, _ reserved) error {
			return change(ctx, tx, `sold = sold + ?`, in.Units)
		},
	}
}

func newHandler(env *harness.Env, store *dblock.Store, p participant) http.Handler {
	env.T.Helper()
	handler, err := sagahttp.Handler(env.Ctx, store, "reserve", p, sagahttp.Secrets(otherSecret, secret))
	env.NoError(err)
	return handler
}

// serve starts a server on loopback, and returns its URL.
func serve(env *harness.Env, handler http.Handler) string {
	server := httptest.NewServer(handler)
	env.T.Cleanup(server.Close)
	return server.URL
}

// A remote is a participant as the protocol's page describes it, with a view of its stock.
type remote struct {
	*harness.Env
	url   string
	stock *sql.DB
}

func newRemote(env *harness.Env, p participant) remote {
	return remote{Env: env, url: serve(env, newHandler(env, env.Store(), p)), stock: env.DB}
}

func (r remote) requireStock(units, sold int) {
	r.T.Helper()
	var got [2]int
	r.NoError(r.stock.QueryRowContext(r.Ctx, `SELECT units, sold FROM stock`).Scan(&got[0], &got[1]))
	r.Equal([2]int{units, sold}, got, "units and sold")
}

type fields = map[string]any

func message(action, key string, units int) fields {
	return fields{"participant": "reserve", "action": action, "key": key, "saga": "S", "input": wanted{Units: units}}
}

func (r remote) newRequest(body []byte, signedAt time.Time, signingSecret string) *http.Request {
	id := rand.Text()
	signer, err := standardwebhooks.NewWebhook(signingSecret)
	r.Assert().NoError(err)
	signature, err := signer.Sign(id, signedAt, body)
	r.Assert().NoError(err)

	request, err := http.NewRequestWithContext(r.Ctx, http.MethodPost, r.url, bytes.NewReader(body))
	r.Assert().NoError(err)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("webhook-id", id)
	request.Header.Set("webhook-timestamp", strconv.FormatInt(signedAt.Unix(), 10))
	request.Header.Set("webhook-signature", signature)
	return request
}

// An answer has what the tests look at of a response.
type answer struct {
	Status  int
	Outcome string
	Reason  string
	Output  reserved
}

func doneWith(left int) answer {
	return answer{Status: http.StatusOK, Outcome: "done", Output: reserved{Left: left}}
}

var (
	isDone     = doneWith(0)
	outOfStock = answer{Status: http.StatusConflict, Outcome: "refused", Reason: "out of stock"}
)

// roundTrip may be called from any goroutine.
func (r remote) roundTrip(request *http.Request) answer {
	response, err := http.DefaultClient.Do(request)
	if !r.Assert().NoError(err) {
		return answer{}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	r.Assert().NoError(err)
	a := answer{Status: response.StatusCode}
	r.Assert().NoError(json.Unmarshal(body, &a), string(body))
	return a
}

func (r remote) send(message fields) answer {
	body, err := json.Marshal(message)
	r.Assert().NoError(err)
	return r.roundTrip(r.newRequest(body, time.Now(), secret))
}
