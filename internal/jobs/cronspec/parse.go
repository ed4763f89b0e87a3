package cronspec

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

const maxLength = 512

var descriptors = map[string]string{
	"@hourly":   "0 * * * *",
	"@daily":    "0 0 * * *",
	"@midnight": "0 0 * * *",
	"@weekly":   "0 0 * * 0",
	"@monthly":  "0 0 1 * *",
	"@yearly":   "0 0 1 1 *",
	"@annually": "0 0 1 1 *",
}

// fieldTexts are the fields of a spec, as they were written.
type fieldTexts struct {
	second, minute, hour, day, month, weekday string
	// hasSeconds is set if the spec has six fields.
	hasSeconds bool
}

// Parse reads a spec, which is in zone unless it names its own. It refuses one that other schedulers would read differently.
func Parse(text string, zone *time.Location) (Spec, error) {
	spec, err := parse(strings.Fields(text), zone)
	if err := cmp.Or(err, spec.ambiguity); err != nil {
		return Spec{}, fmt.Errorf("schedule %.100q: %w", text, err)
	}
	return spec, nil
}

// ParseStored reads a spec that a scheduler has stored, which is in UTC unless it names
// its zone. It accepts an ambiguous one, with the meaning that it had for the release that stored it.
func ParseStored(text string) (Spec, error) { return parse(strings.Fields(text), time.UTC) }

// SplitZone returns the name of the zone with which a spec starts, or "", and the rest of the spec with single spaces.
func SplitZone(text string) (zone, rest string) {
	words := strings.Fields(text)
	if len(words) > 0 {
		if name, ok := zoneNamedBy(words[0]); ok {
			return name, strings.Join(words[1:], " ")
		}
	}
	return "", strings.Join(words, " ")
}

func zoneNamedBy(word string) (name string, ok bool) {
	key, name, ok := strings.Cut(word, "=")
	return name, ok && (key == "CRON_TZ" || key == "TZ")
}

// parse reads the words of a spec. It accepts an ambiguous spec, and records the ambiguity in it.
func parse(words []string, zone *time.Location) (Spec, error) {
	switch {
	case len(words) == 0:
		return Spec{}, errors.New("it is empty")
	case len(strings.Join(words, " ")) > maxLength:
		return Spec{}, fmt.Errorf("it is longer than %d bytes", maxLength)
	}

	if name, ok := zoneNamedBy(words[0]); ok {
		words = words[1:]
		if len(words) == 0 {
			return Spec{}, errors.New("it has a zone and nothing else")
		}
		named, err := time.LoadLocation(name)
		if err != nil {
			return Spec{}, fmt.Errorf("bad zone %q: %w", name, err)
		}
		zone = named
	}

	if words[0] == "@every" {
		period, err := parsePeriod(strings.Join(words[1:], " "))
		return Spec{zone: zone, every: period}, err
	}
	return parseCalendarSpec(words, zone)
}

// parseCalendarSpec reads a spec that has fields, or a descriptor that stands for fields.
func parseCalendarSpec(words []string, zone *time.Location) (Spec, error) {
	fields, err := splitFields(words)
	if err != nil {
		return Spec{}, err
	}
	readings, err := fields.calendar()
	if err != nil {
		return Spec{}, err
	}

	everyHour := readings.hours == hourField.all()
	spec := Spec{zone: zone, ticks: series{calendar: readings, realTime: everyHour}}
	if spec.Next(time.Now()).IsZero() {
		return Spec{}, errors.New("it never fires")
	}
	spec.daemonStarts = fields.asDaemon(readings)
	spec.ambiguity = cmp.Or(fields.checkQuartz(), fields.checkDays(readings, spec.daemonStarts.calendar))
	return spec, nil
}

func parsePeriod(text string) (time.Duration, error) {
	period, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return 0, fmt.Errorf("@every needs a duration such as 90m or 24h: %w", err)
	case period < time.Second || period%time.Second != 0:
		return 0, errors.New("@every needs a whole number of seconds, at least one")
	}
	return period, nil
}

// splitFields gives each word its field, after expanding a descriptor such as @daily.
func splitFields(words []string) (fieldTexts, error) {
	expansion, isDescriptor := descriptors[words[0]]
	switch {
	case words[0] == "@reboot":
		return fieldTexts{}, errors.New("the descriptor @reboot is not a schedule: " +
			"each host starts at its own time, so there is no tick to share")
	case isDescriptor && len(words) > 1:
		return fieldTexts{}, fmt.Errorf("nothing may follow %s", words[0])
	case isDescriptor:
		words = strings.Fields(expansion)
	case strings.HasPrefix(words[0], "@"):
		return fieldTexts{}, fmt.Errorf("unknown descriptor %q: use @hourly, @daily, @weekly, @monthly, @yearly or @every", words[0])
	}

	if len(words) != 5 && len(words) != 6 {
		return fieldTexts{}, fmt.Errorf("expected 5 to 6 fields ([second] minute hour day month weekday), found %d", len(words))
	}
	hasSeconds := len(words) == 6
	if !hasSeconds {
		words = append([]string{"0"}, words...)
	}
	return fieldTexts{
		second:     words[0],
		minute:     words[1],
		hour:       words[2],
		day:        words[3],
		month:      words[4],
		weekday:    words[5],
		hasSeconds: hasSeconds,
	}, nil
}

// calendar parses each field, which is a list of items with commas between.
func (t fieldTexts) calendar() (calendar, error) {
	var c calendar
	parts := []struct {
		field
		text string
		add  func(item string) error
	}{
		{secondField, t.second, secondField.into(&c.seconds)},
		{minuteField, t.minute, minuteField.into(&c.minutes)},
		{hourField, t.hour, hourField.into(&c.hours)},
		{dayField, t.day, c.addDay},
		{monthField, t.month, monthField.into(&c.months)},
		{weekdayField, t.weekday, c.addWeekday},
	}
	for _, part := range parts {
		for item := range strings.SplitSeq(part.text, ",") {
			if err := part.add(item); err != nil {
				return calendar{}, fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}

	// If either kind of day is a wildcard, only the other kind restricts the days.
	c.bothDays = (c.days|c.weekdays)&star != 0
	c.hours &^= star // so that the hours can be compared with hourField.all
	return c, nil
}

// addDay adds an item of the day of the month, which may be L for the last day.
func (c *calendar) addDay(item string) error {
	upper := strings.ToUpper(item)
	switch {
	case upper == "L":
		c.lastDay = true
		return nil
	case strings.HasSuffix(upper, "W"):
		return fmt.Errorf("%q: W, for the nearest weekday, is not supported", item)
	case strings.HasPrefix(upper, "L-"), strings.HasPrefix(upper, "L/"), strings.HasSuffix(upper, "-L"):
		return fmt.Errorf("%q: L, the last day, cannot have an offset, a range or a step", item)
	}
	return dayField.into(&c.days)(item)
}

// addWeekday adds an item of the day of the week, which may count weeks, as in tue#2 and friL.
func (c *calendar) addWeekday(item string) error {
	name, nth, counted := strings.Cut(item, "#")
	var among *set
	switch {
	case counted && (len(nth) != 1 || nth < "1" || nth > "5"):
		return fmt.Errorf("%q: # must be followed by a number from 1 to 5", item)
	case counted:
		among = &c.nthWeekdays[nth[0]-'1']
	case strings.EqualFold(item, "L"):
		return errors.New("a day must come before L, as in friL for the last Friday")
	case strings.HasSuffix(item, "L"), strings.HasSuffix(item, "l"):
		name = item[:len(item)-1]
		among = &c.lastWeekdays
	default:
		return weekdayField.into(&c.weekdays)(item)
	}

	weekday, err := weekdayField.value(name)
	if err != nil {
		return fmt.Errorf("%q needs a single day: %w", item, err)
	}
	*among |= 1 << (weekday % 7) // 7 is Sunday again
	return nil
}
