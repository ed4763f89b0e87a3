package jobs

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/sqldb"
	"github.com/dblock/dblock/internal/storage"
)

func TestWhatASpecOwesWhenItArrives(t *testing.T) {
	// A stay is a scheduler's life.
	type stay struct {
		spec     string
		from, to sqldb.Time
	}
	for name, c := range map[string]struct {
		stays []stay
		since sqldb.Time // of the last
	}{
		"the first":                      {[]stay{{"a", 10, 20}}, 0},
		"the same after an outage":       {[]stay{{"a", 10, 20}, {"a", 90, 99}}, 0},
		"a new one":                      {[]stay{{"a", 10, 20}, {"b", 30, 40}}, 30},
		"a deploy that is undone":        {[]stay{{"a", 10, 20}, {"b", 20, 50}, {"a", 51, 60}}, 50},
		"and then made again":            {[]stay{{"a", 10, 20}, {"b", 20, 50}, {"a", 51, 60}, {"b", 61, 70}}, 60},
		"the second back from an outage": {[]stay{{"a", 10, 20}, {"b", 15, 20}, {"a", 90, 91}, {"a", 91, 92}, {"b", 92, 99}}, 15},
		"one that is back long after":    {[]stay{{"a", 10, 20}, {"b", 15, 20}, {"a", 30, 90}, {"b", 92, 99}}, 90},
	} {
		stored, spec := map[string]storage.Spec{}, storage.Spec{}
		for _, s := range c.stays {
			var known []storage.Spec
			for _, k := range stored {
				known = append(known, k)
			}
			spec = specAtStart(known, s.spec, s.from)
			spec.Seen = s.to
			stored[s.spec] = spec
		}
		require.Equal(t, c.since, spec.Since, name)
	}
}
