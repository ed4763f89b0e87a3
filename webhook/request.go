package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/retry"
)

const (
	// Of a reply's body, replyBytes are read within replyTime, and only so that its connection can be used again.
	replyBytes = 16 << 10
	replyTime  = 250 * time.Millisecond

	longestRetryAfter = 2 * time.Hour
)

// An outgoing request is a notice on its way to its endpoint.
type outgoing struct {
	to      *url.URL
	header  http.Header
	secrets []string
	id      string
	body    []byte
}

// post makes one attempt, and returns the reply's status.
// Its error is stored, so it has nothing of the URL, the secrets or the reply's body.
func post(ctx context.Context, client *watchedClient, out outgoing) (status int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, out.to.String(), bytes.NewReader(out.body))
	if err != nil {
		return 0, errMalformedURL
	}
	now := time.Now()
	signatures, err := sign(out.secrets, out.id, now, out.body)
	if err != nil {
		return 0, err
	}
	request.Header = out.header
	request.Header.Set("Webhook-Id", out.id)
	request.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
	request.Header.Set("Webhook-Signature", signatures)

	reply, err := client.do(request)
	if err != nil {
		return 0, fmt.Errorf("the request failed: %w", withoutAddress(err))
	}
	defer func() { _ = reply.Body.Close() }()
	bodyTimer := time.AfterFunc(replyTime, cancel)
	defer bodyTimer.Stop()
	_, _ = io.CopyN(io.Discard, reply.Body, replyBytes)
	return reply.StatusCode, errorOfReply(reply.StatusCode, reply.Header.Get("Retry-After"), time.Now())
}

// errorOfReply returns the error that a reply stands for, which is nil for a success.
func errorOfReply(status int, retryAfter string, now time.Time) error {
	if status/100 == 2 {
		return nil
	}
	text := fmt.Sprint("the receiver answered ", status, " ", http.StatusText(status))
	err := errors.New(strings.TrimSpace(text))
	if status == http.StatusGone {
		return errs.Permanent(err)
	}
	if delay, ok := parseRetryAfter(retryAfter, now); ok {
		return retry.NotBefore(min(delay, longestRetryAfter), err)
	}
	return err
}

// parseRetryAfter reads a number of seconds, or a date. A number that is too large counts as the largest.
func parseRetryAfter(header string, now time.Time) (time.Duration, bool) {
	seconds, err := strconv.ParseUint(header, 10, 32)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second, true
	}
	date, err := http.ParseTime(header)
	return date.Sub(now), err == nil
}

// plainErrors have texts that say nothing of the request.
var plainErrors = []error{errNotPublic, context.DeadlineExceeded, context.Canceled, io.EOF, io.ErrUnexpectedEOF, http.ErrSchemeMismatch}

// withoutAddress returns a request's error in words that quote no URL, no host and nothing of the reply.
func withoutAddress(err error) error {
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("looking up the host: " + e.Err)
	}
	if e, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		if errors.As(e, new(x509.HostnameError)) {
			return errors.New("the certificate is for another host")
		}
		return e
	}
	for _, plain := range plainErrors {
		if errors.Is(err, plain) {
			return plain
		}
	}
	if e, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Errorf("%s: %w", e.Op, withoutAddress(e.Err))
	}
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	// net/http puts whatever it quotes of a URL or a reply in double quotes.
	text, _, _ := strings.Cut(err.Error(), `"`)
	return errors.New(strings.TrimRight(text, ": "))
}
