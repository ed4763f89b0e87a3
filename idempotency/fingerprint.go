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

// meaningfulHeaders change what a request asks for. Most other headers, such as a trace's id, differ from one attempt to the next.
var meaningfulHeaders = []string{
	"Content-Encoding", "Content-Range", "Destination", "If-Match", "If-None-Match", "If-Unmodified-Since", "X-Http-Method-Override",
}

// fingerprintOf returns a hash of what a request asks for. content is the body, or the digest of its parts.
func fingerprintOf(r *http.Request, content []byte) ([]byte, error) {
	hash := sha256.New()
	contentType := normalizeContentType(r.Header.Get("Content-Type"))
	fmt.Fprintf(hash, "%q %q %q %q %x\n", r.Method, siteOf(r), targetOf(r), contentType, sha256.Sum256(content))
	for _, name := range meaningfulHeaders {
		fmt.Fprintf(hash, "%q\n", r.Header.Values(name))
	}

	// An outer handler, such as a check for CSRF, may have used the body up by parsing it as a form.
	if len(content) == 0 {
		if err := writeParsedForm(hash, r); err != nil {
			return nil, err
		}
	}
	return hash.Sum(nil), nil
}

// writeParsedForm writes the fields and the uploaded files of the request's form, in a fixed order.
func writeParsedForm(w io.Writer, r *http.Request) error {
	fmt.Fprintf(w, "%q\n", r.PostForm.Encode())
	if r.MultipartForm == nil {
		return nil
	}

	files := r.MultipartForm.File
	for _, field := range slices.Sorted(maps.Keys(files)) {
		for _, upload := range files[field] {
			fmt.Fprintf(w, "%q %q %d\n", field, upload.Header, upload.Size)
			if err := copyUpload(w, upload); err != nil {
				return fmt.Errorf("reading an uploaded file: %w", err)
			}
		}
	}
	return nil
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
	address := url.URL{Host: r.Host}
	name := strings.TrimSuffix(strings.ToLower(address.Hostname()), ".")

	_, err := netip.ParseAddr(name)
	isIPAddress := err == nil
	if isIPAddress || name == "localhost" {
		return ""
	}
	return name
}

// targetOf returns the path and query as the client sent them, before any router took a prefix off.
func targetOf(r *http.Request) string {
	target, err := url.ParseRequestURI(r.RequestURI)
	if err != nil {
		return r.Pattern // The request did not come from a server, and only its route can show a prefix.
	}
	return target.RequestURI()
}

// normalizeContentType returns a Content-Type in one spelling, and without the boundary that a client picks anew for each attempt.
func normalizeContentType(value string) string {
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

// digestOfParts returns a hash of a multipart body that does not depend on the body's boundary.
// ok is false if the body is not multipart, is malformed, or is nested more deeply than levelsLeft allows.
func digestOfParts(contentType string, body []byte, levelsLeft int) (digest []byte, ok bool) {
	mediaType, params, err := mime.ParseMediaType(contentType)
	isMultipart := err == nil && strings.HasPrefix(mediaType, "multipart/")
	if !isMultipart || levelsLeft == 0 {
		return nil, false
	}

	hash := sha256.New()
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	for {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives an error that wraps io.EOF
			return hash.Sum(nil), true
		}
		if err != nil {
			return nil, false
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, false
		}

		// A part may itself be multipart, with a boundary of its own.
		partType := part.Header.Get("Content-Type")
		if nested, ok := digestOfParts(partType, content, levelsLeft-1); ok {
			content = nested
			part.Header.Set("Content-Type", normalizeContentType(partType))
		}
		fmt.Fprintf(hash, "%q %x\n", part.Header, sha256.Sum256(content))
	}
}

// variantOf returns a hash of the request's values for the headers that the response's Vary names, or nil if there are none.
func variantOf(requestHeader, responseHeader http.Header) []byte {
	var values []byte
	for _, name := range listItems(responseHeader, "Vary") {
		name = http.CanonicalHeaderKey(name)
		if isPartOfVariant(name) {
			values = fmt.Appendf(values, "%q\n", requestHeader.Values(name))
		}
	}
	if values == nil {
		return nil
	}

	sum := sha256.Sum256(values)
	return sum[:]
}

// isPartOfVariant reports whether a repeat must have the same values for a header that Vary names. Credentials are left
// to the scope, and Content-Type to the fingerprint. For a repeat with another Accept-Encoding, replay decodes the body.
func isPartOfVariant(name string) bool {
	return name != "Accept-Encoding" && name != "Content-Type" && !slices.Contains(credentialHeaders, name)
}
