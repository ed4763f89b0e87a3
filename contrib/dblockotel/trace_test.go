package dblockotel_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockotel"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/saga/sagahttp"
	"github.com/dblock/dblock/webhook"
)

// instrument returns the option for a store whose spans go to a new recorder.
func instrument() (dblock.Option, *tracetest.SpanRecorder, trace.Tracer) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	withBaggage := propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	return dblockotel.Instrument(dblockotel.WithTracerProvider(provider), dblockotel.WithPropagator(withBaggage)), recorder, provider.Tracer("test")
}

// openTrips opens a saga with two branches, of which one calls a participant.
func openTrips(ctx context.Context, store *dblock.Store, participantURL string) (*saga.Saga[int], error) {
	return saga.Open(ctx, store, "trip", []saga.Step[int]{{Name: "book", Parallel: []saga.Step[int]{
		{Name: "flight", Do: func(context.Context, *saga.Call[int]) error { return nil }},
		sagahttp.Step[int]("hotel", participantURL, func(*saga.Call[int]) int { return 0 }, nil),
	}}})
}

// sagaProcess drives the sagas. Once the test proceeds, it prints each of its spans' id, parent and name.
var sagaProcess = harness.NewProgram("sagas", func(child *harness.ChildEnv) error {
	option, recorder, _ := instrument()
	store, err := dblock.New(child.Ctx, child.DB, option)
	if err != nil {
		return err
	}
	trips, err := openTrips(child.Ctx, store, child.Args[0])
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(child.Ctx)
	defer stop()
	go func() {
		child.WaitForTest()
		stop()
	}()
	err = store.Serve(ctx, 10*time.Second, trips.Work)
	for _, span := range recorder.Ended() {
		fmt.Printf("%s %s %q\n", span.SpanContext().SpanID(), span.Parent().SpanID(), span.Name())
	}
	return err
})

func TestOneTraceRunsFromARequestToAWebhook(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		option, recorder, tracer := instrument()
		store := env.Store(option)
		box, err := outbox.Open(env.Ctx, store)
		env.NoError(err)
		sender, err := webhook.Open(env.Ctx, store)
		env.NoError(err)
		mux := http.NewServeMux()
		server := httptest.NewServer(mux)
		defer server.Close()
		trips, err := openTrips(env.Ctx, store, server.URL+"/hotel")
		env.NoError(err)

		hotel, err := sagahttp.Handler(env.Ctx, store, "hotel", sagahttp.Participant[int, int]{
			Do: func(ctx context.Context, tx *sql.Tx, _ int) (int, error) {
				env.Assert().Equal("ada", baggage.FromContext(ctx).Member("user").Value())
				return 0, sender.Send(ctx, tx, webhook.Notice{Endpoint: "guest", ID: "1"})
			},
		}, sagahttp.TrustCallers())
		env.NoError(err)
		mux.Handle("/hotel", hotel)
		mux.HandleFunc("/trips", func(_ http.ResponseWriter, r *http.Request) {
			ctx, span := tracer.Start(propagation.Baggage{}.Extract(r.Context(), propagation.HeaderCarrier(r.Header)), "POST /trips")
			defer span.End()
			env.Assert().NoError(box.PublishNow(ctx, outbox.Message{Topic: "requests"}))
		})
		received := make(chan http.Header, 1)
		mux.HandleFunc("/guest", func(_ http.ResponseWriter, r *http.Request) { received <- r.Header })

		env.Start(func(ctx context.Context) error {
			return box.Consume(ctx, "requests", "booker", func(ctx context.Context, _ *outbox.Delivery) error {
				return store.Transact(ctx, func(tx *sql.Tx) error { return trips.Start(ctx, tx, "1", 7) })
			})
		})
		env.Start(func(ctx context.Context) error {
			return sender.Deliver(ctx, func(context.Context, string) (webhook.Endpoint, error) {
				return webhook.Endpoint{URL: server.URL + "/guest", Secrets: []string{"c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"}}, nil
			}, webhook.AllowPrivate())
		})
		driver := env.StartChild(sagaProcess, server.URL+"/hotel")

		request := httptest.NewRequestWithContext(env.Ctx, http.MethodPost, "/trips", nil)
		request.Header.Set("Baggage", "user=ada")
		mux.ServeHTTP(httptest.NewRecorder(), request)
		header := harness.Await(env, received)
		state, err := trips.Wait(env.Ctx, "1")
		env.NoError(err)
		env.Equal(7, state)
		driver.Proceed()
		env.NoError(store.Shutdown(env.Ctx))

		spans := spanTree{}
		for _, span := range recorder.Ended() {
			spans[span.SpanContext().SpanID().String()] = spanNode{name: span.Name(), parent: span.Parent().SpanID().String()}
			env.Equal(header.Get("traceparent")[3:35], span.SpanContext().TraceID().String(), span.Name())
		}
		for driver.Output.Scan() {
			var id string
			var node spanNode
			_, err := fmt.Sscanf(driver.Output.Text(), "%s %s %q", &id, &node.parent, &node.name)
			env.NoError(err)
			spans[id] = node
		}

		toSaga := []string{"POST /trips", "send requests", "process requests", "saga trip"}
		env.Equal(append(toSaga, "do trip/hotel", "do hotel", "do hotel", "send webhook", "deliver webhook"), spans.pathTo(header.Get("traceparent")[36:52]))
		env.Equal(append(toSaga, "do trip/flight"), spans.pathTo(spans.idOf("do trip/flight")))
		env.Empty(header.Get("Baggage"), "the receiver is another party")
	})
}

type spanNode struct{ name, parent string }

// A spanTree has spans by their ids.
type spanTree map[string]spanNode

func (tree spanTree) pathTo(id string) []string {
	node, found := tree[id]
	if !found {
		return nil
	}
	return append(tree.pathTo(node.parent), node.name)
}

func (tree spanTree) idOf(name string) string {
	for id, node := range tree {
		if node.name == name {
			return id
		}
	}
	return ""
}

func TestARelaysSpanLinksToItsMessages(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		option, recorder, _ := instrument()
		box, err := outbox.Open(env.Ctx, env.Store(option))
		env.NoError(err)
		own := map[string]string{"a": "b"}
		env.NoError(box.PublishNow(env.Ctx, outbox.Message{Topic: "t", Headers: own}))
		env.Len(own, 1, "the caller's map stays as it is")
		env.Start(func(ctx context.Context) error {
			return box.Relay(ctx, "t", "g", func(context.Context, []outbox.Message) error { return dblock.Permanent(sql.ErrNoRows) })
		})

		env.Until("both spans have ended", func() bool { return len(recorder.Ended()) == 2 })
		sent, processed := recorder.Ended()[0], recorder.Ended()[1]
		env.Equal(trace.SpanKindProducer, sent.SpanKind())
		env.Equal(sent.SpanContext().SpanID(), processed.Links()[0].SpanContext.SpanID())
		env.Equal(codes.Error, processed.Status().Code)
		env.True(slices.Contains(processed.Attributes(), attribute.String("messaging.consumer.group.name", "g")))
	})
}
