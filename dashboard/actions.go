package dashboard

import (
	"context"
	"fmt"
	"strconv"

	"github.com/dblock/dblock/internal/admin"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/undo"
)

// An action is posted to its name. What it applies to is in the address, since a form would change the line breaks in a name.
type action struct {
	label string
	// question is asked first, if the action destroys anything.
	question string
	// notice says what the action has done. If counts is set, the number of items follows it.
	notice string
	counts bool
	// page is where the viewer goes afterwards. It is given those of the action's parameters that pageParams lists.
	page string
	run  func(h *handler, r *request) (count int, err error)
}

var actions = map[string]action{
	"release": {
		label: "Force release", page: "locks", notice: "The claim has been removed.",
		question: "Remove this claim? If its holder is alive, it goes on beside the next holder for up to a third of its TTL.",
		run: func(h *handler, r *request) (int, error) {
			fence, err := strconv.ParseInt(r.param("fence"), 10, 64)
			if err != nil {
				return 0, errs.Invalid("the fence is not a number")
			}
			return 1, h.admin.ForceRelease(r.ctx, r.param("lock"), fence)
		},
	},

	"pause-job": {
		label: "Pause", page: "job", notice: "The job is paused.",
		run: func(h *handler, r *request) (int, error) { return 1, h.admin.PauseJob(r.ctx, r.param("name")) },
	},
	"resume-job": {
		label: "Resume", page: "job", notice: "The job is no longer paused.",
		run: func(h *handler, r *request) (int, error) { return 1, h.admin.ResumeJob(r.ctx, r.param("name")) },
	},
	"retry-run": {
		label: "Retry", page: "job", notice: "The run will be made again.",
		run: func(h *handler, r *request) (int, error) {
			return 1, h.admin.RetryRun(r.ctx, r.param("name"), r.param("run"))
		},
	},

	"pause-group": {
		label: "Pause", page: "group", notice: "The group is paused.",
		run: onMessages(func(m admin.Messages, r *request) error { return m.Pause(r.ctx, r.param("topic"), r.param("group")) }),
	},
	"resume-group": {
		label: "Resume", page: "group", notice: "The group is no longer paused.",
		run: onMessages(func(m admin.Messages, r *request) error { return m.Resume(r.ctx, r.param("topic"), r.param("group")) }),
	},
	"cancel": {
		label: "Cancel message", page: "group", notice: "The message has been cancelled.",
		question: "Remove this message from every group of its topic? It cannot be brought back.",
		run: onMessages(func(m admin.Messages, r *request) error {
			return m.Cancel(r.ctx, r.param("topic"), r.param("key"), r.param("message"))
		}),
	},
	"redrive-messages": {
		label: "Redrive", page: "group", notice: "Messages that will be delivered again:", counts: true,
		run: onDead(deadMessages, admin.DeadLetters.Redrive),
	},
	"discard-messages": {
		label: "Discard", page: "group", notice: "Messages discarded:", counts: true,
		question: "Delete these dead messages? They cannot be brought back.",
		run:      onDead(deadMessages, admin.DeadLetters.Discard),
	},

	"redrive-notices": {
		label: "Redrive", page: "endpoint", notice: "Notices that will be sent again:", counts: true,
		run: onDead(deadNotices, admin.DeadLetters.Redrive),
	},
	"discard-notices": {
		label: "Discard", page: "endpoint", notice: "Notices discarded:", counts: true,
		question: "Delete these dead notices? They cannot be brought back.",
		run:      onDead(deadNotices, admin.DeadLetters.Discard),
	},
	"resend": {
		label: "Resend", page: "endpoint", notice: "The notice will be sent.",
		run: func(h *handler, r *request) (int, error) {
			webhooks, err := h.admin.Webhooks(r.ctx)
			if err != nil {
				return 0, err
			}
			return 1, webhooks.Resend(r.ctx, r.param("name"), r.param("notice"))
		},
	},

	"retry-saga": {
		label: "Retry now", page: "saga", notice: "The saga's next calls will be made now.",
		run: onSagas(func(s admin.Sagas, r *request) (int, error) { return 1, s.Retry(r.ctx, r.param("name"), r.param("id")) }),
	},
	"retry-stuck": {
		label: "Retry all stuck", page: "sagas", notice: "Stuck sagas that will be tried now:", counts: true,
		run: onSagas(func(s admin.Sagas, r *request) (int, error) { return s.RetryStuck(r.ctx, r.param("name")) }),
	},
	"retry-branch": {
		label: "Retry", page: "saga", notice: "The branch's next call will be made now.",
		run: onSagas(func(s admin.Sagas, r *request) (int, error) {
			return 1, s.RetryBranch(r.ctx, r.param("name"), r.param("id"), r.param("step"), r.param("item"))
		}),
	},
	"abort": {
		label: "Abort", page: "saga", notice: "The saga will be rolled back.",
		question: "Roll this saga back? Each step that has had an effect is undone.",
		run:      onSagas(func(s admin.Sagas, r *request) (int, error) { return 1, s.Abort(r.ctx, r.param("name"), r.param("id")) }),
	},
	"mark-done": {
		label: "Mark done", page: "saga", notice: "The call has been marked as done.",
		question: "Have you done this call's work by hand? The saga goes on as if the call had succeeded, and never makes it. " +
			"A step with automatic undo keeps its rows claimed until its record is restored or abandoned.",
		run: onSagas(func(s admin.Sagas, r *request) (int, error) {
			return 1, s.MarkDone(r.ctx, r.param("name"), r.param("id"), r.param("step"), r.param("item"), saga.Action(r.param("call")))
		}),
	},

	"restore": {
		label: "Restore", page: "transactions", notice: "The rows have been restored.",
		question: "Give these rows their earlier values? That overwrites whatever has been written to those columns since.",
		run:      onConflict((*undo.Inspector).Restore),
	},
	"abandon": {
		label: "Abandon", page: "transactions", notice: "The record has been abandoned.",
		question: "Leave these rows as they are? Their earlier values are forgotten.",
		run:      onConflict((*undo.Inspector).Abandon),
	},
	"recover": {
		label: "Recover", page: "transactions", notice: "Branches recovered:", counts: true,
		run: func(h *handler, r *request) (int, error) {
			branches, err := h.openBranches(r.ctx)
			if err != nil {
				return 0, err
			}
			return branches.Recover(r.ctx)
		},
	},
}

func onMessages(do func(admin.Messages, *request) error) func(*handler, *request) (int, error) {
	return func(h *handler, r *request) (int, error) {
		messages, err := h.admin.Messages(r.ctx)
		if err != nil {
			return 0, err
		}
		return 1, do(messages, r)
	}
}

func onSagas(do func(admin.Sagas, *request) (int, error)) func(*handler, *request) (int, error) {
	return func(h *handler, r *request) (int, error) {
		sagas, err := h.admin.Sagas(r.ctx)
		if err != nil {
			return 0, err
		}
		return do(sagas, r)
	}
}

// onConflict settles only a record that is in conflict. The saga of any other may still be running, and needs both its writes and its record.
func onConflict(settle func(*undo.Inspector, context.Context, string) error) func(*handler, *request) (int, error) {
	return func(h *handler, r *request) (int, error) {
		records, err := h.admin.Undo(r.ctx)
		if err != nil {
			return 0, err
		}
		record, _, err := records.Show(r.ctx, r.param("record"))
		if err != nil {
			return 0, err
		}
		if record.Conflict == "" {
			return 0, fmt.Errorf("%w: the record is not in conflict, so its saga may still be running", errs.ErrConflict)
		}
		return 1, settle(records, r.ctx, record.ID)
	}
}

// onDead applies an action to the dead letters that are selected.
func onDead(
	open func(*handler, *request) (admin.DeadLetters, error), do func(admin.DeadLetters, context.Context, admin.Selection) (int, error),
) func(*handler, *request) (int, error) {
	return func(h *handler, r *request) (int, error) {
		dead, err := open(h, r)
		if err != nil {
			return 0, err
		}
		return do(dead, r.ctx, admin.Selection{IDs: r.query["selected"], All: r.param("all") != ""})
	}
}

func deadMessages(h *handler, r *request) (admin.DeadLetters, error) {
	messages, err := h.admin.Messages(r.ctx)
	return messages.DeadLetters(r.param("topic"), r.param("group")), err
}

func deadNotices(h *handler, r *request) (admin.DeadLetters, error) {
	webhooks, err := h.admin.Webhooks(r.ctx)
	if err != nil {
		return admin.DeadLetters{}, err
	}
	return webhooks.DeadLetters(r.ctx, r.param("name"))
}
