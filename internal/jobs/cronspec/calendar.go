package cronspec

import "time"

// A calendar is the readings of a clock that match a spec's fields.
// It knows nothing of zones: a reading is held as the time in UTC that looks the same.
type calendar struct {
	seconds, minutes, hours, days, months, weekdays set

	lastDay      bool   // L
	lastWeekdays set    // friL
	nthWeekdays  [5]set // tue#2 is in the second
	// bothDays is whether a day must match the day of the month and the day of the week. If not, either will do.
	bothDays bool
}

// first returns the earliest reading that is at or after from, and before end.
func (c calendar) first(from, end time.Time) (reading time.Time, found bool) {
	// Otherwise the search would visit every second of every year.
	if c.hours == 0 || c.minutes == 0 || c.seconds == 0 {
		return time.Time{}, false
	}

	// Each step moves to the start of the next month, day, hour, minute or second, whichever is the largest that does not match.
	t := from
	for t.Before(end) {
		year, month, day := t.Date()
		switch {
		case !c.months.has(int(month)):
			t = time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
		case !c.hasDay(day, t.Weekday(), daysIn(year, month)):
			t = time.Date(year, month, day+1, 0, 0, 0, 0, time.UTC)
		case !c.hours.has(t.Hour()):
			t = t.Truncate(time.Hour).Add(time.Hour)
		case !c.minutes.has(t.Minute()):
			t = t.Truncate(time.Minute).Add(time.Minute)
		case !c.seconds.has(t.Second()):
			t = t.Add(time.Second)
		default:
			return t, true
		}
	}
	return time.Time{}, false
}

// hasDay reports whether a date matches the fields for the day of the month and the day of the week.
func (c calendar) hasDay(day int, weekday time.Weekday, monthLength int) bool {
	ofMonth := c.days.has(day) || (c.lastDay && day == monthLength)
	weekdays := c.weekdays | c.nthWeekdays[(day-1)/7]
	if day+7 > monthLength {
		weekdays |= c.lastWeekdays
	}
	if c.bothDays {
		return ofMonth && weekdays.has(int(weekday))
	}
	return ofMonth || weekdays.has(int(weekday))
}

// daysIn returns the length of a month. Day 0 of the next month is its last day.
func daysIn(year int, month time.Month) int {
	return time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
}
