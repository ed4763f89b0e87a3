package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/internal/errs"
	"github.com/dblock/dblock/internal/optin"
)

// recorderKey is the key under which a handler's context has its *recorder.
type recorderKey struct{}

// Complete stores a request's response in tx, so the other writes in tx happen exactly once, however often the request
// is sent. ctx must be the request's context, or be derived from it. tx must be on the store's database.
//
// Call Complete last in the transaction, then commit, and then write the response. Once tx has committed, the client gets
// this response, whatever the handler writes. If tx does not commit, the client gets the handler's error response, or a
// 500 if the handler wrote none, and a repeat runs the handler again.
//
// The headers that the handler has set so far are stored along with the response's own. If the
// response's body is already compressed, give its Content-Encoding in the response's own Header.
//
// Complete returns [dblock.ErrInvalid] for a response that invites a retry, such as a 429 or a 5xx.
// For a request that has no key, it stores nothing. On any error it rolls tx back.
func Complete(ctx context.Context, tx dblock.Tx, response Response) error {
	return optin.RollbackOnError(tx, func() error { return complete(ctx, tx, response) })
}

func complete(ctx context.Context, tx dblock.Tx, response Response) error {
	status := cmp.Or(response.Status, http.StatusOK)
	if status < http.StatusOK || status >= http.StatusInternalServerError {
		return errs.Invalid("a response with the status %d cannot be stored", status)
	}

	rec, ok := ctx.Value(recorderKey{}).(*recorder)
	if !ok {
		return nil
	}

	header := rec.header.Clone()
	mergeHeader(header, response.Header)
	edit := editBetween(rec.outerHeader, header)
	removeFalseEncoding(edit.Values, response)
	if invitesRetry(status, edit.Values) {
		return errs.Invalid(
			"this response with the status %d invites a retry, so it cannot be stored: write it without Complete", status)
	}

	encoded := newStoredResponse(rec.request, status, edit, response.Body).encode()
	rec.completion.Store(&completion{
		status:    status,
		ownHeader: response.Header.Clone(),
		edit:      edit,
		body:      bytes.Clone(response.Body),
		encoded:   encoded,
	})
	return rec.attempt.Complete(ctx, tx, encoded)
}

// removeFalseEncoding removes a Content-Encoding that does not describe the response's body. A compressing
// handler between the middleware and the caller of Complete sets that header for the bytes that it is yet to write.
func removeFalseEncoding(header http.Header, response Response) {
	encoding := encodingOf(header)
	setByCaller := encodingOf(response.Header) != ""
	if encoding == "" || setByCaller {
		return
	}
	if checkEncoding(response.Body, encoding) != encodingMatches {
		header.Del("Content-Encoding")
	}
}

// A completion is a response that has been given to Complete.
type completion struct {
	status int
	// ownHeader is the Header of the Response.
	ownHeader http.Header
	// edit has ownHeader along with the headers that the handler had set, including cookies.
	edit headerEdit
	body []byte
	// encoded is what the handler's transaction stores.
	encoded []byte
}

// hasCommitted reports whether the handler's transaction has committed, which is so if the store has this very response.
func (c *completion) hasCommitted(result storeResult) bool {
	return result.err == nil && bytes.Equal(result.encoded, c.encoded)
}

// wasWrittenTo reports whether the handler went on to write this response, though perhaps compressed, or with more headers.
func (c *completion) wasWrittenTo(rec *recorder) bool {
	return rec.status == c.status && c.headerWasWrittenTo(rec) && c.bodyWasWrittenTo(rec)
}

func (c *completion) headerWasWrittenTo(rec *recorder) bool {
	for name := range c.ownHeader {
		// A compressing handler removes Content-Length.
		_, written := rec.headerAtStatus[name]
		if !written && name != "Content-Length" {
			return false
		}
	}
	return true
}

func (c *completion) bodyWasWrittenTo(rec *recorder) bool {
	if bytes.Equal(rec.body, c.body) {
		return true
	}

	writtenEncoding := encodingOf(editBetween(rec.outerHeader, rec.headerAtStatus).Values)
	if plain, ok := newDecoder(rec.body, writtenEncoding); ok {
		body, err := io.ReadAll(plain)
		return err == nil && bytes.Equal(body, c.body)
	}

	// The written body cannot be decoded. If it has another encoding than this response, it is taken to be the same body.
	return len(rec.body) > 0 && writtenEncoding != encodingOf(c.edit.Values)
}

// sendInsteadOf sends this response to the client, in place of whatever the handler has written to rec.
func (c *completion) sendInsteadOf(rec *recorder) {
	w := rec.discard()
	c.edit.applyTo(w.Header())
	Response{Status: c.status, Body: c.body}.Write(w)
}
