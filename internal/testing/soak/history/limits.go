package history

import "time"

// clockGrain covers the coarsest of the databases' clocks, which is SQLite's, at both ends of a window.
const clockGrain = 2 * time.Millisecond

// rateIsBounded requires that no stretch of calls has more events than fit between its first start and its last end.
func rateIsBounded(allowed []Event) error {
	const longestStretch = 50
	for i, first := range allowed {
		end := first.To
		for count := 2; count <= longestStretch && i+count <= len(allowed); count++ {
			end = max(end, allowed[i+count-1].To)
			if int64(count-1)*first.Limit > end-first.From+int64(clockGrain) {
				return violation("a limiter allowed too many events", allowed[i:i+count]...)
			}
		}
	}
	return nil
}
