package cronspec

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// checkQuartz refuses a spec of six fields that has a ?, and so was probably
// written for Quartz, Spring or Amazon EventBridge, if those would read it differently.
func (t fieldTexts) checkQuartz() error {
	if !t.hasSeconds {
		return nil
	}
	if strings.Contains(t.hour+t.month, "?") {
		return errors.New("a ? can stand only for a day: of six fields the first is the second, " +
			"so if the last is a year, as in Amazon EventBridge, leave it out")
	}
	if !strings.Contains(t.second+t.minute+t.day+t.weekday, "?") {
		return nil
	}
	for item := range strings.SplitSeq(t.weekday, ",") {
		days, _, _ := strings.Cut(item, "/")
		days, _, _ = strings.Cut(days, "#")
		if strings.ContainsFunc(days, unicode.IsDigit) {
			return fmt.Errorf("day of the week: %q is ambiguous beside a ?, "+
				"since Quartz counts Sunday as 1, and Spring and cron as 0: "+
				"give the day's name, as in fri, mon-fri, friL or fri#3", item)
		}
	}
	return nil
}
