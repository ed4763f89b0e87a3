package cronspec_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDue(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, c := range []struct {
		name, spec string
		late       time.Duration
		now, want  string
	}{
		{"a little early", "*/2 3 * * *", 0, "2027-01-01T03:01:10Z", "2027-01-01T03:02:00Z"},
		{"halfway", "*/2 3 * * *", 0, "2027-01-01T03:01:00Z", "2027-01-01T03:00:00Z"},
		{"five minutes early", "@daily", 0, "2027-01-01T23:55:00Z", "2027-01-02T00:00:00Z"},
		{"five minutes late", "@daily", 0, "2027-01-02T00:05:00Z", ""},
		{"a wildcard in the repeated hour", "TZ=Europe/Berlin 0 */2 * * *", 0, "2027-10-31T02:00:01+01:00", "2027-10-31T01:00:00Z"},
		{"the same, with late", "TZ=Europe/Berlin 0 */2 * * *", 2 * time.Hour, "2027-10-31T02:00:01+01:00", "2027-10-31T01:00:00Z"},
		{"a fixed time is not repeated", "TZ=Europe/Berlin 30 2 * * *", 0, "2027-10-31T02:30:01+01:00", ""},
		{"cron makes up for a skipped time", "TZ=Europe/Berlin 30 0-23 * * *", 0, "2027-03-28T03:00:01+02:00", "2027-03-28T01:00:00Z"},
		{"? is no day of cron's", "0 9 ? * mon", 0, "2027-01-05T09:00:01Z", ""},
		{"the next is nearer", "@hourly", time.Hour, "2027-01-01T03:58:59Z", "2027-01-01T03:00:00Z"},
		{"a minute ahead", "@hourly", time.Hour, "2027-01-01T03:59:00Z", "2027-01-01T04:00:00Z"},
		{"ahead, with the last out of reach", "@daily", time.Second, "2027-01-01T23:59:30Z", "2027-01-02T00:00:00Z"},
		{"a tenth ahead", "* * * * *", time.Hour, "2027-01-01T03:00:54Z", "2027-01-01T03:01:00Z"},
		{"more than a tenth", "* * * * *", time.Hour, "2027-01-01T03:00:53.9Z", "2027-01-01T03:00:00Z"},
		{"just in time", "@daily", time.Hour, "2027-01-01T01:00:00Z", "2027-01-01T00:00:00Z"},
		{"too late", "@daily", time.Hour, "2027-01-01T01:00:00.001Z", ""},
		{"every", "@every 7m", time.Hour, "2027-01-01T00:08:00Z", "2027-01-01T00:02:00Z"},
		{"millions of ticks", "TZ=Europe/Berlin * * * * * *", year, "2027-01-01T03:00:00.5Z", "2027-01-01T03:00:00Z"},
		{"millions, long ago", "* * * * jan *", year, "2027-12-01T00:00:00Z", "2027-01-31T23:59:59Z"},
		{"no limit", "TZ=Europe/Berlin 0 0 * 2 mon#5", math.MaxInt64, "2027-01-01T00:00:00Z", "2016-02-28T23:00:00Z"},
	} {
		t.Run(c.name, func(t *testing.T) {
			spec := parse(t, c.spec)
			tick, found := spec.Due(at(t, c.now), c.late)
			require.Equal(t, c.want != "", found)
			if found {
				require.Equal(t, at(t, c.want), tick)
				again, _ := spec.Due(tick, 0)
				require.Equal(t, tick, again)
			}
		})
	}
}
