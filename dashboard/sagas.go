package dashboard

import (
	"cmp"
	"slices"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/saga"
)

type sagasPage struct {
	Sagas     []admin.Saga
	Standings []saga.Standing
	AnyStuck  bool
}

func (h *handler) sagas(r *request) (any, error) {
	sagas, err := h.admin.Sagas(r.ctx)
	if err != nil {
		return nil, err
	}
	page := sagasPage{Standings: []saga.Standing{saga.Stuck, saga.Running, saga.Waiting, saga.Undoing, saga.Done, saga.Aborted}}
	if id := r.param("search"); id != "" {
		page.Sagas, err = h.admin.FindSagas(r.ctx, r.param("name"), id)
	} else {
		page.Sagas, err = sagas.Page(r.ctx, r.param("name"), saga.Standing(r.param("standing")), pageSize, r.paged())
	}
	page.AnyStuck = slices.ContainsFunc(page.Sagas, func(s admin.Saga) bool { return s.Standing == saga.Stuck })
	return page, err
}

// These bound what a page shows of a saga that has very many items.
const (
	mostItems   = 24
	mostEntries = 100
)

type sagaPage struct {
	admin.Saga
	Steps []stepCard
	// History has the latest entries, and EarlierEntries counts the others.
	History        []saga.Entry
	EarlierEntries int
	// State is nil unless the viewer may see it.
	State []byte
}

// A stepCard is a step or a branch in a saga's timeline.
type stepCard struct {
	saga.StepInfo
	Cards []stepCard
	// Hidden counts the branches that are not among Cards.
	Hidden  int
	Next    moment
	Buttons []*button
}

func (h *handler) saga(r *request) (any, error) {
	sagas, err := h.admin.Sagas(r.ctx)
	if err != nil {
		return nil, err
	}
	timeline, err := sagas.Timeline(r.ctx, r.param("name"), r.param("id"))
	if err != nil {
		return nil, err
	}

	earlier := max(len(timeline.History)-mostEntries, 0)
	page := sagaPage{Saga: timeline.Saga, History: timeline.History[earlier:], EarlierEntries: earlier}
	v := h.newView(r, "saga")
	for _, step := range timeline.Steps {
		page.Steps = append(page.Steps, cardOf(v, step))
	}
	if r.access.Payloads {
		page.State, err = h.admin.SagaState(r.ctx, page.Name, page.ID)
	}
	return page, err
}

func cardOf(v view, step saga.StepInfo) stepCard {
	card := stepCard{StepInfo: step, Next: v.When(step.Next)}
	branches := slices.Clone(step.Branches)
	if len(branches) > mostItems {
		slices.SortStableFunc(branches, func(a, b saga.StepInfo) int { return cmp.Compare(interest(b), interest(a)) })
		card.Hidden = len(branches) - mostItems
		branches = branches[:mostItems]
	}
	for _, branch := range branches {
		card.Cards = append(card.Cards, cardOf(v, branch))
	}

	if len(branches) == 0 && isFailing(step) && v.Write {
		params := []string{"name", v.Param("name"), "id", v.Param("id"), "step", step.Step, "item", step.Item}
		card.Buttons = []*button{v.Button("retry-branch", params...), v.Button("mark-done", append(params, "call", string(step.Action))...)}
	}
	return card
}

func isFailing(step saga.StepInfo) bool {
	needsCall := slices.Contains([]saga.StepStatus{saga.StepDoing, saga.StepConfirming, saga.StepUndoing}, step.Status)
	return step.Status == saga.StepStuck || (needsCall && step.Error != "")
}

// interest is highest for the branches that a person most needs to see.
func interest(step saga.StepInfo) int {
	switch {
	case isFailing(step):
		return 2
	case step.Error != "":
		return 1
	default:
		return 0
	}
}
