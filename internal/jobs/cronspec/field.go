package cronspec

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/robfig/cron/v3"
)

// A set has a bit for each value of a field.
type set uint64

// star is the bit with which robfig/cron marks a * or ? whose step is 1.
const star set = 1 << 63

func (s set) has(value int) bool { return s>>value&1 != 0 }

// A field is one of a spec's columns.
type field struct {
	name string
	// place is how robfig/cron identifies the field.
	place cron.ParseOption
	// The values go round, from last back to first.
	first, last int
	// maximum is beyond last only for the day of the week, where 7 is Sunday again.
	maximum int
}

var (
	secondField  = field{"second", cron.Second, 0, 59, 59}
	minuteField  = field{"minute", cron.Minute, 0, 59, 59}
	hourField    = field{"hour", cron.Hour, 0, 23, 23}
	dayField     = field{"day of the month", cron.Dom, 1, 31, 31}
	monthField   = field{"month", cron.Month, 1, 12, 12}
	weekdayField = field{"day of the week", cron.Dow, 0, 6, 7}
)

// all returns the set of every value from first to last.
func (f field) all() set { return 1<<(f.last+1) - 1<<f.first }

// into returns a function that adds one item of a list to values.
func (f field) into(values *set) func(item string) error {
	return func(item string) error {
		// robfig/cron is asked first, so that every item that it accepts keeps the meaning that it has there.
		more, err := f.plain(item)
		if err != nil {
			more, err = f.wrapping(item)
		}
		*values |= more
		return err
	}
}

// plain reads an item with robfig/cron.
func (f field) plain(item string) (set, error) {
	// The library ignores the comma. Without the comma, it would take an item that starts with "TZ=" for a zone, and panic.
	parsed, err := cron.NewParser(f.place).Parse("," + item)
	if err != nil {
		return 0, err
	}
	schedule := parsed.(*cron.SpecSchedule)
	byPlace := map[cron.ParseOption]uint64{
		cron.Second: schedule.Second,
		cron.Minute: schedule.Minute,
		cron.Hour:   schedule.Hour,
		cron.Dom:    schedule.Dom,
		cron.Month:  schedule.Month,
		cron.Dow:    schedule.Dow,
	}
	return set(byPlace[f.place]), nil
}

// wrapping reads an item that goes past the field's last value, or says what is wrong with it.
func (f field) wrapping(item string) (set, error) {
	span, stepText, stepped := strings.Cut(item, "/")
	step := 1
	if stepped {
		var err error
		step, err = strconv.Atoi(stepText)
		if err != nil || step < 1 {
			return 0, fmt.Errorf("the step in %q is not a positive number", item)
		}
	}

	fromText, toText, ranged := strings.Cut(span, "-")
	if ranged && (fromText == "" || toText == "") {
		return 0, fmt.Errorf("the range %q needs a value at each end", item)
	}
	from, err := f.value(fromText)
	if err != nil {
		return 0, err
	}
	to := from
	if ranged {
		to, err = f.value(toText)
		if err != nil {
			return 0, err
		}
	} else if stepped {
		to = f.last
	}

	// A range that ends before it starts, such as fri-mon, goes round.
	size := f.last - f.first + 1
	if to < from {
		to += size
	}
	var values set
	for i := range (to-from)/step + 1 {
		value := f.first + (from-f.first+i*step)%size
		values |= 1 << value
	}
	return values, nil
}

// value reads one number or name.
func (f field) value(word string) (int, error) {
	n, err := strconv.Atoi(word)
	switch {
	case err == nil && n < f.first:
		return 0, fmt.Errorf("%d is below the minimum (%d)", n, f.first)
	case err == nil && n > f.maximum:
		return 0, fmt.Errorf("%d is above the maximum (%d)", n, f.maximum)
	case err == nil:
		return n, nil
	}

	// robfig/cron knows the names of months and days. A name gives a set of one value.
	values, err := f.plain(word)
	if err == nil && values != 0 && !strings.ContainsAny(word, "*?-/") {
		return bits.TrailingZeros64(uint64(values)), nil
	}
	if f == monthField || f == weekdayField {
		return 0, fmt.Errorf("%q is neither a number from %d to %d nor a name of three letters", word, f.first, f.maximum)
	}
	return 0, fmt.Errorf("%q is not a number from %d to %d", word, f.first, f.maximum)
}
