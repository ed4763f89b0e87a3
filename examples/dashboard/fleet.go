package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/undo"
	"github.com/dblock/dblock/webhook"
)

// A fleet books a trip every two seconds. Some of the trips meet trouble, by their numbers.
type fleet struct {
	db    *sql.DB
	store *dblock.Store
	url   string

	booked *outbox.Topic[trip]
	sender *webhook.Sender
	trips  *saga.Saga[trip]
	// failed has the work that has failed once, and so will succeed next time.
	failed sync.Map
}

type trip struct {
	Number int
	Guest  string
}

// failOnce gives a permanent error the first time that it is asked about some work, if that work is unlucky.
func (f *fleet) failOnce(unlucky bool, work, reason string) error {
	if !unlucky {
		return nil
	}
	if _, again := f.failed.LoadOrStore(work, nil); again {
		return nil
	}
	return dblock.Permanent(errors.New(reason))
}

func (f *fleet) open(ctx context.Context, mux *http.ServeMux) error {
	if _, err := f.db.ExecContext(ctx, `CREATE TABLE seats (trip INTEGER PRIMARY KEY, guest TEXT)`); err != nil {
		return err
	}
	box, boxErr := outbox.Open(ctx, f.store)
	log, logErr := undo.Open(ctx, f.store)
	sender, senderErr := webhook.Open(ctx, f.store)
	if err := errors.Join(boxErr, logErr, senderErr); err != nil {
		return err
	}
	f.booked = outbox.NewTopic[trip](box, "trips")
	f.sender = sender

	mux.HandleFunc("POST /hooks/{partner}", func(w http.ResponseWriter, r *http.Request) {
		if f.failOnce(r.PathValue("partner") == "loyalty-club", r.Header.Get("Webhook-Id")+" notice", "gone") != nil {
			w.WriteHeader(http.StatusGone)
		}
	})
	var err error
	f.trips, err = saga.Open(ctx, f.store, "trip", f.steps(log))
	return err
}

func (f *fleet) steps(log *undo.Log) []saga.Step[trip] {
	takeAMoment := func(context.Context, *saga.Call[trip]) error {
		time.Sleep(300 * time.Millisecond)
		return nil
	}
	cancelHotel := func(_ context.Context, call *saga.Call[trip]) error {
		return f.failOnce(call.State.Number%40 == 1, call.Key, "the hotel's API answered 503")
	}
	seat := undo.Step(log, "seat", func(ctx context.Context, call *saga.Call[trip], tx *undo.Tx) error {
		_, err := tx.Insert(ctx, "seats", map[string]any{"trip": call.State.Number, "guest": call.State.Guest})
		return err
	})
	pay := func(ctx context.Context, call *saga.Call[trip]) error {
		var err error
		if call.State.Number%40 == 2 { // other code changes the seat, so its undo will meet a conflict
			_, err = f.db.ExecContext(ctx, `UPDATE seats SET guest = 'an upgraded guest' WHERE trip = ?`, call.State.Number)
		}
		if err == nil && call.State.Number%10 <= 2 {
			return saga.Refuse(errors.New("the card was declined"))
		}
		return err
	}
	inAMinute := func(*trip) time.Time { return time.Now().Add(time.Minute) }

	return []saga.Step[trip]{
		seat,
		{Name: "book", Parallel: []saga.Step[trip]{
			{Name: "flight", Do: takeAMoment, Undo: takeAMoment},
			{Name: "hotel", Do: takeAMoment, Undo: cancelHotel, Backoff: []time.Duration{time.Hour}},
			{Name: "car", Do: takeAMoment, Undo: takeAMoment},
		}},
		{Name: "pay", Do: pay},
		{Name: "remind", NotBefore: inAMinute, Do: takeAMoment},
	}
}

func (f *fleet) workers() []func(context.Context) error {
	lookup := func(_ context.Context, partner string) (webhook.Endpoint, error) {
		address, err := url.JoinPath(f.url, "hooks", partner)
		return webhook.Endpoint{URL: address, Secrets: []string{"ZGVtbw=="}}, err
	}
	mail := func(_ context.Context, t trip, d *outbox.Delivery) error {
		return f.failOnce(t.Number%20 == 1, d.ID, "the mailbox is full")
	}
	export := func(_ context.Context, attempt *dblock.Attempt) error {
		return f.failOnce(attempt.Scheduled.Second()%30 < 10, attempt.Run, "the warehouse is read-only")
	}
	lead := func(ctx context.Context, _ *dblock.Lock) error {
		<-ctx.Done()
		return nil
	}
	campaign := func(ctx context.Context) error {
		return f.store.Lead(ctx, "pricing/leader", lead, dblock.KeepCampaigning(), dblock.Note("recomputes the fares"))
	}

	return []func(context.Context) error{
		f.bookTrips, f.trips.Work, campaign, campaign,
		func(ctx context.Context) error { return f.booked.Consume(ctx, "mailer", mail) },
		func(ctx context.Context) error {
			return f.booked.Consume(ctx, "partners", f.tellPartners, outbox.Rate(25, time.Minute))
		},
		func(ctx context.Context) error {
			return f.sender.Deliver(ctx, lookup, webhook.AllowPrivate(), webhook.KeepBodies())
		},
		func(ctx context.Context) error { return f.store.Schedule(ctx, "export", "@every 5s", export) },
	}
}

func (f *fleet) bookTrips(ctx context.Context) error {
	for number := 1; ; number++ {
		t := trip{Number: number, Guest: fmt.Sprint("guest ", number)}
		id := fmt.Sprint(1000 + number)
		err := f.store.Transact(ctx, func(tx *sql.Tx) error {
			return errors.Join(
				f.trips.Start(ctx, tx, id, t),
				f.booked.Publish(ctx, tx, id, t),
				f.booked.Publish(ctx, tx, id+"/survey", t, outbox.Delay(2*time.Minute)),
			)
		})
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(2 * time.Second):
		}
	}
}

func (f *fleet) tellPartners(ctx context.Context, t trip, d *outbox.Delivery) error {
	partner := "insurer"
	if t.Number%20 == 1 {
		partner = "loyalty-club"
	}
	return f.store.Transact(ctx, func(tx *sql.Tx) error {
		return f.sender.Send(ctx, tx, webhook.Notice{Endpoint: partner, ID: d.ID, Body: d.Payload})
	})
}
