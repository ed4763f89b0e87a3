package idempotency

import (
	"cmp"
	"encoding/json"
	"net/http"
)

// A Response is a whole answer to a request. It can be stored if its headers and its body together take up to 1 MiB.
type Response struct {
	// Status is the HTTP status code. Zero means 200.
	Status int
	Header http.Header
	Body   []byte
}

// Write sends the response to w. The response's headers replace those of the
// same names that w already has, except that values of Set-Cookie and Vary are added.
func (r Response) Write(w http.ResponseWriter) {
	mergeHeader(w.Header(), r.Header)
	w.WriteHeader(cmp.Or(r.Status, http.StatusOK))
	_, _ = w.Write(r.Body) // A client that has gone will ask again.
}

// problemDetails is the body of a response that the middleware makes itself.
type problemDetails struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

// problem returns an error response of the middleware's own.
func problem(status int, detail string) Response {
	details := problemDetails{
		Type:   "about:blank",
		Title:  http.StatusText(status),
		Status: status,
		Detail: detail,
	}
	body, _ := json.Marshal(details) // Numbers and text cannot fail.

	return Response{
		Status: status,
		Header: http.Header{"Content-Type": {"application/problem+json"}},
		Body:   body,
	}
}

// invitesRetry reports whether a response says that the request was not carried out, and may succeed if it is sent again.
func invitesRetry(status int, header http.Header) bool {
	if status >= http.StatusInternalServerError {
		return true
	}
	if status < http.StatusBadRequest {
		return false // After a success, Retry-After only says when to look for the result.
	}

	switch status {
	case http.StatusUnauthorized,
		http.StatusProxyAuthRequired,
		http.StatusRequestTimeout,
		http.StatusMisdirectedRequest,
		http.StatusLocked,
		http.StatusTooEarly,
		http.StatusUpgradeRequired,
		http.StatusPreconditionRequired,
		http.StatusTooManyRequests:
		return true
	default:
		return header.Get("Retry-After") != "" || header.Get("WWW-Authenticate") != ""
	}
}
