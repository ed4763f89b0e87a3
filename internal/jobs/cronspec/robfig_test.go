package cronspec_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/jobs/cronspec"
)

func randomField(r *rand.Rand, first, last int, names ...string) string {
	value := func(n int) string {
		if len(names) > 0 && r.IntN(3) == 0 {
			return names[n-first]
		}
		return fmt.Sprintf([]string{"%d", "%d", "%02d", "+%d"}[r.IntN(4)], n)
	}
	items := make([]string, 1+r.IntN(2)*r.IntN(3))
	for i := range items {
		low := first + r.IntN(last-first+1)
		span := value(low) + "-" + value(low+r.IntN(last-low+1))
		items[i] = []string{"*", "*", "*", "?", "*-3", value(low), value(low), value(low), span, span}[r.IntN(10)]
		switch r.IntN(20) {
		case 0:
			items[i] = ""
		case 1:
			items[i] += "/1"
		case 2, 3, 4, 5, 6:
			items[i] += fmt.Sprint("/", 1+r.IntN(last+3))
		}
	}
	if text := strings.Join(items, ","); text != "" {
		return text
	}
	return ","
}

func randomSpec(r *rand.Rand) string {
	if r.IntN(20) == 0 {
		return []string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}[r.IntN(7)]
	}
	return strings.Join([]string{
		randomField(r, 0, 59), randomField(r, 0, 59), randomField(r, 0, 23), randomField(r, 1, 31),
		randomField(r, 1, 12, strings.Fields("jan FEB Mar apr may jun jul aug sep oct nov dec")...),
		randomField(r, 0, 6, strings.Fields("sun MON Tue wed thu fri sat")...),
	}[r.IntN(2):], " ")
}

// The first release's ticks are robfig/cron's, away from changes of the clocks.
func TestSpecsKeepTheMeaningThatRobfigGivesThem(t *testing.T) {
	const specs = 3000
	parser := cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)
	r, compared := rand.New(rand.NewPCG(1, 2)), 0
	for range specs {
		text := []string{"TZ=UTC ", "CRON_TZ=Asia/Kathmandu ", "TZ=Pacific/Honolulu "}[r.IntN(3)] + randomSpec(r)
		parsed, err := parser.Parse(text)
		require.NoError(t, err)
		old, now := parsed.(*cron.SpecSchedule), time.Unix(1_800_000_000+r.Int64N(1e9), r.Int64N(1e9)).UTC()
		spec, err := cronspec.ParseStored(text)
		// The library takes seconds to find that an empty time of day never comes.
		if old.Second == 0 || old.Minute == 0 || old.Hour == 0 || old.Next(now).IsZero() {
			require.ErrorContains(t, err, "never fires", text)
			continue
		}
		require.NoError(t, err)
		compared++
		for range 3 {
			tick := now
			for range 3 {
				want := old.Next(tick)
				require.Equal(t, want, spec.Next(tick), "%s after %s", text, tick)
				tick = want
			}
			now = now.Add(time.Duration(r.Int64N(int64(90 * 24 * time.Hour))))
		}
	}
	require.Greater(t, compared, specs*3/4)
}
