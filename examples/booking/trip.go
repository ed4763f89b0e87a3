package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/saga"
)

// A trip is the saga's state.
type trip struct {
	Flight    string
	Hotel     string
	Rooms     []string
	WantsCar  bool
	Seat      string
	Departure time.Time

	// Prices has what each booking that stands has cost.
	Prices map[string]int
}

func (t trip) total() (sum int) {
	for _, price := range t.Prices {
		sum += price
	}
	return sum
}

type call = saga.Call[trip]

// tripSteps book everything that a trip needs, and then sleep until the day before it.
func tripSteps(agency *agency) []saga.Step[trip] {
	flight := agency.step("flight", 300, func(c *call) string { return "flight " + c.State.Flight })
	hotel := agency.step("hotel", 20, func(c *call) string { return "hotel " + c.State.Hotel })

	rooms := agency.step("rooms", 90, func(c *call) string { return "room " + c.Item })
	rooms.ForEach = func(t *trip) []string { return t.Rooms }

	car := agency.step("car", 120, func(*call) string { return "a car" })
	car.If = func(t *trip) bool { return t.WantsCar }

	seat := agency.step("seat", 15, func(c *call) string { return "seat " + c.State.Seat })
	seat.Optional = true

	remind := saga.Step[trip]{
		Name:      "remind",
		NotBefore: func(t *trip) time.Time { return t.Departure.Add(-24 * time.Hour) },
		Do: func(_ context.Context, c *call) error {
			agency.say("reminder: flight %s leaves tomorrow", c.State.Flight)
			return nil
		},
	}
	return []saga.Step[trip]{{Name: "travel", Parallel: []saga.Step[trip]{flight, hotel}}, rooms, car, seat, remind}
}

// An agency plays the services that a real trip would call.
type agency struct {
	out     io.Writer
	soldOut []string

	mu sync.Mutex
	// booked has what stands, by the key of the call that has booked it. So a call that is repeated books nothing more.
	booked map[string]string
}

// step returns a step that books one thing. Branches run side by side, so they change the state through Update.
func (a *agency) step(name string, price int, thing func(*call) string) saga.Step[trip] {
	return saga.Step[trip]{
		Name:    name,
		Timeout: 10 * time.Second,
		Do: func(_ context.Context, c *call) error {
			c.Update(func(t *trip) { t.Prices[thing(c)] = price })
			return a.book(c.Key, thing(c))
		},
		Undo: func(_ context.Context, c *call) error {
			c.Update(func(t *trip) { delete(t.Prices, thing(c)) })
			a.cancel(c.Key)
			return nil
		},
	}
}

func (a *agency) book(key, thing string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if slices.Contains(a.soldOut, thing) {
		a.say("%s is sold out", thing)
		return saga.Refuse(errors.New(thing + " is sold out"))
	}
	if a.booked[key] == "" {
		a.booked[key] = thing
		a.say("booked %s", thing)
	}
	return nil
}

func (a *agency) cancel(key string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if thing := a.booked[key]; thing != "" {
		delete(a.booked, key)
		a.say("cancelled %s", thing)
	}
}

func (a *agency) say(format string, args ...any) { fmt.Fprintf(a.out, "  "+format+"\n", args...) }
