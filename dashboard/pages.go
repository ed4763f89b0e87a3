package dashboard

import (
	"cmp"
	"errors"
	"slices"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/paging"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/undo"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

func (h *handler) locks(r *request) (any, error) {
	return h.admin.Claims(r.ctx, r.param("prefix"), r.paged())
}

// stripLength is how many runs the list of jobs shows of each.
const stripLength = 12

type jobRow struct {
	dblock.Job
	// Strip is oldest first.
	Strip []admin.Run
}

func (h *handler) jobs(r *request) (any, error) {
	jobs, err := h.admin.JobPage(r.ctx, r.paged())
	if err != nil {
		return nil, err
	}
	rows := make([]jobRow, len(jobs))
	for i, job := range jobs {
		strip, err := h.admin.RecentRuns(r.ctx, job.Name, stripLength)
		if err != nil {
			return nil, err
		}
		slices.Reverse(strip)
		rows[i] = jobRow{Job: job, Strip: strip}
	}
	return rows, nil
}

type jobPage struct {
	// Job is nil if the job has runs but no schedule.
	Job  *dblock.Job
	Runs []admin.Run
}

func (h *handler) job(r *request) (any, error) {
	runs, err := h.admin.History(r.ctx, r.param("name"), pageSize, r.paged())
	if err != nil {
		return nil, err
	}
	job, err := h.admin.Job(r.ctx, r.param("name"))
	return jobPage{Job: job, Runs: runs}, err
}

// pageOfBacklogs reads a page of groups or of endpoints, whose place is their two names.
func pageOfBacklogs(r *request, list func(afterName, afterGroup string) ([]admin.Backlog, error)) ([]admin.Backlog, error) {
	page, err := paging.Open[[2]string]("backlogs", pageSize, []dblock.ListOption{r.paged()})
	if err != nil {
		return nil, err
	}
	backlogs, err := list(page.Start()[0], page.Start()[1])
	page.Close(len(backlogs), pageSize, func(i int) [2]string { return [2]string{backlogs[i].Name, backlogs[i].Group} })
	return backlogs, err
}

func (h *handler) messages(r *request) (any, error) {
	return pageOfBacklogs(r, func(topic, group string) ([]admin.Backlog, error) {
		return h.admin.Groups(r.ctx, topic, group, pageSize)
	})
}

type groupPage struct {
	admin.Backlog
	// View says which of the two lists has been read.
	View     string
	Messages []outbox.Pending
	Letters  []admin.DeadLetter
}

func (h *handler) group(r *request) (any, error) {
	messages, err := h.admin.Messages(r.ctx)
	if err != nil {
		return nil, err
	}
	topic, group := r.param("topic"), r.param("group")
	page := groupPage{View: cmp.Or(r.param("view"), "pending")}
	switch page.View {
	case "pending", "delayed":
		query := admin.MessageQuery{Topic: topic, Group: group, Delayed: page.View == "delayed", Limit: pageSize}
		page.Messages, err = messages.List(r.ctx, query, r.paged())
	case "dead":
		page.Letters, err = messages.DeadLetters(topic, group).List(r.ctx, pageSize, r.paged())
	default:
		err = errs.Invalid("the view must be pending, delayed or dead")
	}
	if err != nil {
		return nil, err
	}
	page.Backlog, err = h.admin.Group(r.ctx, topic, group)
	return page, err
}

func (h *handler) webhooks(r *request) (any, error) {
	return pageOfBacklogs(r, func(name, _ string) ([]admin.Backlog, error) { return h.admin.Endpoints(r.ctx, name, pageSize) })
}

type endpointPage struct {
	View     string
	Attempts []webhook.Attempt
	Letters  []admin.DeadLetter
}

func (h *handler) endpoint(r *request) (any, error) {
	webhooks, err := h.admin.Webhooks(r.ctx)
	if err != nil {
		return nil, err
	}
	page := endpointPage{View: cmp.Or(r.param("view"), "attempts")}
	dead, err := webhooks.DeadLetters(r.ctx, r.param("name"))
	switch {
	case errors.As(err, new(admin.UnknownEndpointError)) && r.param("did") != "": // its last notices have just been discarded
		err = nil
	case err != nil:
	case page.View == "attempts":
		page.Attempts, err = webhooks.Attempts(r.ctx, r.param("name"), pageSize, r.paged())
	case page.View == "dead":
		page.Letters, err = dead.List(r.ctx, pageSize, r.paged())
	default:
		err = errs.Invalid("the view must be attempts or dead")
	}
	return page, err
}

type transactionsPage struct {
	Records []undo.Record
	// HasXA is set if the dashboard has been given databases. XAError says why some could not be read.
	HasXA   bool
	Doubts  []xa.Doubt
	XAError string
}

func (h *handler) transactions(r *request) (any, error) {
	page := transactionsPage{HasXA: h.xaDatabases != nil}
	records, err := h.admin.Undo(r.ctx)
	if err == nil {
		page.Records, err = records.List(r.ctx, pageSize, r.paged())
	}
	if err != nil && !isMissing(err) {
		return nil, err
	}
	page.Doubts, err = h.inDoubt(r.ctx)
	if err != nil && !isMissing(err) {
		page.XAError = err.Error()
	}
	return page, nil
}

// mostChanges bounds the rows that a page shows of one undo record.
const mostChanges = 100

type recordPage struct {
	undo.Record
	// Changes has the first of Count.
	Changes []undo.Change
	Count   int
}

func (h *handler) record(r *request) (any, error) {
	records, err := h.admin.Undo(r.ctx)
	if err != nil {
		return nil, err
	}
	record, changes, err := records.Show(r.ctx, r.param("record"))
	// The changes that are in conflict come first, so that they are among those shown.
	slices.SortStableFunc(changes, func(a, b undo.Change) int { return cmp.Compare(min(len(b.Conflict), 1), min(len(a.Conflict), 1)) })
	return recordPage{Record: record, Changes: changes[:min(len(changes), mostChanges)], Count: len(changes)}, err
}
