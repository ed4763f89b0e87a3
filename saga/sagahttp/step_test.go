package sagahttp_test

import (
	"database/sql"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

// A proxy answers every Do by itself, and passes the rest on. So the step's outcome is unknown, and it is undone.
func TestOnlyTheHandlersOwnAnswerCounts(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		handler := newHandler(env, env.Store(), newStock(env))
		var redirected atomic.Bool
		elsewhere := serve(env, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { redirected.Store(true) }))
		reply := func(status int, body string) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Location", elsewhere)
				w.WriteHeader(status)
				_, _ = io.WriteString(w, strings.ReplaceAll(body, "ID", r.Header.Get("webhook-id")))
			}
		}

		for i, intercept := range []http.HandlerFunc{
			reply(http.StatusOK, "<html>Please log in</html>"),
			reply(http.StatusOK, ""),
			reply(http.StatusOK, `{"answers": "an earlier request", "outcome": "done"}`),
			reply(http.StatusConflict, `{"outcome": "refused"}`),
			reply(http.StatusBadGateway, `{"answers": "ID", "outcome": "done"}`),
			reply(http.StatusOK, `{"answers": "ID", "outcome": "done", "output": {"left": "many"}}`),
			reply(http.StatusTemporaryRedirect, ""),
		} {
			var requests atomic.Int64
			proxy := serve(env, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) <= 3 {
					intercept(w, r)
				} else {
					handler.ServeHTTP(w, r)
				}
			}))
			_, err := openOrders(env, reserveStep(proxy, sagahttp.Client(&http.Client{}))).Run(env.Ctx, "1", order{Units: 1})
			env.ErrorIs(err, saga.ErrAborted)
			env.EqualValues(4, requests.Load(), i)
			env.Equal(i+1, env.CountRows("dblock_sagahttp_calls"))
		}
		env.False(redirected.Load())
	})
}

func TestAStepCanBeAPivotABranchOrForAnotherName(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRemote(env, newStock(env))
		each := sagahttp.Step("each", r.url,
			func(call *saga.Call[order]) wanted { return wanted{Units: len(call.Item)} },
			func(state *order, _ reserved) { state.Units++ },
			sagahttp.Secrets("whsec_dW5rbm93bg==", otherSecret), sagahttp.To("reserve"))
		each.ForEach = func(*order) []string { return []string{"a", "bb", "ccc"} }
		pivot := reserveStep(r.url, sagahttp.Pivot())
		env.Equal(30*time.Second, pivot.Timeout)

		orders := openOrders(env, each, pivot)
		_, err := orders.Run(env.Ctx, "refused", order{Units: 2})
		env.ErrorContains(err, "out of stock")
		state, err := orders.Run(env.Ctx, "done", order{})
		env.NoError(err)
		env.Equal(order{Units: 3, Left: 1}, state)
		r.requireStock(1, 9)
	})
}

func TestAPivotThatMayHaveSucceededIsNotRolledBackForABadInput(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		url := serve(env, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
		input := func(call *saga.Call[order]) float64 {
			if call.Attempt == 1 {
				return 1
			}
			return math.NaN()
		}
		step := sagahttp.Step[reserved]("a", url, input, nil, sagahttp.Pivot())
		step.Backoff = []time.Duration{time.Millisecond, time.Hour}
		orders, err := saga.Open(env.Ctx, env.Store(), "order", []saga.Step[order]{step})
		env.NoError(err)
		env.NoError(env.Transact(func(tx *sql.Tx) error { return orders.Start(env.Ctx, tx, "1", order{}) }))
		env.Start(orders.Work)

		var info saga.Info
		env.Until("the input has failed", func() bool {
			_, info, _ = orders.Get(env.Ctx, "1")
			return strings.Contains(info.Error, "does not encode")
		})
		env.Equal(saga.Stuck, info.Standing)
	})
}

func TestABadStepIsRefusedByOpenAndABadInputIsNotSent(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		for cause, step := range map[string]saga.Step[order]{
			"URL is malformed": reserveStep("inventory/reserve?token=hunter2"),
			"Client is nil":    reserveStep("http://127.0.0.1", sagahttp.Client(nil)),
			"request is nil":   sagahttp.Step[reserved, order, wanted]("reserve", "http://127.0.0.1", nil, nil),
		} {
			_, err := saga.Open(env.Ctx, store, "order", []saga.Step[order]{step})
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, cause)
			env.NotContains(err.Error(), "hunter2")
		}

		var requests atomic.Int64
		url := serve(env, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			requests.Add(1)
			panic(http.ErrAbortHandler)
		}))
		type hidden struct{ units int }
		for cause, step := range map[string]saga.Step[order]{
			"would not arrive as it is": sagahttp.Step[reserved]("a", url, func(*saga.Call[order]) hidden { return hidden{units: 1} }, nil),
			"the limit is 1048576":      sagahttp.Step[reserved]("a", url, func(*saga.Call[order]) string { return strings.Repeat("x", 1<<20) }, nil),
		} {
			_, err := openOrders(env, step).Run(env.Ctx, "1", order{})
			env.ErrorContains(err, cause)
		}
		env.Zero(requests.Load())

		err := reserveStep(url+"/?token=hunter2").Do(env.Ctx, &saga.Call[order]{State: &order{}})
		env.ErrorContains(err, `calling the participant "reserve"`)
		env.NotContains(fmt.Sprint(err), "hunter2")
	})
}
