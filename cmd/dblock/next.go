package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/jobs/cronspec"
)

// maxTicks is the most ticks that "dblock next" prints.
const maxTicks = 10_000

func newNextCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "next SPEC",
		Short: "Print a spec's coming ticks, with no connection",
		Long: `Print a spec's coming ticks, in UTC and in the spec's zone. As with --once, that is
this host's unless the spec starts with CRON_TZ=. For Schedule it would be UTC.`,
		Example:           "  dblock next '30 2 * * *'\n  dblock next -n 3 --from 2027-03-27 'CRON_TZ=Europe/Berlin 30 2 * * *'",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	out := newPrinter(cmd, jsonArrayUsage)
	from := cmd.Flags().String("from", "now", "start after this `time`, which is in the spec's zone unless it has an offset")
	count := cmd.Flags().IntP("count", "n", 5, "how many ticks to print")

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usageErrorf("give one spec, in quotes: dblock next '30 2 * * *'")
		}
		if *count < 1 || *count > maxTicks {
			return usageErrorf("-n is %d: it must be from 1 to %d", *count, maxTicks)
		}
		spec, err := cronspec.Parse(args[0], time.Local)
		if err != nil {
			return usageErrorf("%w", err)
		}
		start, err := parseTime(*from, spec.Zone())
		if err != nil {
			return usageErrorf("--from: %w", err)
		}

		ticks := ticksAfter(spec, start, *count)
		return withExitCode(out.print(tickFormat.report(ticks)))
	}
	return cmd
}

// ticksAfter returns the first count ticks after start, in the spec's zone. It returns fewer if the spec has no more.
func ticksAfter(spec cronspec.Spec, start time.Time, count int) []time.Time {
	var ticks []time.Time
	tick := spec.Next(start)
	for !tick.IsZero() && len(ticks) < count {
		ticks = append(ticks, tick.In(spec.Zone()))
		tick = spec.Next(tick)
	}
	return ticks
}

type tickJSON struct {
	UTC   time.Time `json:"utc"`
	Local time.Time `json:"local"`
}

var tickFormat = listFormat[time.Time]{
	row: func(tick time.Time) []string {
		return []string{cronspec.RunName(tick), tick.Format(time.RFC3339), tick.Format("Mon MST")}
	},
	json: func(tick time.Time) any { return tickJSON{UTC: tick.UTC(), Local: tick} },
}

// timeLayouts are the forms that --from takes.
var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// parseTime reads a time, which is in zone unless it has an offset. A space may stand for the T before the hour.
func parseTime(text string, zone *time.Location) (time.Time, error) {
	if text == "now" {
		return time.Now(), nil
	}

	text = strings.ToUpper(strings.TrimSpace(text))
	text = strings.Replace(text, " ", "T", 1)
	for _, layout := range timeLayouts {
		parsed, err := time.ParseInLocation(layout, text, zone)
		if err == nil {
			return parsed, nil
		}
	}
	return time.Time{}, errors.New("use a time such as 2027-03-28, '2027-03-28 01:30' or 2027-03-28T01:30:00Z")
}
