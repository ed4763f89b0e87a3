package sagahttp

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/dblock/dblock/internal/check"
	"github.com/dblock/dblock/internal/errs"
)

// This file has what goes over the wire. docs/saga-protocol.md is its specification.

const (
	// maxValueBytes bounds an input and an output, as JSON. maxBodyBytes leaves room for the rest of a message.
	maxValueBytes = check.MaxValue
	maxBodyBytes  = maxValueBytes + 16<<10

	contentType = "application/json"
	idHeader    = standardwebhooks.HeaderWebhookID
)

// validRequestID has no dot, which separates the parts of what is signed.
var validRequestID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

type action string

const (
	actionDo      action = "do"
	actionUndo    action = "undo"
	actionConfirm action = "confirm"
)

type request struct {
	Participant string `json:"participant"`
	Action      action `json:"action"`
	Key         string `json:"key"`
	Saga        string `json:"saga"`
	// SagaID is the id that the saga's user has chosen. It is only for people.
	SagaID     string          `json:"saga_id,omitempty"`
	MustFinish bool            `json:"must_finish,omitempty"`
	Input      json.RawMessage `json:"input,omitempty"`
}

type outcome string

const (
	outcomeDone    outcome = "done"
	outcomeRefused outcome = "refused"
	outcomeFailed  outcome = "failed"
)

type answer struct {
	// Answers is the id of the request. A proxy's page does not have it, and nor does a cached answer to another request.
	Answers string          `json:"answers"`
	Outcome outcome         `json:"outcome"`
	Output  json.RawMessage `json:"output,omitempty"`
	Reason  string          `json:"reason,omitempty"`
	// Permanent says of a failure that another attempt would fail too.
	Permanent bool `json:"permanent,omitempty"`
}

// signers has one signer for each secret.
type signers []*standardwebhooks.Webhook

func newSigners(secrets []string) (signers, error) {
	if len(secrets) == 0 {
		return nil, errs.Invalid("Secrets needs at least one secret")
	}
	var all signers
	for i, secret := range secrets {
		key, ok := check.SecretKey(secret)
		signer, err := standardwebhooks.NewWebhookRaw(key)
		if !ok || err != nil {
			return nil, errs.Invalid(`secret %d of %d is empty or malformed: it must be base64, with or without "whsec_" before it`, i+1, len(secrets))
		}
		all = append(all, signer)
	}
	return all, nil
}

// sign adds the timestamp and the signatures to headers that already have the request's id.
func (s signers) sign(header http.Header, body []byte) error {
	if len(s) == 0 {
		return nil
	}
	now := time.Now()
	var signatures []string
	for _, signer := range s {
		signature, err := signer.Sign(header.Get(idHeader), now, body)
		if err != nil {
			return err
		}
		signatures = append(signatures, signature)
	}
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return nil
}

// verify returns nil if a request is recent, and is signed with any of the secrets. There must be at least one.
func (s signers) verify(header http.Header, body []byte) (err error) {
	for _, signer := range s {
		err = signer.Verify(body, header)
		if err == nil {
			return nil
		}
	}
	return err
}

func isSigned(header http.Header) bool {
	return header.Get(standardwebhooks.HeaderWebhookSignature) != ""
}
