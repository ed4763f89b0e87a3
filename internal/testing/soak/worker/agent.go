//go:build linux

package main

import (
	"math/rand/v2"
	"time"

	"github.com/dblock/dblock"
)

// An agent is one goroutine of a workload, with random choices that follow from the worker's seed.
type agent struct {
	*worker
	random *rand.Rand

	// lastRecord is what the agent's last call on a record showed, if that call got an outcome. lastKey is that record's key.
	lastKey    string
	lastRecord dblock.Record
}

func (w *worker) newAgent() *agent {
	a := &agent{worker: w, random: rand.New(rand.NewPCG(w.seed, w.agentsMade))}
	w.agentsMade++
	return a
}

// oneIn reports true once in n calls.
func (a *agent) oneIn(n int) bool { return a.random.IntN(n) == 0 }

// upTo returns a random duration below the limit.
func (a *agent) upTo(limit time.Duration) time.Duration {
	return time.Duration(a.random.Int64N(int64(limit)))
}

// pick returns one of the choices at random.
func pick[T any](a *agent, choices ...T) T { return choices[a.random.IntN(len(choices))] }
