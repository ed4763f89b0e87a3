package cronspec_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/jobs/cronspec"
)

func at(t *testing.T, text string) time.Time {
	instant, err := time.Parse(time.RFC3339, text)
	require.NoError(t, err)
	return instant
}

func parse(t require.TestingT, text string) cronspec.Spec {
	spec, err := cronspec.Parse(text, time.UTC)
	require.NoError(t, err)
	return spec
}

func TestTicks(t *testing.T) {
	for _, c := range []struct {
		name, spec string
		ticks      []string // after the first
	}{
		{"five fields", " 30\t2  * * mon-fri ", []string{"2027-01-01T03:00:00Z", "2027-01-04T02:30:00Z"}},
		{"seconds", "*/20 * * * * *", []string{"2027-01-01T00:00:00.5Z", "2027-01-01T00:00:20Z", "2027-01-01T00:00:40Z"}},
		{"UTC by default", "@daily", []string{"2027-01-01T23:00:00-08:00", "2027-01-03T00:00:00Z"}},
		{"every is the same on all nodes", "@every 7m", []string{"2027-01-01T00:00:01Z", "2027-01-01T00:02:00Z", "2027-01-01T00:09:00Z"}},
		{"skipped", "CRON_TZ=Europe/Berlin 30 2 * * *", []string{"2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"}},
		{"repeated", "CRON_TZ=Europe/Berlin 30 2 * * *", []string{"2027-10-30T02:30:00+02:00", "2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"}},
		{"starting in the repeat", "CRON_TZ=Europe/Berlin 30 2 * * *", []string{"2027-10-31T02:10:00+01:00", "2027-11-01T02:30:00+01:00"}},
		{"hourly goes on", "TZ=Europe/Berlin 30 * * * *", []string{"2027-10-31T01:30:00+02:00", "2027-10-31T02:30:00+02:00", "2027-10-31T02:30:00+01:00"}},
		{"no midnight", "CRON_TZ=America/Santiago @daily", []string{"2027-09-04T00:00:00-04:00", "2027-09-05T01:00:00-03:00", "2027-09-06T00:00:00-03:00"}},
		{"a day that starts at one", "CRON_TZ=Africa/Cairo 0 * * * fri", []string{"2027-04-27T00:00:00Z", "2027-04-30T01:00:00+03:00"}},
		{"a skipped day", "CRON_TZ=Pacific/Apia 0 9 * * fri", []string{"2011-12-24T00:00:00Z", "2011-12-31T00:00:00+14:00", "2012-01-06T09:00:00+14:00"}},
		{"rare, in a zone", "CRON_TZ=Europe/Berlin 0 * * 2 mon#5", []string{"2072-03-01T00:00:00Z", "2112-02-29T00:00:00+01:00"}},
		{"the end of a far leap year", "CRON_TZ=Europe/Berlin @daily", []string{"2040-12-30T00:00:00+01:00", "2040-12-31T00:00:00+01:00", "2041-01-01T00:00:00+01:00", "2041-01-02T00:00:00+01:00"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			spec, err := cronspec.Parse(c.spec, time.UTC)
			require.NoError(t, err)
			for i, want := range c.ticks[1:] {
				require.Equal(t, at(t, want).UTC(), spec.Next(at(t, c.ticks[i])))
			}
		})
	}
}

func TestNewFormsMeanTheirLists(t *testing.T) {
	for short, long := range map[string]string{
		"0 0 * * 7": "0 0 * * 0", "0 0 * * 1-7": "0 0 * * *", "0 0 * * 0-7": "0 0 * * *", "0 0 * * 5-7": "0 0 * * 0,5,6", "0 0 * * 7-7": "0 0 * * 0",
		"0 0 * * 7-0": "0 0 * * 0", "0 0 * * 7-2": "0 0 * * 0-2", "0 0 * * 1-7/2": "0 0 * * 0,1,3,5", "0 0 * * 2-7/2": "0 0 * * 2,4,6",
		"0 0 * * 7/3": "0 0 * * 0,3,6", "0 0 * * 3,07": "0 0 * * 0,3", "0 0 13 * 0-7": "0 0 * * *", "0 0 * * Sat-SUN": "0 0 * * 0,6",
		"0 0 * * fri-mon": "0 0 * * 0,1,5,6", "0 0 * * fri-tue/2": "0 0 * * 0,2,5", "0 22-2 * * *": "0 0-2,22,23 * * *", "0 21-4/3,12 * * *": "0 0,3,12,21 * * *",
		"0 0 1 nov-feb *": "0 0 1 1,2,11,12 *", "0 0 1 nov-apr/2 *": "0 0 1 1,3,11 *", "0 0 28-3/2 * *": "0 0 1,3,28,30 * *", "50-10/7 * * * *": "4,50,57 * * * *",
		"58-1 0 0 * * *": "0,1,58,59 0 0 * * *", "0 22-2/9223372036854775807 * * *": "0 22 * * *", "0 0 L apr,jun *": "0 0 30 4,6 *",
	} {
		got, want := parse(t, short), parse(t, long)
		for tick, i := at(t, "2027-01-01T00:00:00Z"), 0; i < 50; tick, i = want.Next(tick), i+1 {
			require.Equal(t, want.Next(tick), got.Next(tick), short)
		}
	}
}

func TestDays(t *testing.T) {
	for text, days := range map[string]string{ // after the first
		"0 0 L * *":          "2027-12-31 2028-01-31 2028-02-29 2028-03-31 2028-04-30",
		"0 0 15,l feb *":     "2027-01-01 2027-02-15 2027-02-28 2028-02-15 2028-02-29",
		"0 0 L * mon":        "2027-01-24 2027-01-25 2027-01-31 2027-02-01",
		"0 0 * * 5L":         "2027-03-01 2027-03-26 2027-04-30 2027-05-28 2027-06-25 2027-07-30 2027-08-27 2027-09-24",
		"0 0 ? * 7L,7#1":     "2027-01-01 2027-01-03 2027-01-31 2027-02-07 2027-02-28",
		"0 0 * * TUE#2,friL": "2027-08-01 2027-08-10 2027-08-27 2027-09-14 2027-09-24",
		"0 0 1 * 2#2,sat":    "2027-05-30 2027-06-01 2027-06-05 2027-06-08 2027-06-12",
		"0 0 29 2 *":         "2092-02-29 2096-02-29 2104-02-29",
		"0 0 * 2 mon#5":      "2016-02-29 2044-02-29 2072-02-29 2112-02-29",
	} {
		spec, dates := parse(t, text), strings.Fields(days)
		for i, want := range dates[1:] {
			require.Equal(t, at(t, want+"T00:00:00Z"), spec.Next(at(t, dates[i]+"T00:00:00Z")), text)
		}
	}
}

func TestBadSpecsNameTheCause(t *testing.T) {
	for spec, says := range map[string]string{
		"": "empty", "* * *": "5 to 6 fields", "61 * * * *": "minute: 61 is above the maximum (59)", "0 0 * * 8": "day of the week: 8 is above",
		"0 0 0 * *": "minimum (1)", "0 25-2 * * *": "hour: 25", "0 0 31 4 *": "never fires", ", * * * *": "never fires", "@reboot": "not a schedule",
		"@every 1500ms": "whole number", "@every -1s": "whole number", "@every 1d": "such as", "@every": "such as", "@often": "unknown descriptor",
		"@daily x": "nothing may follow", "CRON_TZ=UTC": "nothing else", "TZ=Nowhere @daily": "Nowhere", "* TZ=UTC * * *": "hour", "*/0 * * * *": "step",
		"5- * * * *": "each end", "1-2-3 * * * *": `"2-3"`, "0 0 * * monday": "three letters", "0 0 * * L": "friL", "0 0 * * tue#6": "1 to 5",
		"0 0 * * tue#": "1 to 5", "0 0 * * #2": "single day", "0 0 * * 1-5L": "single day", "0 0 * * *#2": "single day", "0 0 15W * *": "nearest weekday",
		"0 0 L-2 * *": "offset", "0 L * * *": "hour", strings.Repeat("1,", 300) + " * * * *": "longer than",
	} {
		_, err := cronspec.Parse(spec, time.UTC)
		require.ErrorContains(t, err, says, spec)
	}
}

func TestZone(t *testing.T) {
	given := time.FixedZone("given", 3600)
	for text, want := range map[string]string{
		"@daily": "given", "@every 1h": "given", "TZ=Asia/Tokyo 0 0 * * *": "Asia/Tokyo", "CRON_TZ=Asia/Tokyo @every 1h": "Asia/Tokyo",
	} {
		spec, err := cronspec.Parse(text, given)
		require.NoError(t, err)
		require.Equal(t, want, spec.Zone().String())
	}
}

// robfig/cron takes time.Local to mean the zone of the time that it is given.
func TestHourlySpecKeepsToTheHostsZone(t *testing.T) {
	defer func(was *time.Location) { time.Local = was }(time.Local)
	time.Local = time.FixedZone("India", 5*3600+1800)
	spec, err := cronspec.Parse("0 * * * fri", time.Local)
	require.NoError(t, err)
	require.Equal(t, at(t, "2027-01-08T00:00:00+05:30").UTC(), spec.Next(at(t, "2027-01-05T00:00:00Z")))
}

func TestAnAmbiguousSpecIsRefusedWithItsRewrites(t *testing.T) {
	for text, says := range map[string][]string{
		"0 9 1-7 * */7":          {"either", `"* * sun#1"`, `"1-7 * 0-6/7"`},
		"0 9 8-14,29-31 6 */6":   {`"* 6 sun#2,sat#2,sun#5,sat#5"`},
		"0 9 */2 * mon":          {"have the job check", `"1-31/2 * mon"`},
		"0 9 */2 * */2":          {`"1-31/2 * 0-6/2"`},
		"0 9 1,* * mon":          {"overlooks", `"* * mon"`, `"* * *"`},
		"TZ=UTC 0 9 13 * fri,*":  {`"13 * *"`},
		"0 15 10 ? * 6L":         {"Quartz", "name"},
		"0 15 10 ? * 6#3":        {"Quartz"},
		"0 15 10 ? * mon,2-6":    {`"2-6"`},
		"TZ=UTC 0 15 10 ? * 1/2": {"Quartz"},
		"0 12 * * ? *":           {"year"},
		"0 12 ? * 2 *":           {"year"},
	} {
		_, err := cronspec.Parse(text, time.UTC)
		for _, part := range says {
			require.ErrorContains(t, err, part, text)
		}
		_, err = cronspec.ParseStored(text)
		require.NoError(t, err, text)
	}
	for _, text := range []string{
		"* * * * *", "@weekly", "@every 1h", "TZ=Europe/Berlin 0 */2 * * *", "0 9 */2 * *", "0 9 * * */2", "0 9 1,15 * mon", "0 9 ? * mon", "0 9 1 * ?",
		"0 9 */1 * mon", "0 9 1,* * *", "47 6 * * 7", "0 9 * * fri-mon", "0 9 L * *", "0 9 L * */7", "0 9 * * sun#1", "0 9 1-7 * 0-6/7", "0 9 1-31/2 * mon",
		"0 15 10 ? * friL", "0 15 10 ? * fri#3", "0 15 10 ? * mon-fri/2", "0 15 10 ? * */2", "0 15 10 15 * ?", "0 15 10 * * 6L", "15 10 ? * 6L",
	} {
		parse(t, text)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"* * * * *", "TZ=", "CRON_TZ=Australia/Lord_Howe 15 2 * * *", "@every 1h", ", * * * *", "0 22-2/2 L,1 * 7L,tue#2"} {
		f.Add(seed, uint32(1_800_000_000))
	}
	f.Fuzz(func(t *testing.T, text string, seconds uint32) {
		if spec, err := cronspec.Parse(text, time.UTC); err == nil {
			from := time.Unix(int64(seconds), 0)
			next := spec.Next(from)
			if !next.IsZero() {
				require.True(t, next.After(from))
				due, _ := spec.Due(next, 0)
				require.Equal(t, next, due)
			}
		}
	})
}
