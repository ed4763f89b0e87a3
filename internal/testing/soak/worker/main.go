//go:build linux

// Command worker is one process of the soak. It works until its standard input
// ends, obeys the faults named there, and reports events on its standard output.
package main

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/connect"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/testdb"
)

const ttl = time.Second

type worker struct {
	engine testdb.Engine
	db     *sql.DB
	tap    *faults.Tap // on SQLite, which has no network to break
	store  *dblock.Store
	serial atomic.Int64
	// calm is set while draining, when handlers and participants no longer fail on purpose.
	calm bool
	// stopping is set once a graceful stop has begun, after which the servers are meant to return.
	stopping atomic.Bool
	// Only the main goroutine makes agents, so the seed fixes the choices of each.
	seed, agents uint64

	mu  sync.Mutex
	out *json.Encoder
}

func main() {
	engine, url := flag.String("engine", "", ""), flag.String("url", "", "")
	seed, drain := flag.Uint64("seed", 0, ""), flag.Bool("drain", false, "check that the tables come free, and exit")
	work, banks := flag.String("work", "", "any of locks, messages, sagas and xa"), flag.String("banks", "", "the addresses of xa's databases")
	flag.Parse()
	w := &worker{engine: testdb.Engine(*engine), seed: *seed, out: json.NewEncoder(os.Stdout)}
	insist(func() error { return w.open(*url) })
	var loads []load
	for name := range strings.FieldsSeq(*work) {
		insist(func() error {
			l, err := map[string]func() (load, error){
				"locks": w.locks, "messages": w.messages, "sagas": w.sagas, "xa": func() (load, error) { return w.xa(strings.Fields(*banks)) },
			}[name]()
			if err == nil {
				loads = append(loads, l)
			}
			return err
		})
	}
	if *drain {
		if err := w.drain(loads); err != nil {
			log.Fatal(err)
		}
		return
	}
	for _, l := range loads {
		for _, serve := range l.servers {
			go func() {
				err := serve(context.Background())
				if !w.stopping.Load() {
					log.Fatal(err)
				}
			}()
		}
		for i := range l.agents {
			a := w.newAgent()
			go func() {
				for {
					l.step(a, i)
				}
			}()
		}
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		w.suffer(orders.Text())
	}
}

// A load is one kind of work.
type load struct {
	// servers run all the time. Each of the agents calls step again and again.
	servers []func(context.Context) error
	agents  int
	step    func(a *agent, number int)
	// left describes the work that is still to be done, if there is any.
	left func(context.Context) (string, error)
}

// insist sits out the faults that a new worker may start in.
func insist(open func() error) {
	for tries := 0; ; tries++ {
		err := open()
		if err == nil {
			return
		}
		if tries == 600 {
			log.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (w *worker) locks() (load, error) {
	step := func(a *agent, i int) {
		if i == 10 {
			a.batch()
		} else {
			a.step(i < 5)
		}
	}
	return load{agents: 11, step: step, left: func(ctx context.Context) (string, error) {
		for _, name := range allNames() {
			if err := w.store.Do(ctx, name, func(context.Context, *dblock.Lock) error { return nil }, dblock.MaxWait(0), dblock.TTL(10*time.Second)); err != nil {
				return "", fmt.Errorf("not free a TTL after the last fault: %w", err)
			}
		}
		return "", nil
	}}, nil
}

func (w *worker) newAgent() *agent {
	a := &agent{worker: w, Rand: rand.New(rand.NewPCG(w.seed, w.agents)), known: map[string]dblock.Record{}}
	w.agents++
	return a
}

func (w *worker) open(url string) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if w.engine == testdb.SQLite {
		w.db, w.tap, err = faults.OpenTap(testdb.Database{Engine: w.engine, URL: url}.DSN())
	} else {
		w.db, err = connect.Open(ctx, url)
	}
	if err != nil {
		return err
	}
	w.db.SetMaxOpenConns(12)
	w.db.SetMaxIdleConns(12)
	w.store, err = dblock.New(ctx, w.db, dblock.WithDefaultTTL(ttl), dblock.WithReapInterval(2*time.Second), dblock.WithObserver(w.observe),
		dblock.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		_ = w.db.Close()
	}
	return err
}

func now() int64 {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &t); err != nil {
		log.Fatal(err)
	}
	return t.Nano()
}

func (w *worker) id() string { return fmt.Sprint(os.Getpid(), ".", w.serial.Add(1)) }

// report writes at once, so that a kill loses nothing.
func (w *worker) report(e history.Event) {
	w.mu.Lock()
	err := w.out.Encode(e)
	w.mu.Unlock()
	if err != nil {
		log.Fatal(err)
	}
}

// suffer inflicts a fault that must come from inside the process.
func (w *worker) suffer(fault string) {
	switch fault {
	case "request lost":
		<-w.tap.Once(faults.DropRequest)
	case "reply lost":
		<-w.tap.Once(faults.DropReply)
	case "latency":
		w.tap.Intercept(func(s faults.Statement) error {
			if s.Commits {
				defer time.Sleep(120 * time.Millisecond)
			}
			return s.Run()
		})
		// Left to chance, a worker this slow would seldom win a lock that others want next.
		a := w.newAgent()
		go func() { _ = a.tried(context.Background(), a.name("bulk")) }()
		time.Sleep(500 * time.Millisecond)
		w.tap.Intercept(nil)
	case "file full":
		for _, size := range []uint64{1, unix.RLIM_INFINITY} {
			if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}); err != nil {
				log.Fatal(err)
			}
			time.Sleep(200 * time.Millisecond)
		}
	case "pool used up":
		w.fillPool()
	case "graceful stop":
		w.stopGracefully()
	default:
		log.Fatal("no such fault: ", fault)
	}
	w.report(history.Event{Kind: history.Fault, Name: fault})
}

// drain runs a TTL after every other worker was killed.
func (w *worker) drain(loads []load) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	w.calm = true
	for _, l := range loads {
		serving, stop := context.WithCancel(ctx)
		var servers sync.WaitGroup
		for _, serve := range l.servers {
			servers.Go(func() { _ = serve(serving) }) // if it fails, its work is left
		}
		left, err := l.left(ctx)
		for left != "" && err == nil && async.Sleep(ctx, 100*time.Millisecond) {
			left, err = l.left(ctx)
		}
		if stop(); left != "" || err != nil {
			return fmt.Errorf("the work did not drain: %s: %w", left, cmp.Or(err, ctx.Err()))
		}
		servers.Wait()
	}
	for {
		var left int
		err := w.db.QueryRowContext(ctx, `SELECT (SELECT COUNT(*) FROM dblock_locks) + (SELECT COUNT(*) FROM dblock_guards)`).Scan(&left)
		if err != nil && !strings.Contains(err.Error(), "locked") {
			return fmt.Errorf("the tables did not drain: %w", err)
		}
		if err == nil && left == 0 {
			return w.store.Close()
		}
		time.Sleep(100 * time.Millisecond)
	}
}
