package store

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/dblock/dblock/internal/sqldb"
)

// An inflowModel is a table of inflow with one queue, and the transactions that are writing to it.
type inflowModel struct {
	floors    inflowFloors
	now       time.Time
	lastSeq   int64
	committed sqldb.IDs
	// open has the seq that each open transaction has drawn, by its id. Those in prepared are listed under no id.
	open     map[string]int64
	prepared map[string]bool
}

func newInflowModel() *inflowModel {
	return &inflowModel{open: map[string]int64{}, prepared: map[string]bool{}}
}

func (m *inflowModel) draw() string {
	m.lastSeq += horizonLag
	id := fmt.Sprint(m.lastSeq)
	m.open[id] = m.lastSeq
	return id
}

func (m *inflowModel) commit(id string) {
	m.committed = append(m.committed, m.open[id])
	slices.Sort(m.committed)
	delete(m.open, id)
	delete(m.prepared, id)
}

// dispatch scans from the floor, and deletes what it finds.
func (m *inflowModel) dispatch() {
	scan := m.floors.beginScan(1)
	found, _ := slices.BinarySearch(m.committed, scan.floor)
	m.floors.endScan(scan, m.committed[found:])
	m.committed = m.committed[:found]
}

func (m *inflowModel) check() {
	m.now = m.now.Add(horizonInterval)
	seen, due := m.floors.beginCheck(m.now)
	if !due {
		return
	}
	current := &writers{server: 7, anyPrepared: len(m.prepared) > 0}
	for id := range m.open {
		if !m.prepared[id] {
			current.ids = append(current.ids, id)
		}
	}
	m.floors.endCheck(seen, current)
}

func TestNoRowEverLiesBelowItsInflowsFloor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newInflowModel()
		anOpenOne := func() string { return rapid.SampledFrom(slices.Sorted(maps.Keys(m.open))).Draw(t, "id") }
		for range 100 {
			switch action := rapid.IntRange(0, 5).Draw(t, "action"); {
			case action == 0:
				m.draw()
			case action == 1:
				m.commit(m.draw())
			case action == 2 && len(m.open) > 0:
				m.commit(anOpenOne())
			case action == 3 && len(m.open) > 0:
				m.prepared[anOpenOne()] = true
			case action == 4:
				m.dispatch()
				require.Empty(t, m.committed)
			default:
				m.check()
			}
		}
	})
}

func TestAnInflowsFloorRisesAlthoughSomebodyIsAlwaysWriting(t *testing.T) {
	m := newInflowModel()
	writing := m.draw()
	for range 10 {
		next := m.draw()
		m.commit(writing)
		writing = next
		m.dispatch()
		m.check()
	}
	require.Greater(t, m.floors.beginScan(1).floor, int64(5*horizonLag))

	// A scan from the beginning finds a row that a restore has brought back.
	m.floors.endScan(m.floors.beginScan(1), sqldb.IDs{1})
	require.Zero(t, m.floors.beginScan(1).floor)
}
