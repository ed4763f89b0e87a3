//go:build linux

// Command worker is one process of the soak. It runs the workloads that -work names, until its standard input ends.
// Each line of that input names a fault for the worker to inflict on itself. Each line of its output is a history.Event, as JSON.
//
// Errors from dblock are expected, since the faults cause them. The worker reports only what it knows to be true, and leaves
// the verdict to the checker.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
)

var (
	engineFlag = flag.String("engine", "", "")
	urlFlag    = flag.String("url", "", "")
	seedFlag   = flag.Uint64("seed", 0, "")
	drainFlag  = flag.Bool("drain", false, "check that the tables come free, and exit")
	workFlag   = flag.String("work", "", "any of locks, messages, sagas, limits, undo and xa")
	banksFlag  = flag.String("banks", "", "the addresses of the databases of undo or xa")
)

func main() {
	flag.Parse()
	w := &worker{
		engine: testdb.Engine(*engineFlag),
		seed:   *seedFlag,
		output: json.NewEncoder(os.Stdout),
	}
	retryOrExit(func() error { return w.openStore(*urlFlag) })

	var workloads []workload
	for name := range strings.FieldsSeq(*workFlag) {
		retryOrExit(func() error {
			opened, err := w.openWorkload(name)
			if err != nil {
				return err
			}
			workloads = append(workloads, opened)
			return nil
		})
	}

	if *drainFlag {
		if err := w.drain(workloads); err != nil {
			log.Fatal(err)
		}
		return
	}

	for _, load := range workloads {
		w.start(load)
	}
	orders := bufio.NewScanner(os.Stdin)
	for orders.Scan() {
		w.inflict(orders.Text())
	}
}

// retryOrExit tries for a minute or more, since a worker may be started in the middle of a fault.
func retryOrExit(open func() error) {
	const retries = 600
	err := open()
	for retry := 0; err != nil && retry < retries; retry++ {
		time.Sleep(100 * time.Millisecond)
		err = open()
	}
	if err != nil {
		log.Fatal(err)
	}
}

// A workload is one kind of work.
type workload struct {
	// loops are the calls that run until their context ends, such as Consume.
	loops []func(context.Context) error
	// steps each get an agent, which calls its step again and again.
	steps []func(*agent)
	// unfinished describes the work that is still to be done. It returns "" if there is none.
	unfinished func(context.Context) (string, error)
	// finalReport, if it is set, reports what can be known only once no work is left.
	finalReport func(context.Context) error
}

func (w *worker) openWorkload(name string) (workload, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()

	switch name {
	case protocol.Locks:
		return w.locksWorkload(), nil
	case protocol.Messages:
		return w.openMessages(ctx)
	case protocol.Sagas:
		return w.openSagas(ctx)
	case protocol.Limits:
		return w.openLimits(ctx)
	case protocol.Undo:
		return w.openWallets(ctx, strings.Fields(*banksFlag))
	case protocol.XA:
		return w.openXA(ctx, strings.Fields(*banksFlag))
	default:
		panic(fmt.Sprint("no such workload: ", name))
	}
}

// start runs a workload in the background, for as long as the process lives.
func (w *worker) start(load workload) {
	for _, loop := range load.loops {
		go func() {
			err := loop(context.Background())
			if !w.stopping.Load() {
				log.Fatal(err) // no fault may end a loop
			}
		}()
	}

	for _, step := range load.steps {
		a := w.newAgent()
		go func() {
			for {
				step(a)
			}
		}()
	}
}
