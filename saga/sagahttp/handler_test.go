package sagahttp_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

func TestNobodyGetsInByDefault(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store, p := env.Store(), newStock(env)
		for cause, opts := range map[string][]sagahttp.Option{
			"needs Secrets, or TrustCallers": nil,
			"at least one secret":            {sagahttp.Secrets()},
			"secret 1 of 1 is empty":         {sagahttp.Secrets("")},
			"secret 2 of 2 is empty or malf": {sagahttp.Secrets(secret, "hunter2!")},
			"contradict":                     {sagahttp.Secrets(secret), sagahttp.TrustCallers()},
			"options of a Step":              {sagahttp.TrustCallers(), sagahttp.Pivot()},
		} {
			_, err := sagahttp.Handler(env.Ctx, store, "reserve", p, opts...)
			env.ErrorIs(err, dblock.ErrInvalid)
			env.ErrorContains(err, cause)
			env.NotContains(err.Error(), "hunter2")
		}
		_, err := sagahttp.Handler(env.Ctx, store, "reserve", participant{}, sagahttp.TrustCallers())
		env.ErrorContains(err, "has no Do")

		trusting, err := sagahttp.Handler(env.Ctx, store, "reserve", p, sagahttp.TrustCallers())
		env.NoError(err)
		unsigned := sagahttp.Step[reserved]("reserve", serve(env, trusting), func(*saga.Call[order]) wanted { return wanted{Units: 1} }, nil)
		_, err = openOrders(env, unsigned).Run(env.Ctx, "1", order{})
		env.NoError(err)
		remote{Env: env, stock: env.DB}.requireStock(9, 1)
	})
}

func TestABadRequestGetsAClearStatusAndChangesNothing(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		r := newRemote(env, newStock(env))
		const good = `{"participant":"reserve","action":"do","key":"1","saga":"S","input":{"units":1}}`
		with := func(old, replacement string) *http.Request {
			return r.newRequest([]byte(strings.Replace(good, old, replacement, 1)), time.Now(), secret)
		}
		changed := func(change func(*http.Request)) *http.Request {
			request := with("", "")
			change(request)
			return request
		}
		tooLarge := `{"pad":"` + strings.Repeat("x", 1<<20) + `"}`

		for reason, test := range map[string]struct {
			request *http.Request
			status  int
		}{
			"must be POST":         {changed(func(r *http.Request) { r.Method = http.MethodPut }), http.StatusMethodNotAllowed},
			"application/json":     {changed(func(r *http.Request) { r.Header.Set("Content-Type", "text/plain") }), http.StatusUnsupportedMediaType},
			"webhook-id":           {changed(func(r *http.Request) { r.Header.Set("webhook-id", "a.b") }), http.StatusBadRequest},
			"does not decode":      {with(`}}`, `}`), http.StatusBadRequest},
			"the action must be":   {with(`"do"`, `"redo"`), http.StatusBadRequest},
			"the key is empty":     {with(`"1"`, `""`), http.StatusBadRequest},
			"the saga is empty":    {with(`"S"`, `""`), http.StatusBadRequest},
			`"units" is not a int`: {with(`:1}`, `:"s3cret"}`), http.StatusBadRequest},
			"too large":            {with(`{"units":1}`, tooLarge), http.StatusRequestEntityTooLarge},
			"the most is 1048576": {changed(func(r *http.Request) {
				r.Body = io.NopCloser(strings.NewReader(good + strings.Repeat(" ", 1<<20+20<<10)))
				r.ContentLength = -1
			}), http.StatusRequestEntityTooLarge},
		} {
			got := r.roundTrip(test.request)
			env.Equal(test.status, got.Status, reason)
			env.Contains(got.Reason, reason)
			env.NotContains(got.Reason, "s3cret")
		}
		r.requireStock(10, 0)
		env.Zero(env.CountRows("dblock_sagahttp_calls"))
	})
}

func TestTheEndsGetTheInputAndOutputOfTheirDo(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		calls := make(chan string, 2)
		p := newStock(env)
		p.Undo = func(ctx context.Context, _ *sql.Tx, in wanted, out reserved) error {
			key, ofSaga := sagahttp.CallOf(ctx)
			calls <- fmt.Sprint(key, " ", ofSaga, " ", in, out)
			return nil
		}
		p.Confirm = p.Undo
		r := newRemote(env, p)
		for _, end := range []string{"undo", "confirm"} {
			r.send(message("do", end, 4))
			r.send(message(end, end, 0))
		}
		env.Equal([]string{"undo S {4} {6}", "confirm S {4} {2}"}, harness.AwaitN(env, calls, 2))

		r.send(message("confirm", "never done", 0))
		env.Logged("asked to confirm a step that it has not done")
	})
}

func TestAKeyIsKeptUntilItEndsAndThenForThirtyDaysAfterItsLastRepeat(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.OpenStores()
		p := newStock(env)
		p.Confirm = nil
		r := remote{Env: env, url: serve(env, newHandler(env, env.B, p)), stock: env.DB}
		for _, key := range []string{"open", "ended", "repeated"} {
			r.send(message("do", key, 1))
		}
		r.send(message("confirm", "ended", 0))
		r.send(message("undo", "repeated", 0))
		env.EqualValues(1, env.Number(`SELECT COUNT(*) FROM dblock_sagahttp_calls WHERE request IS NOT NULL OR reply IS NOT NULL`))

		const day = 24 * time.Hour
		env.Advance(29 * day)
		r.send(message("do", "repeated", 1))
		env.Advance(2 * day)
		env.Reap()
		env.Equal(2, env.CountRows("dblock_sagahttp_calls"))
		env.Advance(400 * day)
		env.Reap()
		env.Equal(1, env.CountRows("dblock_sagahttp_calls"))
		r.send(message("undo", "open", 0))
		r.requireStock(9, 0)
	})
}

func TestAFunctionThatFailsLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		p := newStock(env)
		do, undo := p.Do, p.Undo
		var trouble atomic.Pointer[func(*sql.Tx) error]
		meetTrouble := func(tx *sql.Tx) error {
			if fn := trouble.Swap(nil); fn != nil {
				return (*fn)(tx)
			}
			return nil
		}
		p.Do = func(ctx context.Context, tx *sql.Tx, in wanted) (reserved, error) {
			out, err := do(ctx, tx, in)
			return out, errors.Join(err, meetTrouble(tx))
		}
		p.Undo = func(ctx context.Context, tx *sql.Tx, in wanted, out reserved) error {
			return errors.Join(undo(ctx, tx, in, out), meetTrouble(tx))
		}
		r := newRemote(env, p)

		for key, fn := range map[string]func(*sql.Tx) error{
			"error": func(*sql.Tx) error { return errBoom },
			"panic": func(*sql.Tx) error { panic("ouch") },
			"ignored rollback": func(tx *sql.Tx) error {
				_, err := tx.ExecContext(env.Ctx, `ROLLBACK`)
				return err
			},
		} {
			for _, before := range []struct {
				action string
				units  int
			}{{"do", 10}, {"undo", 9}} {
				trouble.Store(&fn)
				env.Equal(http.StatusInternalServerError, r.send(message(before.action, key, 1)).Status, key)
				r.requireStock(before.units, 0)
				env.Equal("done", r.send(message(before.action, key, 1)).Outcome)
			}
		}

		commit := (*sql.Tx).Commit
		trouble.Store(&commit)
		r.send(message("do", "commits", 1))
		for _, action := range []string{"do", "undo"} {
			env.Contains(r.send(message(action, "commits", 1)).Reason, "has committed its transaction itself")
		}
		r.requireStock(9, 0)
	})
}

// The first copy of a request is refused. The second succeeds before the refusal's mark is committed, and so its success stands.
func TestARefusalThatACopyOvertakesIsNotReported(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		p := newStock(env)
		second := newRemote(env, p)
		store, tap := env.TappedStore()
		var refused atomic.Bool
		refusing := participant{Do: func(context.Context, *sql.Tx, wanted) (reserved, error) {
			refused.Store(true)
			return reserved{}, saga.Refuse(nil)
		}}
		first := remote{Env: env, url: serve(env, newHandler(env, store, refusing))}
		tap.Intercept(func(statement faults.Statement) error {
			if strings.Contains(statement.SQL, "INSERT") && refused.Swap(false) {
				second.send(message("do", "1", 2))
			}
			return statement.Run()
		})
		env.Equal(doneWith(8), first.send(message("do", "1", 2)))
	})
}

func TestADeadlockIsRetriedWithinTheRequest(t *testing.T) {
	t.Parallel()
	harness.Servers(t, func(env *harness.Env) {
		env.Exec(`CREATE TABLE pair (id INT PRIMARY KEY, n INT)`)
		env.Exec(`INSERT INTO pair VALUES (0, 0), (1, 0)`)
		var arrived atomic.Int64
		r := newRemote(env, participant{Do: func(ctx context.Context, tx *sql.Tx, in wanted) (reserved, error) {
			if _, err := tx.ExecContext(ctx, fmt.Sprint(`UPDATE pair SET n = n + 1 WHERE id = `, in.Units)); err != nil {
				return reserved{}, err
			}
			for arrived.Add(1); arrived.Load() < 2 && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
			_, err := tx.ExecContext(ctx, fmt.Sprint(`UPDATE pair SET n = n + 1 WHERE id = `, 1-in.Units))
			return reserved{}, err
		}})
		env.NoError(harness.Concurrently(2, func(i int) error {
			env.Assert().Equal(isDone, r.send(message("do", fmt.Sprint(i), i)))
			return nil
		}))
		env.EqualValues(4, env.Number(`SELECT SUM(n) FROM pair`))
		env.EqualValues(3, arrived.Load())
	})
}

func TestAHandlerWhoseStoreHasStoppedAnswers503(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		r := remote{Env: env, url: serve(env, newHandler(env, store, newStock(env)))}
		env.NoError(store.Shutdown(env.Ctx))
		env.Equal(http.StatusServiceUnavailable, r.send(message("do", "1", 1)).Status)
	})
}

func TestStoredCallsOpen(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		env.Use(env.Fixture("../..", "sagahttp1"))
		r := newRemote(env, newStock(env))
		env.Equal(doneWith(7), r.send(message("do", "done", 1)))
		env.Equal(outOfStock, r.send(message("do", "refused", 1)))
		env.Equal("refused", r.send(message("do", "undone", 1)).Outcome)
		env.Equal(http.StatusGone, r.send(message("undo", "confirmed", 1)).Status)
		env.Equal(isDone, r.send(message("undo", "done", 1)))
		r.requireStock(13, 0)
	})
}
