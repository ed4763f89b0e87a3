package webhook

import (
	"fmt"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

// sign returns the value of the header webhook-signature. A receiver accepts a request if any one of its signatures is right.
func sign(secrets []string, id string, at time.Time, body []byte) (string, error) {
	if len(secrets) == 0 {
		return "", errs.Invalid("the endpoint has no secret")
	}
	var signatures []string
	for i, secret := range secrets {
		key, ok := check.SecretKey(secret)
		signer, err := standardwebhooks.NewWebhookRaw(key)
		if !ok || err != nil { // the error is left out, since it could say something of the secret
			return "", errs.Invalid(`the endpoint's secret %d of %d is malformed: it must be base64, with or without "whsec_" before it`, i+1, len(secrets))
		}
		for _, reading := range readings(id) {
			signature, err := signer.Sign(reading, at, body)
			if err != nil {
				return "", fmt.Errorf("signing the request: %w", err)
			}
			signatures = append(signatures, signature)
		}
	}
	return strings.Join(signatures, " "), nil
}

// readings returns each text that a receiver may take an id's header for. An older release stored ids that are not ASCII, which
// Go reads as UTF-8, and Node and Python as Latin-1. Such an id cannot be changed, since a receiver may have seen it already.
func readings(id string) []string {
	if isPrintableASCII(id) {
		return []string{id}
	}
	latin1 := make([]rune, len(id))
	for i := range len(id) {
		latin1[i] = rune(id[i])
	}
	return []string{id, string(latin1)}
}
