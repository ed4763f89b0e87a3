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
	work "github.com/dblock/dblock/internal/queue"
)

const (
	// Of a reply's body, replyBytes are read within replyTime, and only so that its connection can be used again.
	replyBytes, replyTime = 16 << 10, 250 * time.Millisecond
	longestRetryAfter     = 2 * time.Hour
)

// post makes one attempt, and returns the reply's status. Its error is stored, so it has nothing of the URL, the secrets or the reply's body.
func post(ctx context.Context, client *watchedClient, to *url.URL, secrets []string, id string, body []byte) (code int, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.String(), bytes.NewReader(body))
	if err != nil {
		return 0, errMalformedURL
	}
	now := time.Now()
	signatures, err := sign(secrets, id, now, body)
	if err != nil {
		return 0, err
	}
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"dblock"},
		"Webhook-Id": {id}, "Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)}, "Webhook-Signature": {signatures},
	}
	reply, err := client.do(request)
	if err != nil {
		return 0, fmt.Errorf("the request failed: %w", withoutAddress(err))
	}
	defer func() { _ = reply.Body.Close() }()
	defer time.AfterFunc(replyTime, cancel).Stop()
	_, _ = io.CopyN(io.Discard, reply.Body, replyBytes)
	return reply.StatusCode, judge(reply.StatusCode, reply.Header.Get("Retry-After"), time.Now())
}

// judge returns the error that a reply stands for.
func judge(code int, retryAfter string, now time.Time) error {
	if code/100 == 2 {
		return nil
	}
	err := errors.New(strings.TrimSpace(fmt.Sprint("the receiver answered ", code, " ", http.StatusText(code))))
	if code == http.StatusGone {
		return errs.Permanent(err)
	}
	pause := time.Duration(0)
	if seconds, failure := strconv.ParseUint(retryAfter, 10, 32); failure == nil || errors.Is(failure, strconv.ErrRange) {
		pause = time.Duration(seconds) * time.Second
	} else if at, failure := http.ParseTime(retryAfter); failure == nil {
		pause = at.Sub(now)
	} else {
		return err
	}
	return work.NotBefore(min(pause, longestRetryAfter), err)
}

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
	for _, plain := range []error{errNotPublic, context.DeadlineExceeded, context.Canceled, io.EOF, io.ErrUnexpectedEOF, http.ErrSchemeMismatch} {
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
