package webhook

import (
	"cmp"
	"maps"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/tracing"
)

const (
	defaultContentType = "application/json"
	maxContentType     = 255
	// contentTypeKey is where a notice's stored headers have its content type. Their other keys are those of its trace.
	contentTypeKey = "content-type"
)

func checkContentType(contentType string) error {
	mediaType, _, err := mime.ParseMediaType(contentType)
	isMediaType := err == nil && strings.Contains(mediaType, "/")
	fitsHeader := len(contentType) <= maxContentType && isPrintableASCII(contentType)
	if !isMediaType || !fitsHeader {
		return errs.Invalid(`the notice's ContentType must be a media type of up to %d characters, such as "application/xml"`, maxContentType)
	}
	return nil
}

// storedHeaders returns what is kept beside a notice, which is empty for JSON with no trace.
func (n Notice) storedHeaders(trace tracing.Carrier) string {
	headers := tracing.Carrier{}
	maps.Copy(headers, trace)
	if n.ContentType != "" {
		headers[contentTypeKey] = n.ContentType
	}
	return headers.Encode()
}

// parseStoredHeaders reads what storedHeaders has returned.
func parseStoredHeaders(stored []byte) (contentType string, trace tracing.Carrier) {
	trace = tracing.Decode(string(stored))
	contentType = trace[contentTypeKey]
	delete(trace, contentTypeKey)
	return contentType, trace
}

// headerName matches what RFC 9110 calls a token.
var headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

// reservedHeaders are set by this package or by net/http, so an endpoint cannot have them.
var reservedHeaders = []string{
	"Connection", "Content-Length", "Content-Type", "Host", "Transfer-Encoding", "Webhook-Id", "Webhook-Signature", "Webhook-Timestamp",
}

// requestHeader returns a request's header, but for the signature. Its error quotes no value, since that may be a secret.
func requestHeader(endpoint Endpoint, contentType string, trace tracing.Carrier) (http.Header, error) {
	header := http.Header{"Content-Type": {cmp.Or(contentType, defaultContentType)}, "User-Agent": {"dblock"}}
	trace.OnlyParent().AddTo(header) // the receiver is another party, which is not to see any baggage
	for name, value := range endpoint.Headers {
		switch {
		case !headerName.MatchString(name):
			return nil, errs.Invalid("a name in the endpoint's Headers is not that of an HTTP header")
		case strings.ContainsFunc(value, unicode.IsControl):
			return nil, errs.Invalid("the endpoint's header %s has a line break or another control character", name)
		case slices.Contains(reservedHeaders, http.CanonicalHeaderKey(name)):
			return nil, errs.Invalid("the endpoint's Headers cannot set %s", name)
		}
		header.Set(name, value)
	}
	return header, nil
}
