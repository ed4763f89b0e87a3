package idempotency

import (
	"cmp"
	"encoding/json"
	"net/http"
)

// A Response is a whole answer to a request. It can be stored if it takes up to 1 MiB, with its headers.
type Response struct {
	// Status is 200 unless it is set.
	Status int
	Header http.Header
	Body   []byte
}

// Write sends the response. Its headers replace those of the same names that w has, except that Set-Cookie and Vary are added to.
func (r Response) Write(w http.ResponseWriter) {
	merge(w.Header(), r.Header)
	w.WriteHeader(cmp.Or(r.Status, http.StatusOK))
	_, _ = w.Write(r.Body) // a client that has gone will ask again
}

func problem(status int, detail string) Response {
	body, _ := json.Marshal(struct {
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{"about:blank", http.StatusText(status), status, detail}) // it has only numbers and text
	return Response{status, http.Header{"Content-Type": {"application/problem+json"}}, body}
}

// invitesRetry reports whether a response says that the request was not carried out, and may succeed if it is sent again.
func invitesRetry(status int, header http.Header) bool {
	switch status {
	case http.StatusUnauthorized, http.StatusProxyAuthRequired, http.StatusRequestTimeout, http.StatusMisdirectedRequest, http.StatusLocked,
		http.StatusTooEarly, http.StatusUpgradeRequired, http.StatusPreconditionRequired, http.StatusTooManyRequests:
		return true
	}
	// After a success, Retry-After only says when to look for the result.
	saysHow := header.Get("Retry-After") != "" || header.Get("WWW-Authenticate") != ""
	return status >= http.StatusInternalServerError || status >= http.StatusBadRequest && saysHow
}
