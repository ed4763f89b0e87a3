// Booking books three trips on a temporary SQLite file: one succeeds, one is rolled back, and one outlasts a restart.
//
// A trip books a flight and a hotel at the same time, reserves each of several rooms, rents a car only if asked, carries on
// when a seat cannot be had, and sends a reminder the day before it starts. trip.go has those steps.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/saga"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "dblock-booking-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	url := "sqlite:" + filepath.Join(dir, "trips.db")
	services := &agency{out: out, soldOut: []string{"seat 1A", "room 13"}, booked: map[string]string{}}

	err = withProcess(ctx, url, services, func(trips *saga.Saga[trip]) error {
		fmt.Fprintln(out, "Lisbon, tomorrow, with a car and a seat that is sold out:")
		lisbon := newTrip("TP 1351", "Alfama", "11", "12")
		lisbon.WantsCar = true
		lisbon.Seat = "1A"
		if err := book(ctx, out, trips, "lisbon", lisbon); err != nil {
			return err
		}

		fmt.Fprintln(out, "Oslo, with a room that is sold out:")
		if err := book(ctx, out, trips, "oslo", newTrip("SK 806", "Fjord", "12", "13")); err != nil {
			return err
		}

		fmt.Fprintln(out, "Kyoto, whose reminder is not due yet:")
		return bookUntilAsleep(ctx, out, trips, "kyoto")
	})
	if err != nil {
		return err
	}

	fmt.Fprintln(out, "The service restarts, and its worker finds Kyoto in the database:")
	return withProcess(ctx, url, services, func(trips *saga.Saga[trip]) error {
		go func() { _ = trips.Work(ctx) }() // it ends with the store
		state, err := trips.Wait(ctx, "kyoto")
		return report(out, state, err)
	})
}

// withProcess opens all that a process of the service has, and closes it again once fn has returned.
func withProcess(ctx context.Context, url string, services *agency, fn func(*saga.Saga[trip]) error) error {
	db, err := connect.Open(ctx, url)
	if err != nil {
		return err
	}
	defer db.Close()

	store, err := dblock.New(ctx, db)
	if err != nil {
		return err
	}
	defer store.Close()

	trips, err := saga.Open(ctx, store, "trip", tripSteps(services))
	if err != nil {
		return err
	}
	return fn(trips)
}

// newTrip returns a trip that leaves in a day, so its reminder is due at once.
func newTrip(flight, hotel string, rooms ...string) trip {
	return trip{Flight: flight, Hotel: hotel, Rooms: rooms, Seat: "23C", Departure: time.Now().Add(24 * time.Hour), Prices: map[string]int{}}
}

func book(ctx context.Context, out io.Writer, trips *saga.Saga[trip], id string, wanted trip) error {
	state, err := trips.Run(ctx, id, wanted)
	return report(out, state, err)
}

func report(out io.Writer, state trip, err error) error {
	switch {
	case errors.Is(err, saga.ErrAborted):
		fmt.Fprintf(out, "  => rolled back, with %d to pay\n", state.total())
	case err == nil:
		fmt.Fprintf(out, "  => done, with %d to pay\n", state.total())
	default:
		return err
	}
	return nil
}

// bookUntilAsleep starts a trip whose reminder is due in two seconds, and returns once the saga is sleeping.
func bookUntilAsleep(ctx context.Context, out io.Writer, trips *saga.Saga[trip], id string) error {
	wanted := newTrip("JL 44", "Gion", "7")
	wanted.Departure = wanted.Departure.Add(2 * time.Second)
	go func() { _, _ = trips.Run(ctx, id, wanted) }() // the store closes before the saga ends

	for {
		state, info, err := trips.Get(ctx, id)
		if err != nil && !errors.Is(err, dblock.ErrNotFound) {
			return err
		}
		if info.Standing == saga.Waiting || info.Standing == saga.Done {
			fmt.Fprintf(out, "  => %s, with %d to pay\n", info.Standing, state.total())
			return nil
		}
		time.Sleep(10 * time.Millisecond)
	}
}
