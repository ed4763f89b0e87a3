package idempotency

import (
	"errors"
	"regexp"
)

const (
	keyHeader = "Idempotency-Key"
	maxKey    = 255
)

var (
	// A quoted key is a structured field's string, whose parameters mean nothing here.
	quotedKey = regexp.MustCompile(`^"((?:[ !#-\[\]-~]|\\["\\])*)"(?:;.*)?$`)
	escaped   = regexp.MustCompile(`\\(.)`)
	bareKey   = regexp.MustCompile(`^[!#-~][ !#-~]*$`)
)

// parseKey returns the key in a request's headers. Its error is for the client.
func parseKey(values []string) (key string, _ error) {
	if len(values) != 1 {
		return "", errors.New("the request must have one Idempotency-Key header")
	}
	if m := quotedKey.FindStringSubmatch(values[0]); m != nil {
		key = escaped.ReplaceAllString(m[1], "$1")
	} else if bareKey.MatchString(values[0]) {
		key = values[0]
	}
	if key == "" || len(key) > maxKey {
		return "", errors.New("the Idempotency-Key must be 1 to 255 printable ASCII characters, in double quotes or bare")
	}
	return key, nil
}
