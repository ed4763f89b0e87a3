package dashboard

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/saga"
)

const (
	// oldBacklog is how long a message may wait for a consumer before a person should look.
	oldBacklog = 15 * time.Minute
	// silentScheduler is three of the intervals at which a live scheduler reports.
	silentScheduler = 30 * time.Minute
	// longInDoubt is longer than a healthy transaction keeps a branch prepared.
	longInDoubt = time.Minute
	// mostChecked bounds the groups that the overview looks at.
	mostChecked = 200
)

// A finding is something that needs a person.
type finding struct {
	// Urgent is set if work is held up, or has been given up.
	Urgent bool
	// Kind says what is wrong with Subject. Link leads to the cause and its remedy, if there is such a page.
	Kind, Subject, Detail, Link string
	Since                       time.Time
}

type overviewPage struct {
	Findings []finding
	Engine   string
}

func (h *handler) overview(r *request) (any, error) {
	diagnosis, err := h.diagnosis.get(r.ctx, h.admin)
	if err != nil {
		return nil, err
	}
	page := overviewPage{Engine: diagnosis.Engine}
	for _, check := range []func(context.Context) ([]finding, error){h.stuckSagas, h.undoConflicts, h.oldBranches, h.troubledGroups, h.deadWebhooks, h.troubledJobs} {
		found, err := check(r.ctx)
		switch {
		case err == nil, isMissing(err):
		case admin.IsRefusal(err): // one package that may not be read must not hide the others
			found = append(found, finding{Kind: "Could not be checked", Detail: err.Error()})
		default:
			return nil, err
		}
		page.Findings = append(page.Findings, found...)
	}
	for _, warning := range diagnosis.Warnings {
		page.Findings = append(page.Findings, finding{Urgent: warning.Unsafe, Kind: "Set-up", Subject: warning.Finding, Detail: warning.Cure})
	}
	return page, nil
}

func isMissing(err error) bool { return errors.As(err, new(admin.MissingTablesError)) }

func (h *handler) stuckSagas(ctx context.Context) ([]finding, error) {
	sagas, err := h.admin.Sagas(ctx)
	if err != nil {
		return nil, err
	}
	const shown = 10
	stuck, err := sagas.List(ctx, saga.Stuck, shown+1)
	var found []finding
	for _, s := range stuck[:min(len(stuck), shown)] {
		found = append(found, finding{
			Urgent: true, Kind: "Saga stuck", Subject: s.Name + " " + s.ID, Detail: s.Error, Since: s.Started,
			Link: link("saga", "name", s.Name, "id", s.ID),
		})
	}
	if len(stuck) > shown {
		found = append(found, finding{Urgent: true, Kind: "Saga stuck", Subject: "and more", Link: link("sagas", "standing", string(saga.Stuck))})
	}
	return found, err
}

func (h *handler) undoConflicts(ctx context.Context) ([]finding, error) {
	records, err := h.admin.Undo(ctx)
	if err != nil {
		return nil, err
	}
	conflicts, err := records.Conflicts(ctx, 10)
	var found []finding
	for _, record := range conflicts {
		found = append(found, finding{
			Urgent: true, Kind: "Undo conflict", Subject: record.Step + " of " + record.Saga, Detail: record.Conflict, Since: record.Created,
			Link: link("record", "record", record.ID),
		})
	}
	return found, err
}

func (h *handler) oldBranches(ctx context.Context) ([]finding, error) {
	doubts, err := h.inDoubt(ctx)
	var found []finding
	if len(doubts) > 0 && doubts[0].Age > longInDoubt {
		found = append(found, finding{
			Urgent: true, Kind: "Branches in doubt", Subject: doubts[0].Database, Detail: "A prepared branch keeps its rows locked.",
			Since: h.admin.Now().Add(-doubts[0].Age), Link: "transactions",
		})
	}
	if err != nil && !isMissing(err) { // it is another database that is out of reach
		found = append(found, finding{Kind: "Could not be checked", Subject: "xa", Detail: err.Error(), Link: "transactions"})
	}
	return found, nil
}

func (h *handler) troubledGroups(ctx context.Context) ([]finding, error) {
	groups, err := h.admin.Groups(ctx, "", "", mostChecked)
	var found []finding
	for _, g := range groups {
		subject := g.Name + " for " + g.Group
		to := func(view string) string { return link("group", "topic", g.Name, "group", g.Group, "view", view) }
		if g.Dead > 0 {
			found = append(found, finding{Urgent: true, Kind: "Dead messages", Subject: subject, Detail: count(g.Dead) + " dead", Link: to("dead")})
		}
		switch {
		case g.Paused:
			found = append(found, finding{Kind: "Group paused", Subject: subject, Detail: count(g.Pending) + " pending", Since: g.WaitingSince, Link: to("pending")})
		case !g.WaitingSince.IsZero() && h.admin.Now().Sub(g.WaitingSince) > oldBacklog:
			found = append(found, finding{Kind: "Old backlog", Subject: subject, Detail: count(g.Pending) + " pending", Since: g.WaitingSince, Link: to("pending")})
		}
	}
	if len(groups) == mostChecked {
		found = append(found, finding{Kind: "Not all checked", Subject: fmt.Sprint("the groups after the first ", mostChecked), Link: "messages"})
	}
	return found, err
}

func (h *handler) deadWebhooks(ctx context.Context) ([]finding, error) {
	endpoints, err := h.admin.EndpointsWithDead(ctx)
	var found []finding
	for _, e := range endpoints[:min(len(endpoints), 10)] {
		found = append(found, finding{Kind: "Dead notices", Subject: e.Name, Detail: count(e.Dead) + " dead", Link: link("endpoint", "name", e.Name, "view", "dead")})
	}
	return found, err
}

func (h *handler) troubledJobs(ctx context.Context) ([]finding, error) {
	var more string
	jobs, err := h.admin.JobPage(ctx, dblock.Cursor(&more))
	var found []finding
	for _, job := range jobs {
		to := link("job", "name", job.Name)
		switch {
		case job.Last != nil && job.Last.State == dblock.RunFailed:
			found = append(found, finding{Urgent: true, Kind: "Job failed", Subject: job.Name, Detail: job.Last.Error, Since: job.Last.Started, Link: to})
		case h.isOverdue(job):
			found = append(found, finding{Kind: "Job overdue", Subject: job.Name, Detail: "No process has scheduled it lately.", Since: job.Seen, Link: to})
		}
	}
	if more != "" {
		found = append(found, finding{Kind: "Not all checked", Subject: fmt.Sprint("the jobs after the first ", len(jobs)), Link: link("jobs", "cursor", more)})
	}
	return found, err
}

// isOverdue reports whether a job has missed a tick since its scheduler was last seen. A job that a
// crontab starts is seen only at its ticks, so silence alone says nothing.
func (h *handler) isOverdue(job dblock.Job) bool {
	if job.Paused || job.Seen.IsZero() {
		return false
	}
	missed := admin.TickAfter(job, job.Seen.Add(time.Minute))
	return !missed.IsZero() && h.admin.Now().Sub(missed) > silentScheduler
}

// A diagnosisCache keeps the doctor's findings for a minute, since settings seldom change, and take many statements to read.
type diagnosisCache struct {
	mu        sync.Mutex
	readAt    time.Time
	diagnosis admin.Diagnosis
}

func (c *diagnosisCache) get(ctx context.Context, view *admin.Admin) (admin.Diagnosis, error) {
	c.mu.Lock()
	readAt, cached := c.readAt, c.diagnosis
	c.mu.Unlock()
	if time.Since(readAt) < time.Minute {
		return cached, nil
	}

	fresh, err := view.Diagnose(ctx)
	if err != nil {
		return admin.Diagnosis{}, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readAt, c.diagnosis = time.Now(), fresh
	return fresh, nil
}
