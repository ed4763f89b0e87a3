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

// A line is the fields of a spec, as they were written.
type line struct {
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

func parse(words []string, zone *time.Location) (Spec, error) {
	switch {
	case len(words) == 0:
		return Spec{}, errors.New("it is empty")
	case len(strings.Join(words, " ")) > maxLength:
		return Spec{}, fmt.Errorf("it is longer than %d bytes", maxLength)
	}
	if name, ok := zoneNamedBy(words[0]); ok {
		if words = words[1:]; len(words) == 0 {
			return Spec{}, errors.New("it has a zone and nothing else")
		}
		var err error
		if zone, err = time.LoadLocation(name); err != nil {
			return Spec{}, fmt.Errorf("bad zone %q: %w", name, err)
		}
	}
	if words[0] == "@every" {
		period, err := parsePeriod(strings.Join(words[1:], " "))
		return Spec{zone: zone, every: period}, err
	}
	written, err := parseLine(words)
	if err != nil {
		return Spec{}, err
	}
	readings, err := written.calendar()
	if err != nil {
		return Spec{}, err
	}
	spec := Spec{zone: zone, ticks: series{calendar: readings, realTime: readings.hours == hourField.all()}}
	if spec.Next(time.Now()).IsZero() {
		return Spec{}, errors.New("it never fires")
	}
	spec.starts = written.asDaemon(readings)
	spec.ambiguity = cmp.Or(written.checkQuartz(), written.checkDays(readings, spec.starts.calendar))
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

func parseLine(words []string) (line, error) {
	switch fields, known := descriptors[words[0]]; {
	case words[0] == "@reboot":
		return line{}, errors.New("the descriptor @reboot is not a schedule: each host starts at its own time, so there is no tick to share")
	case known && len(words) > 1:
		return line{}, fmt.Errorf("nothing may follow %s", words[0])
	case known:
		words = strings.Fields(fields)
	case strings.HasPrefix(words[0], "@"):
		return line{}, fmt.Errorf("unknown descriptor %q: use @hourly, @daily, @weekly, @monthly, @yearly or @every", words[0])
	}
	switch len(words) {
	case 5:
		return line{"0", words[0], words[1], words[2], words[3], words[4], false}, nil
	case 6:
		return line{words[0], words[1], words[2], words[3], words[4], words[5], true}, nil
	}
	return line{}, fmt.Errorf("expected 5 to 6 fields ([second] minute hour day month weekday), found %d", len(words))
}

func (l line) calendar() (calendar, error) {
	var c calendar
	for _, part := range []struct {
		field
		text string
		add  func(item string) error
	}{
		{secondField, l.second, secondField.into(&c.seconds)},
		{minuteField, l.minute, minuteField.into(&c.minutes)},
		{hourField, l.hour, hourField.into(&c.hours)},
		{dayField, l.day, c.addDay},
		{monthField, l.month, monthField.into(&c.months)},
		{weekdayField, l.weekday, c.addWeekday},
	} {
		for item := range strings.SplitSeq(part.text, ",") {
			if err := part.add(item); err != nil {
				return calendar{}, fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	c.bothDays = (c.days|c.weekdays)&star != 0
	c.hours &^= star
	return c, nil
}

func (c *calendar) addDay(item string) error {
	switch upper := strings.ToUpper(item); {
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
		name, among = item[:len(item)-1], &c.lastWeekdays
	default:
		return weekdayField.into(&c.weekdays)(item)
	}
	weekday, err := weekdayField.value(name)
	if err != nil {
		return fmt.Errorf("%q needs a single day: %w", item, err)
	}
	*among |= 1 << (weekday % 7)
	return nil
}
