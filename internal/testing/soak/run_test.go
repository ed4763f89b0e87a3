//go:build linux

package soak

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/migrations"
)

// ttl is that of the workers' locks.
const ttl = time.Second

// A run is one soak of one database.
type run struct {
	t       *testing.T
	program string
	// loads are the kinds of work, and banks the databases of xa's.
	loads    string
	banks    []testdb.Database
	database testdb.Database
	db       *sql.DB
	seats    [4]seat
	faults   []fault
	// quota is how often a fault must happen, if that is more than once.
	quota map[string]int
	// spacing is the number of grants for each fault, or 0 for as many faults as can be.
	spacing int
	// upheavals are called in turn. The grants are counted anew after each, and the next waits for half of them.
	upheavals []func()
	// locksOnly is for a set-up in which the manual promises nothing of what a swap or a run reports.
	locksOnly bool
	// pooler, if set, is restarted whenever it crashes under the faults.
	pooler *testdb.Server

	mu       sync.Mutex
	events   []history.Event
	reports  int // of holds: two for each grant, or one if its worker was killed
	suffered map[string]int
	hired    uint64
}

// A seat has one worker at a time, and one fault at a time.
type seat struct {
	sync.Mutex
	url   string
	proxy *faults.Proxy
	// banks has the addresses of xa's, and toBanks the proxies at those.
	banks   string
	toBanks []*faults.Proxy
	cmd     *exec.Cmd
	orders  io.Writer
	// stopped is closed when the worker has stopped gracefully, and gone when its process has ended.
	stopped, gone chan struct{}
}

func newRun(t *testing.T, program string) *run {
	return &run{t: t, program: program, loads: "locks messages sagas", quota: map[string]int{}, suffered: map[string]int{}}
}

const ledger = `CREATE TABLE ledger (name VARCHAR(40), paid BIGINT, credited BIGINT, frozen BIGINT`

func (r *run) use(d testdb.Database) {
	r.database, r.db = d, d.Open(r.t)
	r.db.SetMaxIdleConns(0) // they would not survive the faults
	require.NoError(r.t, migrations.Apply(r.t.Context(), r.db, d.Engine.Dialect(), ""))
	for _, line := range []migrations.Line{migrations.Outbox, migrations.Barrier, migrations.Saga, migrations.XA} {
		require.NoError(r.t, line.Apply(r.t.Context(), r.db, d.Engine.Dialect(), ""))
	}
	// MySQL's clusters need a primary key. It must not be one that would refuse what the checker looks for.
	key := ""
	if d.Engine.Dialect() == dialect.MySQL {
		key = ", id BIGINT AUTO_INCREMENT PRIMARY KEY"
	}
	require.NoError(r.t, d.Exec(
		`CREATE TABLE turns (name VARCHAR(9) PRIMARY KEY, n BIGINT)`,
		`INSERT INTO turns VALUES ('mixed0', 0), ('mixed1', 0), ('mixed2', 0), ('mixed3', 0), ('mixed4', 0), ('mixed5', 0),
			('key0', 0), ('key1', 0), ('key2', 0), ('key3', 0), ('key4', 0)`,
		`CREATE TABLE published (name VARCHAR(9), n BIGINT, message VARCHAR(40)`+key+`)`,
		`CREATE TABLE consumed (name VARCHAR(9), n BIGINT, message VARCHAR(40)`+key+`)`,
		ledger+key+`)`,
		`CREATE TABLE writes (name VARCHAR(9), n BIGINT, fence BIGINT`+key+`)`,
		`CREATE TABLE effects (name VARCHAR(40)`+key+`)`))
	for i := range r.seats {
		r.seats[i].url = d.URL
	}
	r.faults = r.processFaults()
}

func (r *run) command(url string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(r.t.Context(), r.program, append(args, "-work", r.loads, "-engine", string(r.database.Engine), "-url", url)...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, testdb.ChildAttributes()
	return cmd
}

// hire starts a worker. It may be called from any goroutine.
func (r *run) hire(s *seat) {
	r.mu.Lock()
	r.hired++
	cmd := r.command(s.url, "-banks", s.banks, "-seed", fmt.Sprint(*seed<<20+r.hired))
	r.mu.Unlock()
	orders, _ := cmd.StdinPipe() // any failure is also Start's
	reports, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		panic(err)
	}
	stopped, gone := make(chan struct{}), make(chan struct{})
	s.cmd, s.orders, s.stopped, s.gone = cmd, orders, stopped, gone
	go func() {
		defer close(gone)
		r.listen(reports, stopped)
		assert.EqualError(r.t, cmd.Wait(), "signal: killed", "a worker ended by itself")
	}()
}

// listen notes a worker's events, and closes stopped if the worker reports a graceful stop.
func (r *run) listen(reports io.Reader, stopped chan<- struct{}) {
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		var e history.Event
		if assert.NoError(r.t, json.Unmarshal(lines.Bytes(), &e)) {
			r.note(e)
		}
		if e.Kind == history.Fault && e.Name == "graceful stop" {
			close(stopped)
		}
	}
}

func (s *seat) fire() {
	_ = s.cmd.Process.Kill()
	<-s.gone
}

func (r *run) note(e history.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch e.Kind {
	case history.Fault:
		r.suffered[e.Name]++
		return
	case history.Hold:
		r.reports++
	case history.Handle, history.Call, history.Ended:
		if !r.has("locks") { // these then stand for grants
			r.reports += 2
		}
	}
	r.events = append(r.events, e)
}

func (r *run) has(load string) bool { return strings.Contains(r.loads, load) }

func (r *run) seen(kinds ...history.Kind) []history.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e history.Event) bool { return !slices.Contains(kinds, e.Kind) })
}

// progress never counts more than there have been. kinds are those that have met their quota.
func (r *run) progress() (grants, faults, kinds int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, n := range r.suffered {
		if faults += n; n >= r.quota[name] {
			kinds++
		}
	}
	return r.reports / 2, faults, kinds
}

// work runs workers and faults until enough says so, and then kills the workers.
func (r *run) work(enough func() bool) {
	for i := range r.seats {
		r.hire(&r.seats[i])
		defer r.seats[i].fire()
	}
	ctx, stop := context.WithTimeout(r.t.Context(), *limit)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { r.inflict(ctx, rand.New(rand.NewPCG(*seed, 0))) })
	for !enough() && !r.t.Failed() {
		require.NoError(r.t, ctx.Err(), "seed %d: out of time", *seed)
		time.Sleep(250 * time.Millisecond)
	}
}

func (r *run) soak(wantGrants, wantFaults int) {
	began := time.Now()
	r.spacing = wantGrants / wantFaults
	before := 0
	r.work(func() bool {
		if r.pooler != nil && r.pooler.Exited() {
			r.t.Log("restarting the pooler, which crashed")
			require.NoError(r.t, r.pooler.Restart())
		}
		grants, faults, kinds := r.progress()
		if len(r.upheavals) > 0 && grants-before > wantGrants/2 {
			r.upheavals[0]()
			r.upheavals = r.upheavals[1:]
			before, _, _ = r.progress()
		}
		return len(r.upheavals) == 0 && grants-before >= wantGrants && faults >= wantFaults && kinds == len(r.faults)
	})
	took := time.Since(began)

	r.drain()
	judged := r.history()
	if r.locksOnly {
		judged = slices.DeleteFunc(judged, func(e history.Event) bool {
			return e.Kind != history.Hold && e.Kind != history.Write && e.Kind != history.Effect
		})
	}
	require.NoError(r.t, history.Check(judged, true), "seed %d", *seed)
	counts := map[history.Kind]int{}
	for _, e := range r.history() {
		counts[e.Kind]++
	}
	for load, kinds := range map[string][]history.Kind{
		"locks": {history.Write, history.Effect, history.Ran, history.Swap, history.Get}, "messages": {history.Published, history.Relayed, history.RelayedLate},
		"sagas": {history.Move, history.Ended}, "xa": {history.Move, history.Ended},
	} {
		for _, kind := range kinds {
			require.True(r.t, counts[kind] > 0 || !r.has(load), "there was no %s to check", kind)
		}
	}
	fills := r.seen(history.FullPool)
	losses := slices.DeleteFunc(slices.Clone(fills), func(e history.Event) bool { return !e.Refused })
	r.t.Logf("%d of %d full pools met another fault, and cost a lock", len(losses), len(fills))
	grants, faults, _ := r.progress()
	r.t.Logf("seed %d, %v: %d grants, %d guarded writes, %d jobs, %d messages, %d transfers, %d faults %v", *seed, took.Round(time.Second),
		grants, counts[history.Write], counts[history.Effect], counts[history.Published], counts[history.Ended], faults, r.suffered)
}

// drain has one worker, with no faults, finish what the others have left.
func (r *run) drain() {
	// Once the proxies have cut their connections, nothing more can land.
	for i := range r.seats {
		for _, p := range append(r.seats[i].toBanks, r.seats[i].proxy) {
			if p != nil {
				p.Reset()
			}
		}
	}
	time.Sleep(ttl + 100*time.Millisecond)
	var banks string
	for _, b := range r.banks {
		banks += " " + b.URL
	}
	reports, err := r.command(r.database.URL, "-drain", "-banks", banks).Output()
	require.NoError(r.t, err, "seed %d", *seed)
	r.listen(bytes.NewReader(reports), nil)
}

// history returns what the workers have reported, and then what the databases have.
func (r *run) history() []history.Event {
	r.mu.Lock()
	events := slices.Clone(r.events)
	r.mu.Unlock()
	collect := func(db *sql.DB, kind history.Kind, query string, fields func(*history.Event) []any) {
		rows, err := db.QueryContext(r.t.Context(), query)
		require.NoError(r.t, err)
		defer rows.Close()
		for rows.Next() {
			e := history.Event{Kind: kind}
			require.NoError(r.t, rows.Scan(append([]any{&e.Name}, fields(&e)...)...))
			events = append(events, e)
		}
		require.NoError(r.t, rows.Err())
	}
	message := func(e *history.Event) []any { return []any{&e.Fence, &e.Value} }
	collect(r.db, history.Write, `SELECT name, n, fence FROM writes`, func(e *history.Event) []any { return []any{&e.From, &e.Fence} })
	collect(r.db, history.Effect, `SELECT name FROM effects`, func(*history.Event) []any { return nil })
	collect(r.db, history.Consumed, `SELECT name, n, message FROM consumed`, message)
	collect(r.db, history.Published, `SELECT name, n, message FROM published`, message)
	ledgers := []*sql.DB{r.db}
	for i := 1; i < len(r.banks); i++ {
		ledgers = append(ledgers, r.banks[i].Open(r.t))
	}
	for _, db := range ledgers {
		collect(db, history.Move, `SELECT name, paid, credited, frozen FROM ledger`, func(e *history.Event) []any { return []any{&e.Paid, &e.Credited, &e.Frozen} })
	}
	return events
}
