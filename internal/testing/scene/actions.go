package scene

// An Action is a button on one of the scene's pages, with its effect.
type Action struct {
	// Page is a key of [Scene.Pages], and Button is the text of the first button to press there.
	Page, Button string
	// Selects is set if the first checkbox is to be ticked first. Asks is set if a confirmation must follow.
	Selects, Asks bool
	// Effect is a query whose count the action changes to Want.
	Effect string
	Want   int64
}

const (
	deadMessages = `SELECT COUNT(*) FROM dblock_outbox_deliveries WHERE state = 3`
	deadNotices  = `SELECT COUNT(*) FROM dblock_webhooks WHERE state = 3`
	// sagaAmendments counts the operators' requests on all sagas.
	sagaAmendments = `SELECT SUM(mail) FROM dblock_sagas`
)

// Actions can be taken one after another, in this order.
var Actions = []Action{
	{Page: "locks", Button: "Force release", Asks: true, Effect: `SELECT COUNT(*) FROM dblock_locks WHERE state = 1 AND no_renew = 1`},
	{Page: "job", Button: "Retry", Effect: `SELECT COUNT(*) FROM dblock_runs WHERE state = 5`},
	{Page: "job", Button: "Pause", Effect: `SELECT COUNT(*) FROM dblock_pauses`, Want: 1},
	{Page: "job", Button: "Resume", Effect: `SELECT COUNT(*) FROM dblock_pauses WHERE ended > 4000000000000000000`},

	{Page: "dead", Button: "Pause", Effect: `SELECT COUNT(*) FROM dblock_outbox_groups WHERE turns < 0`, Want: 1},
	{Page: "dead", Button: "Resume", Effect: `SELECT COUNT(*) FROM dblock_outbox_groups WHERE turns < 0`},
	{Page: "delayed", Button: "Cancel message", Asks: true, Effect: `SELECT COUNT(*) FROM dblock_outbox_deliveries`, Want: 2},
	{Page: "dead", Button: "Discard selected", Selects: true, Asks: true, Effect: deadMessages, Want: 1},
	{Page: "dead", Button: "Redrive all", Effect: deadMessages},

	{Page: "attempts", Button: "Resend", Effect: `SELECT COUNT(*) FROM dblock_webhooks WHERE state = 4`},
	{Page: "dead notices", Button: "Redrive selected", Selects: true, Effect: deadNotices, Want: 1},
	{Page: "dead notices", Button: "Discard selected", Selects: true, Asks: true, Effect: `SELECT COUNT(*) FROM dblock_webhooks`, Want: 2},

	{Page: "saga", Button: "Retry", Effect: sagaAmendments, Want: 1},
	{Page: "saga", Button: "Retry now", Effect: sagaAmendments, Want: 2},
	{Page: "sagas", Button: "Retry all stuck", Effect: sagaAmendments, Want: 4},
	{Page: "saga", Button: "Mark done", Asks: true, Effect: sagaAmendments, Want: 5},
	{Page: "waiting saga", Button: "Abort", Asks: true, Effect: `SELECT COUNT(*) FROM dblock_sagas WHERE aborted = 1`, Want: 1},

	{Page: "record", Button: "Restore", Asks: true, Effect: `SELECT COUNT(*) FROM seats WHERE guest = 'nobody'`, Want: 1},
}
