package deployments

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/contrib/dblockgauges"
	"github.com/dblock/dblock/contrib/dblockotel"
	"github.com/dblock/dblock/internal/testing/harness"
	"github.com/dblock/dblock/internal/testing/testdb"
	"github.com/dblock/dblock/outbox"
	"github.com/dblock/dblock/saga"
	"github.com/dblock/dblock/webhook"
	"github.com/dblock/dblock/xa"
)

const rulesFile = "../../../contrib/dblockotel/alerts.yml"

// An alertCase has a series' values, one for each hour or minute, under which an alert is quiet and under which it fires.
type alertCase struct {
	alert, series, step, quiet, firing string
}

var alertCases = []alertCase{
	{"DblockLockLost", "dblock_losses_total", "1m", "1x60", "_x58 1 1 1"},
	{"DblockRenewalsFailing", "dblock_renewal_failures_total", "1m", "0x58 1 1", "0+1x60"},
	{"DblockAcquiresFailing", `dblock_acquires_total{outcome="error"}`, "1m", "5x60", "0+1x60"},
	{"DblockLongWaits", `dblock_wait_duration_seconds_bucket{le="+Inf"}`, "1m", "5x60", "0+1x60"},
	{"DblockJobFailed", `dblock_runs_total{outcome="failed"}`, "1m", "1x60", "1x58 2 2"},
	{"DblockJobSilent", `dblock_runs_total{outcome="succeeded"}`, "1h", "1x20 2x20 3x20", "1x60"},
	{"DblockIdempotentCallsFailing", `dblock_idempotent_calls_total{outcome="failed"}`, "1m", "0x58 1 1", "0+1x60"},
	{"DblockReaperFailing", "dblock_reap_failures_total", "1m", "0x58 1 1", "0+1x60"},
	{"DblockGaugesUnreadable", "dblock_gauges_unreadable", "1m", "0x60", "0x10"},
	{"DblockDeadMessages", "dblock_outbox_dead", "1m", "0x60", "1x60"},
	{"DblockDeadWebhooks", "dblock_webhook_dead", "1m", "0x60", "1x60"},
	{"DblockOldBacklog", "dblock_outbox_oldest_seconds", "1m", "30x60", "0+60x60"},
	{"DblockSagaStuck", `dblock_saga_open{standing="stuck"}`, "1m", "0x58 1 1", "1x60"},
	{"DblockBranchInDoubt", "dblock_xa_oldest_seconds", "1m", "1x60", "0+60x60"},
}

// script returns promtool's test of whether the alert fires after sixty steps of these values.
func (c alertCase) script(values string, fires bool) string {
	samples := "[]"
	if fires {
		samples = `[{labels: "{}", value: 1}]`
	}
	// A quantile needs a finite bucket beside the last one, and that bucket stays empty.
	return fmt.Sprintf(`
  - interval: %[1]s
    input_series:
      - {series: '%[2]s', values: '%[3]s'}
      - {series: 'dblock_wait_duration_seconds_bucket{le="120"}', values: '0x60'}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="%[4]s", alertstate="firing"})', eval_time: 60%[5]s, exp_samples: %[6]s}`,
		c.step, c.series, values, c.alert, c.step[1:], samples)
}

func TestEachAlertFiresWhenItShould(t *testing.T) {
	promtool, err := testdb.Find(nil, "promtool", filepath.Join(cmp.Or(os.Getenv("DBLOCK_SERVERS"), "/opt/dblock"), "prometheus/usr/bin/promtool"))
	testdb.Skip(t, err)
	rules, err := os.ReadFile(rulesFile)
	require.NoError(t, err)
	require.Len(t, alertCases, strings.Count(string(rules), "- alert:"))

	script := "rule_files: [alerts.yml]\ntests:"
	for _, c := range alertCases {
		script += c.script(c.quiet, false) + c.script(c.firing, true)
	}
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "alerts.yml"), rules, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "test.yml"), []byte(script), 0o600))
	output, err := exec.CommandContext(t.Context(), promtool, "test", "rules", filepath.Join(dir, "test.yml")).CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestTheAlertsNameWhatTheExporterServes(t *testing.T) {
	harness.On(t, func(env *harness.Env) {
		served := serveMetrics(env)
		rules, err := os.ReadFile(rulesFile)
		env.NoError(err)

		selectors := regexp.MustCompile(`(?:by \(([\w, ]+)\) \((?:\w+\()?)?(dblock_\w+)(?:\{(\w+=)"(\w+)"\})?`).FindAllStringSubmatch(string(rules), -1)
		env.Greater(len(selectors), len(alertCases))
		for _, selector := range selectors {
			grouping, name, label := selector[1], selector[2], selector[3]
			series := regexp.MustCompile(`(?m)^` + name + `\{.*`).FindString(served)
			assert.NotEmpty(env.T, series, name)
			assert.Contains(env.T, series, label, name)
			for by := range strings.FieldsSeq(strings.ReplaceAll(grouping, ",", " ")) {
				assert.Regexp(env.T, `[{,]`+by+`=`, series)
			}
		}
	}, testdb.MariaDB)
}

// serveMetrics returns a scrape in which every metric has a series.
func serveMetrics(env *harness.Env) string {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry))
	env.NoError(err)
	provider := metric.NewMeterProvider(metric.WithReader(reader))
	observe, err := dblockotel.Observer(provider)
	env.NoError(err)
	for _, kind := range []dblock.EventKind{dblock.EventLost, dblock.EventRenewalFailed, dblock.EventRefused, dblock.EventReaped, dblock.EventRun} {
		observe(dblock.Event{Kind: kind, Name: "name", State: dblock.RunFailed, Err: sql.ErrConnDone})
		observe(dblock.Event{Kind: kind, State: dblock.RunFailed})
	}

	store := env.Store()
	box, err := outbox.Open(env.Ctx, store)
	env.NoError(err)
	env.NoError(box.Subscribe(env.Ctx, "t", "g"))
	sender, err := webhook.Open(env.Ctx, store)
	env.NoError(err)
	sagas, err := saga.Open(env.Ctx, store, "s", []saga.Step[int]{{Name: "a", Do: func(context.Context, *saga.Call[int]) error { return nil }}})
	env.NoError(err)
	env.NoError(env.Transact(func(tx *sql.Tx) error { return sagas.Start(env.Ctx, tx, "1", 0) }))
	inspector, err := saga.Inspect(env.Ctx, store)
	env.NoError(err)
	coordinator, err := xa.Open(env.Ctx, store, map[string]*sql.DB{"own": env.DB})
	env.NoError(err)

	_, outboxErr := dblockgauges.Outbox(provider, box)
	_, webhookErr := dblockgauges.Webhooks(provider, sender)
	_, sagaErr := dblockgauges.Sagas(provider, inspector)
	_, xaErr := dblockgauges.XA(provider, coordinator)
	env.NoError(errors.Join(outboxErr, webhookErr, sagaErr, xaErr))

	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequestWithContext(env.Ctx, http.MethodGet, "/", nil))
	return scrape.Body.String()
}
