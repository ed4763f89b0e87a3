//go:build linux

package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"time"
)

// startProxy returns the URL of a proxy on loopback that loses, repeats and delays the requests for a server.
func (w *worker) startProxy(target string) string {
	return httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		header := request.Header.Clone()

		// A late copy sends too, so the answer that counts is the first one, if that has come in time.
		answers := make(chan proxiedAnswer, 2)
		err = w.sendUnreliably(func() error {
			answer, err := forward(target, header, body)
			answers <- answer
			return err
		})
		if err != nil {
			// A proxy's own page may have any status, and must never pass for the participant's answer.
			reply.WriteHeader([]int{http.StatusOK, http.StatusConflict, http.StatusBadGateway}[len(body)%3])
			return
		}
		answer := <-answers
		reply.WriteHeader(answer.status)
		_, _ = reply.Write(answer.body)
	})).URL
}

type proxiedAnswer struct {
	status int
	body   []byte
}

// forward goes on after the caller has left, as a request in a network would.
func forward(target string, header http.Header, body []byte) (proxiedAnswer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	failed := proxiedAnswer{status: http.StatusBadGateway}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return failed, err
	}
	request.Header = header.Clone()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return failed, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return proxiedAnswer{status: response.StatusCode, body: answer}, err
}
