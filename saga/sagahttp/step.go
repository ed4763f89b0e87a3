package sagahttp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/roundtrip"
	"github.com/dblock/dblock/internal/sagas"
	"github.com/dblock/dblock/internal/tracing"
	"github.com/dblock/dblock/saga"
)

const defaultTimeout = 30 * time.Second

// defaultClient keeps more idle connections than Go's default of two, since many sagas call one participant at once.
var defaultClient = &http.Client{Transport: &http.Transport{
	Proxy:               http.ProxyFromEnvironment,
	ForceAttemptHTTP2:   true,
	MaxIdleConnsPerHost: 100,
	IdleConnTimeout:     90 * time.Second,
	HTTP2:               &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
}}

// Step returns a saga's step that is done by the participant at url, which serves a [Handler].
//
// request makes the participant's input, which must be the same at each attempt. reply, which may be nil, is
// given the participant's output, and changes the state as by [saga.Call.Update]. The input and the output are
// each up to 1 MiB of JSON. A value that JSON would change, as by dropping an unexported field, fails the step.
//
// The step has a Do, an Undo and a Confirm, and a Timeout of 30 seconds. Its other fields are the caller's to set, but it
// cannot be Local, and only the option [Pivot] can make it a pivot. Only the participant's own answer counts as a success
// or a refusal, so one from a proxy or a login page is an unknown outcome. A bad argument is reported by [saga.Open].
func Step[Out, S, In any](name, url string, request func(*saga.Call[S]) In, reply func(*S, Out), opts ...Option) saga.Step[S] {
	c, err := newCaller(name, url, opts)
	if request == nil {
		err = cmp.Or(err, errs.Invalid("the function that makes the request is nil"))
	}
	if err != nil {
		return saga.Step[S]{Name: name, Err: err}
	}

	step := saga.Step[S]{Name: name, Pivot: c.pivot, Timeout: defaultTimeout}
	sagas.MarkGenerated(&step)
	step.Do = func(ctx context.Context, call *saga.Call[S]) error {
		message := requestOf(call, actionDo)
		var err error
		message.Input, err = encodeValue("input", request(call))
		if err != nil && c.pivot {
			return errs.Permanent(err) // a refusal would roll the saga back, although an earlier attempt may have succeeded
		}
		if err != nil {
			return saga.Refuse(err) // nothing has been sent
		}
		output, err := c.call(ctx, message)
		if err != nil || reply == nil {
			return err
		}
		out, err := decodeValue[Out]("output", output)
		if err != nil {
			return err
		}
		call.Update(func(state *S) { reply(state, out) })
		return nil
	}
	// The participant is told of every end, so that it can drop the input and the output.
	step.Confirm = ending[S](c, actionConfirm)
	if !c.pivot {
		step.Undo = ending[S](c, actionUndo)
	}
	return step
}

func ending[S any](c *caller, end action) func(context.Context, *saga.Call[S]) error {
	return func(ctx context.Context, call *saga.Call[S]) error {
		_, err := c.call(ctx, requestOf(call, end))
		return err
	}
}

func requestOf[S any](call *saga.Call[S], a action) request {
	return request{Action: a, Key: call.Key, Saga: call.Saga, SagaID: call.ID, MustFinish: call.MustFinish && a == actionDo}
}

// encodeValue refuses a value that JSON would change, since Undo and Confirm would then get another value than Do.
func encodeValue[T any](what string, value T) (json.RawMessage, error) {
	encoded, loss, err := roundtrip.Encode(&value, maxValueBytes)
	if err != nil {
		return nil, errs.Invalid("the participant's %s does not encode: %v", what, err)
	}
	if loss != nil {
		return nil, errs.Invalid("the participant's %s would not arrive as it is: %v", what, loss)
	}
	return encoded, nil
}

// decodeValue takes a value that is absent for null. Its error quotes no value.
func decodeValue[T any](what string, encoded json.RawMessage) (T, error) {
	if len(encoded) == 0 {
		encoded = json.RawMessage("null")
	}
	value, err := roundtrip.Unmarshal[T](encoded)
	if err != nil {
		return *value, fmt.Errorf("the participant's %s does not decode: %w", what, err)
	}
	return *value, nil
}

// A caller sends one step's requests.
type caller struct {
	settings
	url string
}

func newCaller(name, address string, opts []Option) (*caller, error) {
	s, err := settingsOf(opts)
	if err != nil {
		return nil, err
	}
	// The URL is not quoted, since it may have a secret.
	parsed, err := url.Parse(address)
	if err != nil || !check.IsHTTP(parsed) {
		return nil, errs.Invalid("the participant's URL is malformed: it must start with http:// or https://, and have a host")
	}

	client := *cmp.Or(s.client, defaultClient)
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	s.client = &client
	s.participant = cmp.Or(s.participant, name)
	return &caller{settings: s, url: address}, nil
}

// call sends a request, and returns the output or what a saga is to make of the answer.
func (c *caller) call(ctx context.Context, message request) (output json.RawMessage, err error) {
	span := tracing.Span{Kind: tracing.CallParticipant, Name: c.participant, ID: message.SagaID, Action: string(message.Action)}
	err = tracing.Of(ctx).Run(ctx, span, func(ctx context.Context) (err error) {
		output, err = c.exchange(ctx, message)
		return err
	})
	return output, err
}

func (c *caller) exchange(ctx context.Context, message request) (json.RawMessage, error) {
	id := rand.Text()
	status, body, err := c.post(ctx, id, message)
	if err != nil {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		return nil, fmt.Errorf("calling the participant %q: %w", c.participant, err)
	}

	var reply answer
	isOwn := json.Unmarshal(body, &reply) == nil && reply.Answers == id
	switch {
	case isOwn && reply.Outcome == outcomeDone && status == http.StatusOK:
		return reply.Output, nil
	case isOwn && reply.Outcome == outcomeRefused && status == http.StatusConflict:
		return nil, saga.Refuse(errors.New(cmp.Or(reply.Reason, "refused")))
	case isOwn && reply.Outcome == outcomeFailed:
		err := fmt.Errorf("the participant %q answered %d: %s", c.participant, status, reply.Reason)
		if reply.Permanent {
			return nil, errs.Permanent(err)
		}
		return nil, err
	default:
		return nil, fmt.Errorf("the answer with the status %d is not that of the participant %q: check the URL, and any proxy", status, c.participant)
	}
}

func (c *caller) post(ctx context.Context, id string, message request) (status int, body []byte, err error) {
	message.Participant = c.participant
	encoded, err := json.Marshal(message)
	if err != nil {
		return 0, nil, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(encoded))
	if err != nil {
		return 0, nil, err
	}
	tracing.Of(ctx).Inject(ctx).AddTo(post.Header)
	post.Header.Set("Content-Type", contentType)
	post.Header.Set(idHeader, id)
	// Every request is safe to repeat. This has net/http repeat one whose idle connection turns out to be closed, and sends nothing.
	post.Header["Idempotency-Key"] = nil
	if err := c.signers.sign(post.Header, encoded); err != nil {
		return 0, nil, err
	}

	response, err := c.client.Do(post)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	return response.StatusCode, body, err
}
