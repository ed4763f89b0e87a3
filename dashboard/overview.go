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
	// mostOfAKind bounds the findings about single sagas, records and endpoints.
	mostOfAKind = 10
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
	HasXA    bool
}

func (h *handler) overview(r *request) (any, error) {
	diagnosis, err := h.diagnosis.get(r.ctx, h.admin)
	if err != nil {
		return nil, err
	}
	page := overviewPage{Engine: diagnosis.Engine, HasXA: h.xaDatabases != nil}
	checks := []struct {
		subject string
		run     func(context.Context) ([]finding, error)
	}{
		{"sagas", h.stuckSagas}, {"undo records", h.undoConflicts}, {"jobs", h.troubledJobs},
		{"webhooks", h.troubledWebhooks}, {"messages", h.troubledGroups}, {"two-phase commits", h.oldBranches},
	}
	for i, check := range checks {
		found, err := check.run(r.ctx)
		switch {
		case err == nil, isMissing(err):
		case i == 0 && !admin.IsRefusal(err):
			return nil, err
		default: // the database has answered, so one check that fails must not hide the others
			found = append(found, finding{Kind: "Could not be checked", Subject: check.subject, Detail: err.Error()})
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
	stuck, err := sagas.List(ctx, saga.Stuck, mostOfAKind+1)
	var found []finding
	for _, s := range stuck[:min(len(stuck), mostOfAKind)] {
		found = append(found, finding{
			Urgent: true, Kind: "Saga stuck", Subject: s.Name + " " + s.ID, Detail: s.Error, Since: s.Started,
			Link: link("saga", "name", s.Name, "id", s.ID),
		})
	}
	if len(stuck) > mostOfAKind {
		found = append(found, finding{Urgent: true, Kind: "Saga stuck", Subject: "and more", Link: link("sagas", "standing", string(saga.Stuck))})
	}
	return found, err
}

func (h *handler) undoConflicts(ctx context.Context) ([]finding, error) {
	records, err := h.admin.Undo(ctx)
	if err != nil {
		return nil, err
	}
	conflicts, err := records.Conflicts(ctx, mostOfAKind+1)
	var found []finding
	for _, record := range conflicts[:min(len(conflicts), mostOfAKind)] {
		found = append(found, finding{
			Urgent: true, Kind: "Undo conflict", Subject: record.Step + " of " + record.Saga, Detail: record.Conflict, Since: record.Created,
			Link: link("record", "record", record.ID),
		})
	}
	if len(conflicts) > mostOfAKind {
		found = append(found, finding{Urgent: true, Kind: "Undo conflict", Subject: "and more", Link: "transactions"})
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
	return found, err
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
		case h.isOlderThan(g.WaitingSince, oldBacklog):
			found = append(found, finding{Kind: "Old backlog", Subject: subject, Detail: count(g.Pending) + " pending", Since: g.WaitingSince, Link: to("pending")})
		}
	}
	if len(groups) == mostChecked {
		found = append(found, finding{Kind: "Not all checked", Subject: fmt.Sprint("the groups after the first ", mostChecked), Link: "messages"})
	}
	return found, err
}

// isOlderThan reports false for the zero time.
func (h *handler) isOlderThan(t time.Time, age time.Duration) bool {
	return !t.IsZero() && h.admin.Now().Sub(t) > age
}

func (h *handler) troubledWebhooks(ctx context.Context) ([]finding, error) {
	trouble, err := h.admin.WebhookTrouble(ctx, mostOfAKind)
	var found []finding
	for _, e := range trouble.WithDead {
		found = append(found, finding{Kind: "Dead notices", Subject: e.Name, Detail: count(e.Dead) + " dead", Link: link("endpoint", "name", e.Name, "view", "dead")})
	}
	if trouble.MoreDead {
		found = append(found, finding{Kind: "Dead notices", Subject: "perhaps more", Link: "webhooks"})
	}
	if h.isOlderThan(trouble.WaitingSince, oldBacklog) {
		const cause = "No process is delivering, or it cannot keep up."
		found = append(found, finding{Kind: "Old backlog", Subject: "webhooks", Detail: cause, Since: trouble.WaitingSince, Link: "webhooks"})
	}
	return found, err
}

func (h *handler) troubledJobs(ctx context.Context) ([]finding, error) {
	var more string
	jobs, err := h.admin.JobPage(ctx, dblock.Cursor(&more))
	var found []finding
	for _, job := range jobs {
		if trouble := h.troubleOf(job); trouble.Kind != "" {
			trouble.Subject = job.Name
			trouble.Link = link("job", "name", job.Name)
			found = append(found, trouble)
		}
	}
	if more != "" {
		found = append(found, finding{Kind: "Not all checked", Subject: fmt.Sprint("the jobs after the first ", len(jobs)), Link: link("jobs", "cursor", more)})
	}
	return found, err
}

// troubleOf returns the zero finding for a job that is well.
func (h *handler) troubleOf(job dblock.Job) finding {
	var last dblock.Run
	if job.Last != nil {
		last = *job.Last
	}
	// A job that a crontab starts is seen only at its ticks, so silence counts only from the next tick on.
	missedTickAfter := func(t time.Time) bool {
		return h.isOlderThan(admin.TickAfter(job, t.Add(time.Minute)), silentScheduler)
	}

	switch {
	case last.State == dblock.RunFailed:
		return finding{Urgent: true, Kind: "Job failed", Detail: last.Error, Since: last.Started}
	case job.Paused:
		return finding{Kind: "Job paused", Detail: "Its ticks are being skipped."}
	case last.State == dblock.RunRunning && missedTickAfter(last.Started):
		return finding{Kind: "Job overdue", Detail: "A run is still under way, long after the next tick.", Since: last.Started}
	case last.State == dblock.RunInterrupted && h.isOlderThan(last.Started, silentScheduler):
		return finding{Kind: "Job interrupted", Detail: "No process has taken the run over.", Since: last.Started}
	case !job.Seen.IsZero() && missedTickAfter(job.Seen):
		return finding{Kind: "Job overdue", Detail: "No process has scheduled it lately.", Since: job.Seen}
	default:
		return finding{}
	}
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
