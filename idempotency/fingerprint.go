package idempotency

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Fingerprints are stored, so nothing in this file may change what it returns for a request.

// meaningfulHeaders change what a request asks for. Most other headers, such as a trace's id, differ from one try to the next.
var meaningfulHeaders = []string{
	"Content-Encoding", "Content-Range", "Destination", "If-Match", "If-None-Match", "If-Unmodified-Since", "X-Http-Method-Override",
}

// fingerprintOf returns a hash of what a request asks for. content is the body, or the digest of its parts.
func fingerprintOf(r *http.Request, content []byte) ([]byte, error) {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q %q %x\n", r.Method, siteOf(r), targetOf(r), contentTypeOf(r.Header.Get("Content-Type")), sha256.Sum256(content))
	for _, name := range meaningfulHeaders {
		fmt.Fprintf(sum, "%q\n", r.Header.Values(name))
	}
	if len(content) > 0 {
		return sum.Sum(nil), nil
	}

	// An outer handler, such as a check for CSRF, may have used the body up by parsing it as a form.
	fmt.Fprintf(sum, "%q\n", r.PostForm.Encode())
	if form := r.MultipartForm; form != nil {
		for _, field := range slices.Sorted(maps.Keys(form.File)) {
			for _, upload := range form.File[field] {
				fmt.Fprintf(sum, "%q %q %d\n", field, upload.Header, upload.Size)
				if err := copyUpload(sum, upload); err != nil {
					return nil, fmt.Errorf("reading an uploaded file: %w", err)
				}
			}
		}
	}
	return sum.Sum(nil), nil
}

func copyUpload(w io.Writer, upload *multipart.FileHeader) error {
	file, err := upload.Open()
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(w, file)
	return err
}

// siteOf returns the name of the host that a request is for. A port or an IP address
// is left out, because it names one node of a site, and a retry may go to another.
func siteOf(r *http.Request) string {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if _, err := netip.ParseAddr(name); err == nil || name == "localhost" {
		return ""
	}
	return name
}

// targetOf returns the path and query as the client sent them, before any router took a prefix off.
func targetOf(r *http.Request) string {
	target, err := url.ParseRequestURI(r.RequestURI)
	if err != nil {
		return r.Pattern // the request did not come from a server, and only its route can show a prefix
	}
	return target.RequestURI()
}

// contentTypeOf returns a Content-Type in one spelling, and without the boundary that a client picks anew for each try.
func contentTypeOf(value string) string {
	mediaType, params, err := mime.ParseMediaType(value)
	if err != nil {
		return value
	}
	delete(params, "boundary")
	if charset, ok := params["charset"]; ok {
		params["charset"] = strings.ToLower(charset)
	}
	return mime.FormatMediaType(mediaType, params)
}

// maxNesting is how many levels of parts within parts are compared without their boundaries.
const maxNesting = 3

// digestOfParts returns a hash of a multipart body that does not depend on its boundary. ok is false for any other body, or a malformed one.
func digestOfParts(contentType string, body []byte, levels int) (digest []byte, ok bool) {
	mediaType, params, err := mime.ParseMediaType(contentType)
	if err != nil || !strings.HasPrefix(mediaType, "multipart/") || levels == 0 {
		return nil, false
	}
	sum := sha256.New()
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives an error that wraps io.EOF
			return sum.Sum(nil), true
		}
		if err != nil {
			return nil, false
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, false
		}
		partType := part.Header.Get("Content-Type")
		if inner, ok := digestOfParts(partType, content, levels-1); ok {
			content = inner
			part.Header.Set("Content-Type", contentTypeOf(partType))
		}
		fmt.Fprintf(sum, "%q %x\n", part.Header, sha256.Sum256(content))
	}
}

// variantOf returns a hash of the request's headers on which a response says, by Vary, that it depends, or nil if there are none.
// Credentials are left to the scope, and a repeat that accepts another encoding is given that.
func variantOf(request, response http.Header) []byte {
	var values []byte
	for _, name := range listed(response, "Vary") {
		name = http.CanonicalHeaderKey(name)
		if name != "Accept-Encoding" && name != "Content-Type" && !slices.Contains(credentialHeaders, name) {
			values = fmt.Appendf(values, "%q\n", request.Values(name))
		}
	}
	if values == nil {
		return nil
	}
	sum := sha256.Sum256(values)
	return sum[:]
}
