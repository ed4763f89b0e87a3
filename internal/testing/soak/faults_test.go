//go:build linux

package soak

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/dialect"
	"github.com/dblock/dblock/internal/async"
	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/testdb"
)

type fault struct {
	name   string
	weight int
	// do inflicts the fault and then mends it. It reports whether it happened. x is a seeded number from 0 to 1.
	do func(s *seat, x float64) bool
}

// makeHeavy favours the faults that end or stop a process, and has the run go on until there have been many of each.
func (r *run) makeHeavy() {
	for i, f := range r.faults {
		switch f.name {
		case "server killed":
			r.faults[i].weight, r.quota[f.name] = 40, 36
		case "worker killed", "worker stopped":
			r.faults[i].weight, r.quota[f.name] = 160, 200
		}
	}
}

func part(d time.Duration, x float64) time.Duration { return time.Duration(float64(d) * x) }

// inflict starts a fault every 50 ms or so, by weight, and sees to it that each kind
// happens. It keeps pace with the grants, so that the faults are spread over them.
func (r *run) inflict(ctx context.Context, random *rand.Rand) {
	var wg sync.WaitGroup
	defer wg.Wait()
	var bag []fault
	for _, f := range r.faults {
		for range f.weight {
			bag = append(bag, f)
		}
	}
	asked := map[string]time.Time{}
	for len(bag) > 0 && async.Sleep(ctx, part(100*time.Millisecond, random.Float64())) {
		f, s, x := bag[random.IntN(len(bag))], &r.seats[random.IntN(len(r.seats))], random.Float64()
		grants, faults, _ := r.progress()
		due := r.spacing == 0 || faults*r.spacing < grants
		r.mu.Lock()
		if rare := r.faults[random.IntN(len(r.faults))]; r.suffered[rare.name] == 0 && time.Since(asked[rare.name]) > 5*time.Second {
			f, due = rare, true
		}
		r.mu.Unlock()
		if grants < 100 || !due || !s.TryLock() {
			continue
		}
		asked[f.name] = time.Now()
		wg.Go(func() {
			defer s.Unlock()
			if f.do(s, x) {
				r.note(history.Event{Kind: history.Fault, Name: f.name})
			}
		})
	}
}

// inside is a fault that the worker inflicts, and reports, itself.
func (r *run) inside(name string, weight int) fault {
	return fault{name, weight, func(s *seat, _ float64) bool {
		fmt.Fprintln(s.orders, name)
		// Leave it time, so that orders do not pile up.
		time.Sleep(map[string]time.Duration{"latency": ttl, "file full": ttl / 2, "pool used up": ttl * 3 / 2}[name])
		return false
	}}
}

func (r *run) processFaults() []fault {
	return []fault{
		{"worker killed", 12, func(s *seat, _ float64) bool {
			s.fire()
			r.hire(s)
			return true
		}},
		{"worker stopped", 8, func(s *seat, x float64) bool {
			assert.NoError(r.t, s.cmd.Process.Signal(syscall.SIGSTOP))
			time.Sleep(ttl + part(ttl/2, x))
			return assert.NoError(r.t, s.cmd.Process.Signal(syscall.SIGCONT))
		}},
		{"graceful stop", 12, func(s *seat, _ float64) bool {
			fmt.Fprintln(s.orders, "graceful stop")
			select {
			case <-s.stopped: // the worker has reported the fault itself
			case <-time.After(20 * ttl): // it is still starting, or an earlier order holds it up
			}
			s.fire()
			r.hire(s)
			return false
		}},
		r.inside("pool used up", 8),
		{"outside transaction", 4, func(_ *seat, x float64) bool {
			tx, err := r.db.BeginTx(r.t.Context(), nil)
			if err != nil {
				return false
			}
			defer func() { _ = tx.Rollback() }()
			ctx, cancel := context.WithTimeout(r.t.Context(), ttl)
			defer cancel()
			_, err = tx.ExecContext(ctx, `UPDATE dblock_locks SET ttl = ttl + 1 WHERE space = 0 AND name = `+r.mixed0()+` AND slot = 0`)
			time.Sleep(part(ttl*3/2, x))
			return err == nil
		}},
	}
}

func (r *run) mixed0() string {
	if r.database.Engine == testdb.SQLite {
		return "CAST('mixed0' AS BLOB)"
	}
	return "'mixed0'"
}

func (r *run) useFile() {
	r.use(testdb.SQLite.New(r.t))
	r.faults = append(r.faults, r.inside("request lost", 180), r.inside("reply lost", 180), r.inside("latency", 12), r.inside("file full", 8))
}

// useProxies puts each worker behind a proxy of its own.
func (r *run) useProxies(d testdb.Database) {
	r.use(d)
	for i := range r.seats {
		proxy, err := faults.NewProxy(d.Address())
		require.NoError(r.t, err)
		r.t.Cleanup(proxy.Close)
		r.seats[i].proxy, r.seats[i].url = proxy, d.Via(proxy.Address()).URL
	}
	r.faults = append(r.faults, networkFaults("", func(s *seat) *faults.Proxy { return s.proxy })...)
}

// networkFaults befall the proxy that pick chooses. Their names start with where.
func networkFaults(where string, pick func(*seat) *faults.Proxy) []fault {
	mishap := func(name string, m faults.Mishap) fault {
		return fault{where + name, 80, func(s *seat, x float64) bool {
			p := pick(s)
			before := p.Disarm()
			p.Arm(m, part(2*ttl, x))
			time.Sleep(30 * time.Millisecond)
			return p.Disarm() > before
		}}
	}
	return []fault{
		mishap("request lost", faults.LoseRequest), mishap("reply lost", faults.LoseReply),
		mishap("request late", faults.DeliverLate), mishap("connection hung", faults.Hang),
		{where + "reset", 20, func(s *seat, _ float64) bool {
			pick(s).Reset()
			return true
		}},
		{where + "latency", 12, func(s *seat, x float64) bool {
			p := pick(s)
			p.SetLatency(part(100*time.Millisecond, x))
			time.Sleep(ttl / 2)
			p.SetLatency(0)
			return true
		}},
		{where + "partition", 8, func(s *seat, x float64) bool {
			defer pick(s).Freeze()()
			time.Sleep(part(2*ttl, x))
			return true
		}},
	}
}

// useServer adds the faults of the server itself, which take turns.
func (r *run) useServer(server *testdb.Server, admin testdb.Database) {
	app := admin
	if admin.Engine.Dialect() == dialect.MySQL { // root writes to a read-only server
		require.NoError(r.t, admin.Exec(`CREATE USER app IDENTIFIED BY 'secret'`, `GRANT ALL ON app.* TO app`))
		app = admin.As("app", "secret")
	}
	r.useProxies(app)
	var turn sync.Mutex
	add := func(name string, do func() bool) {
		r.faults = append(r.faults, fault{name, 1, func(*seat, float64) bool {
			if !turn.TryLock() {
				return false
			}
			defer turn.Unlock()
			return do()
		}})
	}
	add("server killed", func() bool {
		server.Kill()
		return assert.NoError(r.t, server.Restart())
	})
	add("read-only", func() bool {
		err := admin.Exec(admin.Engine.ReadOnly(true)...)
		time.Sleep(ttl / 2)
		assert.Eventually(r.t, func() bool { return admin.Exec(admin.Engine.ReadOnly(false)...) == nil }, time.Minute, 10*time.Millisecond)
		return err == nil
	})
	add("out of connections", func() bool {
		hog, err := sql.Open(app.DSN())
		if !assert.NoError(r.t, err) {
			return false
		}
		defer hog.Close()
		for i := range r.seats {
			r.seats[i].proxy.Reset()
		}
		for range 100 {
			conn, err := hog.Conn(r.t.Context())
			if err != nil {
				time.Sleep(ttl / 2)
				return true
			}
			defer conn.Close()
		}
		return false
	})
}
