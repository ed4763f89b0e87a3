package check

import "net/url"

// IsHTTP reports whether a URL begins with http:// or https://, and names a host.
func IsHTTP(address *url.URL) bool {
	hasScheme := address.Scheme == "https" || address.Scheme == "http"
	return hasScheme && address.Hostname() != ""
}
