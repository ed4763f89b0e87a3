package saga_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/saga"
)

type journey struct {
	Rooms     []string
	WantsCar  bool
	Departure time.Time
	Total     int
}

// book returns a Do that plays a call to another service.
func book(price int) func(context.Context, *saga.Call[journey]) error {
	return func(_ context.Context, call *saga.Call[journey]) error {
		call.Update(func(j *journey) { j.Total += price })
		return nil
	}
}

func unbook(context.Context, *saga.Call[journey]) error { return nil }

// withJourneys calls fn with a saga of these steps, on a new database.
func withJourneys(steps []saga.Step[journey], fn func(context.Context, *dblock.Store, *saga.Saga[journey]) error) {
	ctx := context.Background()
	db, err := connect.Open(ctx, "sqlite::memory:")
	if err != nil {
		panic(err)
	}
	defer db.Close()

	store, err := dblock.New(ctx, db)
	if err != nil {
		panic(err)
	}
	defer store.Close()

	journeys, err := saga.Open(ctx, store, "journey", steps)
	if err != nil {
		panic(err)
	}
	if err := fn(ctx, store, journeys); err != nil {
		panic(err)
	}
}

// runJourney runs one saga to its end, and prints its total.
func runJourney(first journey, steps ...saga.Step[journey]) {
	withJourneys(steps, func(ctx context.Context, _ *dblock.Store, journeys *saga.Saga[journey]) error {
		last, err := journeys.Run(ctx, "1", first)
		fmt.Println("total:", last.Total)
		return err
	})
}

func ExampleStep_parallel() {
	travel := saga.Step[journey]{
		Name: "travel",
		Parallel: []saga.Step[journey]{
			{Name: "flight", Do: book(300), Undo: unbook},
			{Name: "hotel", Do: book(200), Undo: unbook},
		},
	}
	runJourney(journey{}, travel)
	// Output: total: 500
}

func ExampleStep_forEach() {
	prices := map[string]int{"11": 90, "12": 110}

	rooms := saga.Step[journey]{
		Name:    "rooms",
		ForEach: func(j *journey) []string { return j.Rooms },
		Width:   5,
		Do: func(_ context.Context, call *saga.Call[journey]) error {
			price := prices[call.Item] // a real step would reserve the room here, under call.Key
			call.Update(func(j *journey) { j.Total += price })
			return nil
		},
		Undo: unbook,
	}
	runJourney(journey{Rooms: []string{"11", "12"}}, rooms)
	// Output: total: 200
}

func ExampleStep_conditional() {
	car := saga.Step[journey]{
		Name: "car",
		If:   func(j *journey) bool { return j.WantsCar },
		Do:   book(120),
		Undo: unbook,
	}
	runJourney(journey{WantsCar: true}, car)
	runJourney(journey{WantsCar: false}, car)
	// Output:
	// total: 120
	// total: 0
}

func ExampleStep_optional() {
	seat := saga.Step[journey]{
		Name:     "seat",
		Optional: true,
		Do: func(context.Context, *saga.Call[journey]) error {
			return saga.Refuse(errors.New("no window seat is left"))
		},
		Undo: unbook,
	}
	runJourney(journey{}, seat, saga.Step[journey]{Name: "meal", Do: book(25)})
	// Output: total: 25
}

func ExampleStep_sleeping() {
	remind := saga.Step[journey]{
		Name:      "remind",
		NotBefore: func(j *journey) time.Time { return j.Departure.Add(-24 * time.Hour) },
		Do: func(context.Context, *saga.Call[journey]) error {
			fmt.Println("you leave tomorrow")
			return nil
		},
	}
	runJourney(journey{Departure: time.Now().Add(24*time.Hour + 100*time.Millisecond)}, remind)
	// Output:
	// you leave tomorrow
	// total: 0
}

func ExampleSaga_SignalTx() {
	recordPayment := func(ctx context.Context, store *dblock.Store, journeys *saga.Saga[journey], id, receipt string) error {
		return store.Transact(ctx, func(tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, `INSERT INTO payments (receipt) VALUES (?)`, receipt); err != nil {
				return err
			}
			return journeys.SignalTx(ctx, tx, id, "paid", []byte(receipt))
		})
	}

	steps := []saga.Step[journey]{{Name: "paid", Await: true, Do: book(500)}}
	withJourneys(steps, func(ctx context.Context, store *dblock.Store, journeys *saga.Saga[journey]) error {
		err := store.Transact(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `CREATE TABLE payments (receipt TEXT)`)
			return errors.Join(err, journeys.Start(ctx, tx, "1", journey{}))
		})
		if err != nil {
			return err
		}

		_, info, err := journeys.Get(ctx, "1")
		fmt.Println(info.Standing, "at", info.Step)
		if err := errors.Join(err, recordPayment(ctx, store, journeys, "1", "r-77")); err != nil {
			return err
		}
		last, err := journeys.Run(ctx, "1", journey{})
		fmt.Println("total:", last.Total)
		return err
	})
	// Output:
	// waiting at paid
	// total: 500
}
