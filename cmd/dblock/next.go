package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/jobs/cronspec"
)

const mostTicks = 10_000

type tickJSON struct {
	UTC   time.Time `json:"utc"`
	Local time.Time `json:"local"`
}

func nextCommand() *cobra.Command {
	var asJSON bool
	var from string
	var n int
	cmd := &cobra.Command{
		Use:   "next SPEC",
		Short: "Print a spec's coming ticks, with no connection",
		Long: `Print a spec's coming ticks, in UTC and in the spec's zone. As with --once, that is
this host's unless the spec starts with CRON_TZ=. For Schedule it would be UTC.`,
		Example:           "  dblock next '30 2 * * *'\n  dblock next -n 3 --from 2027-03-27 'CRON_TZ=Europe/Berlin 30 2 * * *'",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return usage("give one spec, in quotes: dblock next '30 2 * * *'")
			}
			if n < 1 || n > mostTicks {
				return usage("-n is %d: it must be from 1 to %d", n, mostTicks)
			}
			spec, err := cronspec.Parse(args[0], time.Local)
			if err != nil {
				return usage("%w", err)
			}
			at, err := parseTime(from, spec.Zone())
			if err != nil {
				return usage("--from: %w", err)
			}
			items, rows := []tickJSON{}, [][]string{}
			for at = spec.Next(at); !at.IsZero() && len(items) < n; at = spec.Next(at) {
				local := at.In(spec.Zone())
				items = append(items, tickJSON{at.UTC(), local})
				rows = append(rows, []string{cronspec.RunName(at), local.Format(time.RFC3339), local.Format("Mon MST")})
			}
			if asJSON {
				return failure(writeJSON(cmd.OutOrStdout(), items))
			}
			return failure(writeTable(cmd.OutOrStdout(), rows))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, on one line")
	cmd.Flags().StringVar(&from, "from", "now", "start after this `time`, which is in the spec's zone unless it has an offset")
	cmd.Flags().IntVarP(&n, "count", "n", 5, "how many ticks to print")
	return cmd
}

func parseTime(text string, zone *time.Location) (time.Time, error) {
	if text == "now" {
		return time.Now(), nil
	}
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, zone); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errors.New("use a time such as 2027-03-28, '2027-03-28 01:30' or 2027-03-28T01:30:00Z")
}
