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

type recorderKey struct{}

// Complete stores the response to a request in tx, which is on the store's database. ctx is the request's. So the
// writes in tx happen exactly once, however often the request comes. The headers that the handler has set so far are stored too.
// If the body is already compressed, give its Content-Encoding in the response's own Header.
//
// Call it last, then commit, and then write the response. Once tx has committed the client gets that response,
// whatever the handler writes. If it has not, the client gets the handler's error, or else a 500, and a repeat runs the handler again.
//
// A response that invites a retry, such as a 429 or a 5xx, is [dblock.ErrInvalid]. For a request that has no key
// Complete does nothing. On any error it rolls tx back.
func Complete(ctx context.Context, tx dblock.Tx, response Response) error {
	return optin.RollbackOnError(tx, func() error {
		status := cmp.Or(response.Status, http.StatusOK)
		if status < http.StatusOK || status >= http.StatusInternalServerError {
			return errs.Invalid("a response with the status %d cannot be stored", status)
		}
		rec, ok := ctx.Value(recorderKey{}).(*recorder)
		if !ok {
			return nil
		}

		header := rec.header.Clone()
		merge(header, response.Header)
		edit := editBetween(rec.outer, header)
		forgetEncoding(edit.Values, response)
		if invitesRetry(status, edit.Values) {
			return errs.Invalid("this response with the status %d invites a retry, so it cannot be stored: write it without Complete", status)
		}
		encoded := newStoredResponse(rec.request, status, edit, response.Body).encode()
		rec.completion.Store(&completion{status: status, given: response.Header.Clone(), edit: edit, body: bytes.Clone(response.Body), encoded: encoded})
		return rec.attempt.Complete(ctx, tx, encoded)
	})
}

// forgetEncoding removes a Content-Encoding that does not describe a response's body. A compressing
// handler between the middleware and the caller of Complete sets one for the bytes that it is yet to write.
func forgetEncoding(header http.Header, response Response) {
	if encodingOf(header) == "" || encodingOf(response.Header) != "" {
		return
	}
	if encoded, _ := isEncoded(response.Body, encodingOf(header)); !encoded {
		header.Del("Content-Encoding")
	}
}

// A completion is a response that has been given to Complete.
type completion struct {
	status int
	// given is the response's own header, and edit has that along with what the handler had set, including cookies.
	given http.Header
	edit  headerEdit
	body  []byte
	// encoded is what the transaction stores.
	encoded []byte
}

func (c *completion) committed(out outcome) bool {
	return out.err == nil && bytes.Equal(out.stored, c.encoded)
}

// writtenTo reports whether the handler went on to write this response, though perhaps compressed, or with more headers.
func (c *completion) writtenTo(rec *recorder) bool {
	if rec.status != c.status {
		return false
	}
	for name := range c.given {
		if _, ok := rec.sent[name]; !ok && name != "Content-Length" {
			return false
		}
	}
	if bytes.Equal(rec.body, c.body) {
		return true
	}
	encoding := encodingOf(editBetween(rec.outer, rec.sent).Values)
	if plain, ok := decoder(rec.body, encoding); ok {
		body, err := io.ReadAll(plain)
		return err == nil && bytes.Equal(body, c.body)
	}
	return len(rec.body) > 0 && encoding != encodingOf(c.edit.Values)
}

// send answers with this response, in place of whatever the handler has written.
func (c *completion) send(rec *recorder) {
	w := rec.discard()
	c.edit.applyTo(w.Header())
	Response{Status: c.status, Body: c.body}.Write(w)
}
