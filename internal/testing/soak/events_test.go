//go:build linux

package soak

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"io"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
)

// readReports records a worker's events until its output ends. It closes stopped if the worker reports a graceful stop.
func (s *soak) readReports(reports io.Reader, stopped chan<- struct{}) {
	lines := bufio.NewScanner(reports)
	for lines.Scan() {
		var event history.Event
		if assert.NoError(s.t, json.Unmarshal(lines.Bytes(), &event)) {
			s.record(event)
		}
		if event.Kind == history.Fault && event.Name == protocol.GracefulStop {
			close(stopped)
		}
	}
}

// record counts an event towards the soak's progress, and keeps it for the checker. A fault is only counted.
func (s *soak) record(event history.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()

	switch event.Kind {
	case history.Fault:
		s.faultCounts[event.Name]++
		return
	case history.Hold:
		s.holdReports++
	case history.Handle, history.Call, history.Ended, history.Allowed:
		// A soak without the workload of locks reports no grants, so each of these stands for one.
		if !s.hasWorkload(protocol.Locks) {
			s.holdReports += 2
		}
	}
	s.events = append(s.events, event)
}

// progress says how far a soak has come. It may count fewer than there have been, but never more.
type progress struct {
	grants int
	faults int
	// quotasMet is the number of kinds of fault that have happened as often as they must.
	quotasMet int
}

func (s *soak) progress() progress {
	s.mu.Lock()
	defer s.mu.Unlock()

	soFar := progress{grants: s.holdReports / 2}
	for name, count := range s.faultCounts {
		soFar.faults += count
		if count >= s.faultQuotas[name] {
			soFar.quotasMet++
		}
	}
	return soFar
}

func (s *soak) faultHasHappened(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faultCounts[name] > 0
}

// reportedEvents returns the events of these kinds that the workers have reported.
func (s *soak) reportedEvents(kinds ...history.Kind) []history.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return history.Only(s.events, kinds...)
}

// allEvents returns what the workers have reported, followed by an event for each row that their work has committed.
func (s *soak) allEvents() []history.Event {
	s.mu.Lock()
	events := slices.Clone(s.events)
	s.mu.Unlock()

	for _, table := range []eventTable{writesTable, effectsTable, consumedTable, publishedTable, ledgerTable, bookingsTable} {
		events = append(events, s.readTable(s.db, table)...)
	}
	// The first bank is the store's database, whose ledger has just been read.
	ofBanks := []eventTable{ledgerTable}
	if s.hasWorkload(protocol.Undo) {
		ofBanks = walletTables
	}
	for i := 1; i < len(s.banks); i++ {
		bank := s.banks[i].Open(s.t)
		for _, table := range ofBanks {
			events = append(events, s.readTable(bank, table)...)
		}
	}
	return events
}

// An eventTable is a table whose rows the checker sees as events.
type eventTable struct {
	kind  history.Kind
	query string
	// fields returns the places in an event for the query's columns.
	fields func(*history.Event) []any
}

var (
	writesTable = eventTable{
		kind:   history.Write,
		query:  `SELECT name, n, fence FROM writes`,
		fields: func(e *history.Event) []any { return []any{&e.Name, &e.From, &e.Fence} },
	}
	effectsTable = eventTable{
		kind:   history.Effect,
		query:  `SELECT name FROM effects`,
		fields: func(e *history.Event) []any { return []any{&e.Name} },
	}
	consumedTable = eventTable{
		kind:   history.Consumed,
		query:  `SELECT name, n, message FROM consumed`,
		fields: func(e *history.Event) []any { return []any{&e.Name, &e.Fence, &e.Value} },
	}
	publishedTable = eventTable{
		kind:   history.Published,
		query:  `SELECT name, n, message FROM published`,
		fields: func(e *history.Event) []any { return []any{&e.Name, &e.Fence, &e.Value} },
	}
	bookingsTable = eventTable{
		kind:   history.Booked,
		query:  `SELECT name, branch, called FROM bookings`,
		fields: func(e *history.Event) []any { return []any{&e.Name, &e.Expect, &e.Value} },
	}
	ledgerTable = eventTable{
		kind:   history.Move,
		query:  `SELECT name, paid, credited, frozen FROM ledger`,
		fields: func(e *history.Event) []any { return []any{&e.Name, &e.Paid, &e.Credited, &e.Frozen} },
	}
)

func (s *soak) readTable(db *sql.DB, table eventTable) []history.Event {
	rows, err := db.QueryContext(s.t.Context(), table.query)
	require.NoError(s.t, err)
	defer rows.Close()

	var events []history.Event
	for rows.Next() {
		event := history.Event{Kind: table.kind}
		require.NoError(s.t, rows.Scan(table.fields(&event)...))
		events = append(events, event)
	}
	require.NoError(s.t, rows.Err())
	return events
}
