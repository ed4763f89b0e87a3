package store

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dblock/dblock/internal/sqldb"
)

// Under an old snapshot, a scan of [Tables.Inflow] would step over every row that has been deleted since the snapshot began.
// So a scan starts from its queue's floor. That floor must be exact, or a row that commits late would be overtaken by a later one of its key.
//
// A transaction is among the table's writers from before it draws a seq until it has ended. So once a seq has been seen, and all
// who were writers after that have ended, no lower seq can ever appear. That is the horizon. A scan that begins with a known
// horizon may raise its queue's floor that far, or to the first row that it finds.

const (
	// horizonLag is how far the seqs may run ahead of the horizon before it is worth a statement to move it.
	horizonLag = 1000
	// horizonInterval is the least time between two such statements.
	horizonInterval = 50 * time.Millisecond
	// mostInflowFloors bounds the memory for queues that are no longer used.
	mostInflowFloors = 10_000
)

// writers are the transactions that may be adding rows to the table of inflow.
type writers struct {
	// server tells one start of a server from every other. After a failover, seqs may be drawn again.
	server int64
	ids    []string
	// anyPrepared is set if there is a prepared transaction too. That may be any earlier writer, under a new id.
	anyPrepared bool
}

// inflowFloors is safe for concurrent use. Its zero value has every floor at 0.
type inflowFloors struct {
	mu sync.Mutex
	// server is the one for which the rest holds.
	server  int64
	byQueue map[int64]int64
	// horizon is above only seqs whose transactions have ended, and highest is the highest seq that has been seen.
	horizon int64
	highest int64

	// candidate, unless it is 0, becomes the horizon once the awaited writers have ended.
	candidate int64
	awaited   []string

	// nextCheck is when the writers may next be read, and checking is set while they are.
	nextCheck time.Time
	checking  bool
}

// An inflowScan is what was known before a scan began.
type inflowScan struct {
	queue   int64
	server  int64
	floor   int64
	horizon int64
}

func (f *inflowFloors) beginScan(queue int64) inflowScan {
	f.mu.Lock()
	defer f.mu.Unlock()
	return inflowScan{queue: queue, server: f.server, floor: f.byQueue[queue], horizon: f.horizon}
}

// endScan takes in the first rows that a scan has found, in order. The scan may have started from its floor, or from lower down.
func (f *inflowFloors) endScan(scan inflowScan, found sqldb.IDs) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if scan.server != f.server {
		return
	}
	floor := scan.horizon
	if len(found) > 0 {
		if found[0] < scan.floor { // the table has been restored, or the server replaced
			f.startAfresh(0)
			return
		}
		floor = min(floor, found[0])
		f.highest = max(f.highest, found[len(found)-1])
	}

	if floor > f.byQueue[scan.queue] {
		if len(f.byQueue) == mostInflowFloors {
			clear(f.byQueue)
		}
		f.byQueue[scan.queue] = floor
	}
}

// startAfresh forgets every seq. The caller holds the mutex.
func (f *inflowFloors) startAfresh(server int64) {
	f.server = server
	f.byQueue = map[int64]int64{}
	f.horizon = 0
	f.highest = 0
	f.candidate = 0
}

// beginCheck reports whether the writers are to be read now. If so it returns a seq that has been seen, for endCheck.
func (f *inflowFloors) beginCheck(now time.Time) (seen int64, due bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.checking || now.Before(f.nextCheck) || f.highest-f.horizon < horizonLag {
		return 0, false
	}
	f.checking = true
	f.nextCheck = now.Add(horizonInterval)
	return f.highest, true
}

// endCheck takes in the writers, which are nil if they could not be read.
func (f *inflowFloors) endCheck(seen int64, current *writers) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.checking = false
	if current == nil {
		return
	}
	if current.server != f.server {
		f.startAfresh(current.server)
		return
	}

	if f.candidate == 0 {
		f.candidate = seen + 1
		f.awaited = current.ids
	}
	stillWriting := slices.ContainsFunc(f.awaited, func(id string) bool { return slices.Contains(current.ids, id) })
	if !stillWriting && !current.anyPrepared {
		f.horizon = f.candidate
		f.candidate = 0
	}
}

// AdvanceHorizon lets the floors of [Tables.Inflow] rise. It is to be called often, outside
// any transaction, and seldom sends a statement. If that fails, scans only go on starting from where they did.
func (s *Store) AdvanceHorizon(ctx context.Context) {
	seen, due := s.inflowFloors.beginCheck(time.Now())
	if !due {
		return
	}
	current, err := sqldb.CallWithTimeout(ctx, time.Second, func(ctx context.Context) (*writers, error) {
		return s.dialect.inflowWriters(ctx, s)
	})
	if err != nil {
		current = nil
	}
	s.inflowFloors.endCheck(seen, current)
}
