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
func encodingOf(response http.Header) string {
	encoding := strings.ToLower(strings.Join(listed(response, "Content-Encoding"), ","))
	if encoding == "identity" {
		return ""
	}
	return encoding
}

// accepts reports whether a request's Accept-Encoding allows an encoding. A client that sends none seldom decodes any.
func accepts(request http.Header, encoding string) bool {
	byWildcard := false
	for _, item := range listed(request, "Accept-Encoding") {
		name, weight, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(item, " ", "")), ";q=")
		quality, err := strconv.ParseFloat(weight, 64)
		allowed := err != nil || quality > 0
		switch name {
		case encoding:
			return allowed
		case "*":
			byWildcard = allowed
		}
	}
	return byWildcard
}

// isEncoded reports whether a body starts as an encoding's data does. known is false for an encoding that has no such mark.
func isEncoded(body []byte, encoding string) (encoded, known bool) {
	switch encoding {
	case "gzip":
		return bytes.HasPrefix(body, []byte{0x1f, 0x8b}), true
	case "zstd":
		return bytes.HasPrefix(body, []byte{0x28, 0xb5, 0x2f, 0xfd}), true
	case "deflate":
		plain, _ := decoder(body, encoding)
		_, err := io.Copy(io.Discard, plain)
		return err == nil, true
	}
	return false, false
}

// decoder returns a reader of the plain form of a body, if the standard library can give that.
func decoder(body []byte, encoding string) (plain io.Reader, ok bool) {
	switch encoding {
	case "gzip":
		reader, err := gzip.NewReader(bytes.NewReader(body))
		return reader, err == nil
	case "deflate":
		if reader, err := zlib.NewReader(bytes.NewReader(body)); err == nil {
			return reader, true
		}
		return flate.NewReader(bytes.NewReader(body)), true // many servers leave out zlib's wrapping
	}
	return nil, false
}
