package idempotency

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
)

const (
	keyHeader    = "Idempotency-Key"
	maxKeyLength = 255
)

var (
	// quotedKey matches a key as the draft has it: the string of a structured field.
	// The string has printable ASCII, with quotes and backslashes escaped. Any parameters after it mean nothing here.
	quotedKey = regexp.MustCompile(`^"((?:[ !#-\[\]-~]|\\["\\])*)"(?:;.*)?$`)
	// escapedCharacter matches one escape in a quoted key.
	escapedCharacter = regexp.MustCompile(`\\(.)`)
	// bareKey matches printable ASCII that has no double quote, and does not start with a space.
	bareKey = regexp.MustCompile(`^[!#-~][ !#-~]*$`)
)

// parseKey returns the client's key, given the values of the request's keyHeader. The error's text is for the client.
func parseKey(values []string) (string, error) {
	if len(values) != 1 {
		return "", errors.New("the request must have one Idempotency-Key header")
	}

	key := unquoteKey(values[0])
	if key == "" || len(key) > maxKeyLength {
		return "", errors.New("the Idempotency-Key must be 1 to 255 printable ASCII characters, in double quotes or bare")
	}
	return key, nil
}

// unquoteKey returns the key in a header's value, or "" if the value is malformed.
func unquoteKey(value string) string {
	groups := quotedKey.FindStringSubmatch(value)
	if groups != nil {
		return escapedCharacter.ReplaceAllString(groups[1], "$1")
	}
	if bareKey.MatchString(value) {
		return value
	}
	return ""
}

// storeKeyOf returns the key under which the store knows a client's key in a scope. It is stored, so its form must not change.
func storeKeyOf(scope, clientKey string) string {
	return fmt.Sprintf("http %x", sha256.Sum256(fmt.Appendf(nil, "%q %q", scope, clientKey)))
}
