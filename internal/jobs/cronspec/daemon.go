package cronspec

import (
	"fmt"
	"strings"
	"time"
)

// asDaemon returns the moments at which cron(8) starts a command with this spec.
//
// Debian's cron and cronie go by a field's first character, where robfig/cron goes by what its items mean.
// So to them */2 is a wildcard, and 0-23 and 1,* are not.
func (t fieldTexts) asDaemon(c calendar) series {
	// Those daemons have no L or #, so there is no other reading of such days to allow for.
	usesExtensions := c.lastDay || c.lastWeekdays != 0 || c.nthWeekdays != [5]set{}
	if !usesExtensions {
		c.bothDays = startsWithWildcard(t.day) || startsWithWildcard(t.weekday)
	}
	return series{calendar: c, realTime: startsWithWildcard(t.minute) || startsWithWildcard(t.hour)}
}

// startsWithWildcard also counts a ?, in whose place a crontab would have a *.
func startsWithWildcard(text string) bool {
	return strings.HasPrefix(text, "*") || strings.HasPrefix(text, "?")
}

// checkDays refuses a spec whose days differ from those on which cron(8) would start it, and says how to write each meaning.
func (t fieldTexts) checkDays(ours, daemons calendar) error {
	if sameDays(ours, daemons) {
		return nil
	}
	if ours.bothDays {
		theirDays := t.ending(t.day, "*")
		if ours.days&star != 0 {
			theirDays = t.ending("*", t.weekday)
		}
		return fmt.Errorf("its days are ambiguous, since cron(8) overlooks a * that does not begin its field, "+
			"and other schedulers do not: end the spec with %q for their days, or with %q for cron's", theirDays, t.ending("*", "*"))
	}

	both := "put * in one of the two and have the job check that day itself"
	counted := countedWeekdays(ours)
	if counted != "" {
		both = fmt.Sprintf("end the spec with %q", t.ending("*", counted))
	}
	either := t.ending(dayField.withoutWildcard(t.day), weekdayField.withoutWildcard(t.weekday))
	return fmt.Errorf("its days are ambiguous, since cron(8) fires when both the day of the month (%s) "+
		"and the day of the week (%s) match, and other schedulers when either does: "+
		"for both, %s; for either, end it with %q", t.day, t.weekday, both, either)
}

// ending returns the last three fields of the spec, with these in place of its days.
func (t fieldTexts) ending(day, weekday string) string { return day + " " + t.month + " " + weekday }

// withoutWildcard writes a leading wildcard as a range.
func (f field) withoutWildcard(text string) string {
	if !startsWithWildcard(text) {
		return text
	}
	return fmt.Sprintf("%d-%d%s", f.first, f.last, text[1:])
}

// sameDays compares two calendars that differ at most in bothDays. In time, each date falls on every day of the week.
func sameDays(a, b calendar) bool {
	const leapYear = 2000
	for month := time.January; month <= time.December; month++ {
		if !a.months.has(int(month)) {
			continue
		}
		length := daysIn(leapYear, month)
		for day := 1; day <= length; day++ {
			for weekday := range time.Weekday(7) {
				if a.hasDay(day, weekday, length) != b.hasDay(day, weekday, length) {
					return false
				}
			}
		}
	}
	return true
}

// countedWeekdays writes the days that match both fields as a list such as sun#1.
// That takes days of the month that are whole weeks, such as 1-7: for any others it returns "".
func countedWeekdays(c calendar) string {
	var items []string
	for n := range len(c.nthWeekdays) {
		// These are the seven days from 7n+1, less any beyond the 31st.
		const sevenDays = set(1<<7 - 1)
		week := (sevenDays << (7*n + 1)) & dayField.all()
		if c.days&week == 0 {
			continue
		}
		if c.days&week != week {
			return ""
		}
		for weekday := range time.Weekday(7) {
			if c.weekdays.has(int(weekday)) {
				items = append(items, fmt.Sprintf("%.3s#%d", strings.ToLower(weekday.String()), n+1))
			}
		}
	}
	return strings.Join(items, ",")
}
