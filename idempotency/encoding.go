package idempotency

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// encodingOf returns a response's Content-Encoding in lower case, or "" if its body is plain.
func encodingOf(responseHeader http.Header) string {
	encoding := strings.ToLower(strings.Join(listItems(responseHeader, "Content-Encoding"), ","))
	if encoding == "identity" {
		return ""
	}
	return encoding
}

// acceptsEncoding reports whether a request's Accept-Encoding allows an encoding.
// A request without that header is taken to allow none, because such a client seldom decodes any.
func acceptsEncoding(requestHeader http.Header, encoding string) bool {
	allowedByWildcard := false
	for _, item := range listItems(requestHeader, "Accept-Encoding") {
		name, allowed := parseAcceptedEncoding(item)
		switch name {
		case encoding:
			return allowed
		case "*":
			allowedByWildcard = allowed
		}
	}
	return allowedByWildcard
}

// parseAcceptedEncoding parses an item such as "gzip;q=0.5". An item with no valid quality allows its encoding.
func parseAcceptedEncoding(item string) (name string, allowed bool) {
	item = strings.ToLower(strings.ReplaceAll(item, " ", ""))
	name, qualityText, _ := strings.Cut(item, ";q=")
	quality, err := strconv.ParseFloat(qualityText, 64)
	return name, err != nil || quality > 0
}

// An encodingCheck says whether a body really has the encoding that it is labelled with.
type encodingCheck int

const (
	// encodingUnknown is for an encoding whose data cannot be recognized.
	encodingUnknown encodingCheck = iota
	encodingMatches
	encodingDiffers
)

// The data of these encodings starts with a magic number.
var (
	gzipMagic = []byte{0x1f, 0x8b}
	zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}
)

// checkEncoding finds out whether a body looks like an encoding's data.
func checkEncoding(body []byte, encoding string) encodingCheck {
	var matches bool
	switch encoding {
	case "gzip":
		matches = bytes.HasPrefix(body, gzipMagic)
	case "zstd":
		matches = bytes.HasPrefix(body, zstdMagic)
	case "deflate":
		// Deflate has no magic number, so the whole body is decoded.
		_, err := io.Copy(io.Discard, newDeflateDecoder(body))
		matches = err == nil
	default:
		return encodingUnknown
	}

	if matches {
		return encodingMatches
	}
	return encodingDiffers
}

// newDecoder returns a reader of a body's plain form, if the standard library can decode the body.
func newDecoder(body []byte, encoding string) (plain io.Reader, ok bool) {
	switch encoding {
	case "gzip":
		reader, err := gzip.NewReader(bytes.NewReader(body))
		return reader, err == nil
	case "deflate":
		return newDeflateDecoder(body), true
	default:
		return nil, false
	}
}

// newDeflateDecoder reads deflate with or without zlib's wrapping, which many servers leave out.
func newDeflateDecoder(body []byte) io.Reader {
	reader, err := zlib.NewReader(bytes.NewReader(body))
	if err != nil {
		return flate.NewReader(bytes.NewReader(body))
	}
	return reader
}
