package admin

import (
	"strconv"
	"strings"
	"unicode"
)

// Visible writes each character that would not show, or that a terminal or a browser might act on, as Go would quote it.
// Names, notes and errors come from the database, so everything that an operator is shown must be escaped.
func Visible(text string) string {
	return EscapeNonGraphic(text, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// EscapeNonGraphic is [Visible] with another way to write those characters.
func EscapeNonGraphic(text string, escape func(rune) string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(escape(r))
		}
	}
	return out.String()
}
