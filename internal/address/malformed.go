package address

import (
	"regexp"
	"slices"
	"strings"

	"github.com/dblock/dblock/internal/errs"
)

// errMalformed quotes no part of the address, since a parser that has lost its way may take the password for any other part.
var errMalformed = errs.Invalid("the URL is malformed: check the port and the parameters, " +
	"and in a password or a parameter write @ as %%40, / as %%2F, ? as %%3F, # as %%23, & as %%26 and %% as %%25")

// jdbcCredentialsPattern matches the parameters in which JDBC's users do not escape an "@".
var jdbcCredentialsPattern = regexp.MustCompile(`[?&](user|password)=[^&]*`)

// hasStrayAtSign reports whether the part of a URL after "://" has an "@" that does not end the credentials.
// An unescaped character may then have cut a password in two, and an error would show the halves as a host and a database.
func hasStrayAtSign(rest string, style urlStyle) bool {
	if style == jdbcStyle {
		rest = jdbcCredentialsPattern.ReplaceAllString(rest, "")
	}
	last := strings.LastIndex(rest, "@")
	return last >= 0 && strings.ContainsAny(rest[:last], "@/?#")
}

// serverSettingPattern matches the start of a setting that says which server to reach, as whom, or how safely.
var serverSettingPattern = regexp.MustCompile(`(?i)(^|[\s;,&?])(password|pwd|host|port|user|dbname|ssl[\w-]*|usessl|tls)\s*=`)

// containsSetting reports whether one of the values has taken in the setting that follows it, as happens with
// "user= password=x" and "host=h;password=x". That setting would be lost, and an error would show it.
func containsSetting(values ...string) bool {
	return slices.ContainsFunc(values, serverSettingPattern.MatchString)
}
