package sagahttp_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
)

// eachParticipant runs a test against the Go handler on each engine, and against the participant in Python.
func eachParticipant(t *testing.T, test func(remote)) {
	t.Run("Go", func(t *testing.T) {
		harness.Each(t, func(env *harness.Env) { test(newRemote(env, newStock(env))) })
	})
	t.Run("Python", func(t *testing.T) {
		harness.On(t, func(env *harness.Env) { test(startPython(env)) }, testdb.SQLite)
	})
}

func startPython(env *harness.Env) remote {
	python, err := exec.LookPath("python3")
	testdb.Skip(env.T, err)
	file := filepath.Join(env.T.TempDir(), "python.db")

	// The flags keep every package but the standard library's out.
	cmd := exec.CommandContext(env.T.Context(), python, "-I", "-S", "testdata/participant.py", file)
	cmd.Env = append(cmd.Environ(), "SECRET="+secret)
	cmd.Stderr = env.T.Output()
	cmd.SysProcAttr = testdb.ChildAttributes()
	stdout, err := cmd.StdoutPipe()
	env.NoError(err)
	env.NoError(cmd.Start())
	env.T.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it

	url, err := bufio.NewReader(stdout).ReadString('\n')
	env.NoError(err)
	stock := testdb.Database{Engine: testdb.SQLite, URL: "sqlite:" + file}.Open(env.T)
	return remote{Env: env, url: strings.TrimSpace(url), stock: stock}
}

func TestEachCallHasItsEffectOnce(t *testing.T) {
	t.Parallel()
	eachParticipant(t, func(r remote) {
		r.NoError(harness.Concurrently(5, func(int) error {
			r.Assert().Equal(doneWith(7), r.send(message("do", "kept", 3)))
			return nil
		}))
		r.Equal(doneWith(5), r.send(message("do", "undone", 2)))
		r.Equal(doneWith(7), r.send(message("do", "kept", 9)), "a repeat gets the first output")
		r.requireStock(5, 0)

		// The ends use the input of the Do, whatever they are sent.
		r.NoError(harness.Concurrently(4, func(int) error {
			r.Assert().Equal(isDone, r.send(message("confirm", "kept", 100)))
			r.Assert().Equal(isDone, r.send(message("undo", "undone", 100)))
			return nil
		}))
		r.Equal(http.StatusGone, r.send(message("undo", "kept", 0)).Status)
		r.Equal(http.StatusGone, r.send(message("confirm", "undone", 0)).Status)
		r.Equal(http.StatusGone, r.send(message("do", "kept", 1)).Status)
		r.Equal("refused", r.send(message("do", "undone", 1)).Outcome)
		r.requireStock(7, 3)
	})
}

func TestAnEndThatComesFirstBlocksTheDo(t *testing.T) {
	t.Parallel()
	eachParticipant(t, func(r remote) {
		for _, end := range []string{"undo", "confirm"} {
			r.Equal(isDone, r.send(message(end, end, 1)))
			r.NotEqual("done", r.send(message("do", end, 1)).Outcome)
		}
		r.requireStock(10, 0)
	})
}

func TestARefusalIsFinalUnlessTheSagaMustFinish(t *testing.T) {
	t.Parallel()
	eachParticipant(t, func(r remote) {
		mustFinish := message("do", "after a pivot", 11)
		mustFinish["must_finish"] = true
		r.Equal(outOfStock, r.send(mustFinish))
		r.Equal(outOfStock, r.send(message("do", "ordinary", 11)))
		r.requireStock(10, 0)

		_, err := r.stock.ExecContext(r.Ctx, `UPDATE stock SET units = 30`)
		r.NoError(err)
		r.Equal(outOfStock, r.send(message("do", "ordinary", 11)))
		r.Equal(doneWith(19), r.send(mustFinish))
		r.Equal(isDone, r.send(message("undo", "ordinary", 0)))
		r.Equal(isDone, r.send(message("confirm", "ordinary", 0)))
		r.requireStock(19, 0)
	})
}

func TestASignatureIsGoodForOneParticipantOneActionAndFiveMinutes(t *testing.T) {
	t.Parallel()
	eachParticipant(t, func(r remote) {
		body, err := json.Marshal(message("do", "1", 1))
		r.NoError(err)
		withBody := func(old, replacement string) *http.Request {
			changed := bytes.Replace(body, []byte(old), []byte(replacement), 1)
			request := r.newRequest(changed, time.Now(), secret)
			request.Header = r.newRequest(body, time.Now(), secret).Header
			return request
		}
		unsigned := r.newRequest(body, time.Now(), secret)
		unsigned.Header.Del("webhook-signature")

		for name, request := range map[string]*http.Request{
			"unsigned":       unsigned,
			"stale":          r.newRequest(body, time.Now().Add(-6*time.Minute), secret),
			"early":          r.newRequest(body, time.Now().Add(6*time.Minute), secret),
			"another secret": r.newRequest(body, time.Now(), "whsec_d3Jvbmc="),
			"another action": withBody(`"do"`, `"undo"`),
			"another input":  withBody(`:1}`, `:9}`),
		} {
			r.Equal(http.StatusUnauthorized, r.roundTrip(request).Status, name)
		}
		forAnother := message("do", "1", 1)
		forAnother["participant"] = "charge"
		r.Equal(http.StatusNotFound, r.send(forAnother).Status)

		r.requireStock(10, 0)
		r.Equal(doneWith(9), r.roundTrip(r.newRequest(body, time.Now().Add(-4*time.Minute), secret)))
	})
}

// An unreliableNetwork sends every request twice, and loses the answer to each key's first. It holds back every Do of the saga "late".
type unreliableNetwork struct {
	mu   sync.Mutex
	seen map[string]bool
	held []*http.Request
}

func (n *unreliableNetwork) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return nil, err
	}
	copyOf := func() *http.Request {
		copied := request.Clone(context.WithoutCancel(request.Context()))
		copied.Body = io.NopCloser(bytes.NewReader(body))
		return copied
	}

	n.mu.Lock()
	isFirst := !n.seen[string(body)]
	n.seen[string(body)] = true
	holdBack := bytes.Contains(body, []byte(`"action":"do"`)) && bytes.Contains(body, []byte(`"saga_id":"late"`))
	if holdBack {
		n.held = append(n.held, copyOf())
	}
	n.mu.Unlock()
	if holdBack {
		return nil, errors.New("the request is late")
	}

	response, err := http.DefaultTransport.RoundTrip(copyOf())
	if err != nil {
		return nil, err
	}
	if err := response.Body.Close(); err != nil || isFirst {
		return nil, errors.New("the answer is lost")
	}
	return http.DefaultTransport.RoundTrip(copyOf())
}

type order struct {
	Units, Left int
	Declined    bool
}

func reserveStep(url string, opts ...sagahttp.Option) saga.Step[order] {
	step := sagahttp.Step("reserve", url,
		func(call *saga.Call[order]) wanted { return wanted{Units: call.State.Units} },
		func(state *order, out reserved) { state.Left = out.Left },
		append([]sagahttp.Option{sagahttp.Secrets(secret)}, opts...)...)
	step.Backoff = []time.Duration{time.Millisecond, time.Millisecond}
	return step
}

var chargeStep = saga.Step[order]{Name: "charge", Do: func(_ context.Context, call *saga.Call[order]) error {
	if call.State.Declined {
		return saga.Refuse(errors.New("declined"))
	}
	return nil
}}

// openOrders keeps the sagas on SQLite, so the caller's engine is another than the participant's.
func openOrders(env *harness.Env, steps ...saga.Step[order]) *saga.Saga[order] {
	env.T.Helper()
	orders, err := saga.Open(env.Ctx, env.StoreOn(testdb.SQLite.New(env.T).Open(env.T)), "order", steps)
	env.NoError(err)
	return orders
}

func TestASagaDrivesAParticipantThroughRepeatsAndAnUndoThatComesFirst(t *testing.T) {
	t.Parallel()
	eachParticipant(t, func(r remote) {
		network := &unreliableNetwork{seen: map[string]bool{}}
		orders := openOrders(r.Env, reserveStep(r.url, sagahttp.Client(&http.Client{Transport: network})), chargeStep)

		state, err := orders.Run(r.Ctx, "kept", order{Units: 3})
		r.NoError(err)
		r.Equal(7, state.Left)
		_, err = orders.Run(r.Ctx, "declined", order{Units: 2, Declined: true})
		r.ErrorContains(err, "declined")
		_, err = orders.Run(r.Ctx, "too many", order{Units: 8})
		r.ErrorContains(err, "out of stock")

		_, err = orders.Run(r.Ctx, "late", order{Units: 1})
		r.ErrorContains(err, "the request is late")
		r.Len(network.held, 3)
		for _, late := range network.held {
			r.Equal("refused", r.roundTrip(late).Outcome)
		}
		r.requireStock(7, 3)
	})
}
