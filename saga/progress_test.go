package saga

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/sqldb"
)

// In the model the time stands still. It passes by moving what is stored into the past.
const longAgo, present = sqldb.Time(1), sqldb.Time(1e12)

// A stage is what matters of a progress, in a form that can be compared.
type stage struct {
	phase          phase
	bound, pivoted bool
	position
}

// A scene is one state of the model: a saga's row, its driver, and what the participants have seen.
type scene struct {
	stored stage
	// calling is where the call that is under way was made from, if its phase is set.
	calling                 stage
	suspect, aborted, late  bool
	signalled               [3]bool
	done, undone, confirmed [3]bool
	// touched is set if a Do may have had an effect, and doubted if a crash has left no way to know that it has not.
	touched, doubted          [3]bool
	undoCalled, confirmCalled bool
	// pivotOpen is set if a pivot may have had its effect.
	pivotOpen bool
}

type model struct {
	steps []spec
	t     *testing.T
}

func (m model) progress(s stage) progress {
	return progress{Steps: m.steps, Deadline: time.Hour, Phase: s.phase, Bound: s.bound, Pivoted: s.pivoted, position: s.position}
}

func stageOf(p progress) stage {
	p.Calls, p.Cuts, p.Errors = 0, 0, min(p.Errors, 2)
	return stage{p.Phase, p.Bound, p.Pivoted, p.position}
}

func (m model) world(s scene) world {
	started := present
	if s.late {
		started = longAgo
	}
	return world{
		now: present, started: started, aborted: s.aborted,
		signalled: func(step string) bool { return s.signalled[step[0]-'0'] }, awaitTimeout: func(spec) time.Duration { return time.Minute },
	}
}

func (m model) require(ok bool, what string, s scene) {
	if !ok {
		require.FailNow(m.t, what, "steps: %+v\nscene: %+v", m.steps, s)
	}
}

// drive is the driver's next act, when it has no call under way.
func (m model) drive(s scene) scene {
	p := m.progress(s.stored)
	if s.suspect {
		p = p.interrupted(m.world(s), 1)
	}
	p, next := p.next(m.world(s))
	if !next.call || s.suspect || !p.sameCall(m.progress(s.stored)) {
		s.stored, s.suspect = stageOf(p), false
		return s
	}
	s.calling = stageOf(p)
	for i, step := range m.steps {
		switch p.action() {
		case Do:
			m.require(s.done[i] == (i < p.At) && !s.undoCalled && !s.confirmCalled, "a Do is out of turn", s)
			m.require(i != p.At || !step.Await || s.signalled[i], "a Do has not waited for its signal", s)
		case Confirm:
			m.require(s.done[i] && !s.undoCalled, "a Confirm is out of turn", s)
		default:
			m.require(!s.confirmCalled && !s.pivotOpen, "an Undo comes after a Confirm or a pivot", s)
			m.require(i <= p.At || !step.Undo || !s.touched[i] || s.undone[i], "a later step has not been undone", s)
			m.require(i != p.At || step.Undo && (s.touched[i] || s.doubted[i]), "a step that had no effect is undone", s)
		}
	}
	s.undoCalled, s.confirmCalled = s.undoCalled || p.action() == Undo, s.confirmCalled || p.action() == Confirm
	return s
}

// unknown notes that the call which is under way may have had its effect.
func (m model) unknown(s scene) scene {
	if step := m.steps[s.calling.At]; s.calling.phase == doing && !step.Local {
		s.touched[s.calling.At], s.pivotOpen = true, s.pivotOpen || step.Pivot
	}
	return s
}

func (m model) end(s scene, r result) scene {
	p := m.progress(s.calling)
	switch step := m.steps[p.At]; {
	case r.outcome == Succeeded && p.Phase == doing:
		s.done[p.At], s.touched[p.At], s.pivotOpen = true, true, s.pivotOpen || step.Pivot
	case r.outcome == Succeeded && p.Phase == undoing:
		s.undone[p.At] = true
	case r.outcome == Succeeded:
		s.confirmed[p.At] = true
	case r.committed && p.Phase == doing:
		s.touched[p.At], s.pivotOpen = true, s.pivotOpen || step.Pivot
	case r.outcome != Refused:
		s = m.unknown(s)
	case p.Phase == doing && step.Pivot: // its refusal is final
		s.pivotOpen = false
		for i := range p.At {
			s.pivotOpen = s.pivotOpen || m.steps[i].Pivot
		}
	}
	p, _ = p.after(r, []time.Duration{time.Second}, present).next(m.world(s))
	s.stored, s.calling = stageOf(p), stage{}
	return s
}

// following returns every scene that can come next. The first is that of a world in which all goes well.
func (m model) following(s scene) (next []scene) {
	with := func(change func(*scene)) {
		changed := s
		if change(&changed); changed != s {
			next = append(next, changed)
		}
	}
	if s.calling.phase == "" {
		with(func(n *scene) { *n = m.drive(s) })
	} else {
		for _, r := range []result{{outcome: Succeeded}, {outcome: Refused}, {outcome: Failed}, {outcome: Failed, permanent: true}, {outcome: Interrupted}} {
			next = append(next, m.end(s, r))
		}
		next = append(next, m.end(s, result{outcome: Interrupted, stopped: true}))
		if m.steps[s.calling.At].Local && len(m.steps) != 2 { // there are too many sagas of two steps
			next = append(next, m.end(s, committedItself))
		}
	}
	with(func(n *scene) { n.stored.Due = 0 })
	for i, step := range m.steps {
		with(func(n *scene) { n.signalled[i] = step.Await })
	}
	with(func(n *scene) { n.stored.Since = min(n.stored.Since, longAgo) })
	with(func(n *scene) { n.late = true })
	with(func(n *scene) { n.aborted = n.aborted || s.stored.phase == doing && !s.stored.bound })
	with(func(n *scene) { // a crash
		if s.calling.phase != "" {
			*n = m.unknown(s)
		}
		if n.calling, n.suspect = (stage{}), true; s.stored.phase == doing && !m.steps[s.stored.At].Local {
			n.doubted[s.stored.At] = true
		}
	})
	return next
}

func (m model) explore() (scenes int) {
	first := scene{stored: stage{phase: doing}}
	seen, ends := map[scene]bool{first: true}, map[scene]bool{}
	for queue := []scene{first}; len(queue) > 0; queue = queue[1:] {
		s := queue[0]
		if !m.progress(s.stored).over() {
			for _, next := range m.following(s) {
				if !seen[next] {
					seen[next], queue = true, append(queue, next)
				}
			}
			for well, n := s, 0; !ends[well] && !m.progress(well.stored).over(); well, n = m.following(well)[0], n+1 {
				m.require(n < 50, "it does not end", s)
			}
			ends[s] = true
			continue
		}
		for i, step := range m.steps {
			if s.stored.phase == finished {
				m.require(s.done[i] && s.confirmed[i] == step.Confirm && !s.undoCalled && !s.aborted, "it is done, but not wholly", s)
			} else {
				m.require((!step.Undo || !s.touched[i] || s.undone[i]) && !s.confirmCalled && !s.pivotOpen, "it is rolled back, but not wholly", s)
			}
		}
	}
	return len(seen)
}

// This goes through every mix of success, refusal, unknown outcome, crash, signal, timeout, deadline and abort,
// for every saga of one or two steps, and for those of three whose steps are of the usual kinds.
func TestEverySagaEndsOneOfTwoWays(t *testing.T) {
	var all []spec
	for flags := range 32 {
		if s := (spec{Local: flags&1 > 0, Pivot: flags&2 > 0, Await: flags&4 > 0, Undo: flags&8 > 0, Confirm: flags&16 > 0}); !s.Pivot || !s.Undo {
			all = append(all, s)
		}
	}
	usual := []spec{{Undo: true}, {Undo: true, Local: true}, {Undo: true, Confirm: true}, {Undo: true, Await: true}, {Pivot: true}}
	sagas, scenes := 0, 0
	var grow func(steps, kinds []spec, length int)
	grow = func(steps, kinds []spec, length int) {
		if len(steps) == length {
			sagas, scenes = sagas+1, scenes+model{steps, t}.explore()
			return
		}
		for _, s := range kinds {
			s.Name = fmt.Sprint(len(steps))
			grow(append(steps[:len(steps):len(steps)], s), kinds, length)
		}
	}
	grow(nil, all, 1)
	grow(nil, all, 2)
	grow(nil, usual, 3)
	t.Logf("%d sagas, %d scenes", sagas, scenes)
}

func TestTheHistoryOfACallThatFailsForEverStaysShort(t *testing.T) {
	p := progress{Steps: []spec{{Name: "a", Undo: true}}, Phase: undoing}
	for i := range 1000 {
		p = p.after(result{outcome: []Outcome{Failed, Interrupted}[i%2], text: fmt.Sprint(i)}, nil, present)
	}
	entries := p.entries()
	require.Len(t, entries, entriesPerCall)
	require.Equal(t, Entry{"a", Undo, Interrupted, 996, present.UTC(), "999"}, entries[entriesPerCall-1])
}
