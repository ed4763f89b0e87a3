package webhook

import (
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
)

// A watchedClient replaces connections that have gone silent. After a timeout, net/http closes an HTTP/1 connection, but
// goes on using an HTTP/2 one, however dead. Pings would find that out, but cannot be turned on in a client that the user has built.
//
// A connection is silent if a request has timed out on it, and nothing was answered on it meanwhile. It is closed if no other request is
// using it. Otherwise that could cut off another endpoint of the same host, so the host's next request is made the connection's last.
type watchedClient struct {
	client *http.Client

	mu    sync.Mutex
	inUse map[*tls.Conn]*connection
	// toRetire has, by host, a silent connection that is still in use.
	toRetire map[string]*connection
}

// A connection is one on which requests are waiting for their answers.
type connection struct {
	conn    *tls.Conn
	waiting int
	answers int
	silent  bool
}

// A use is one request's wait on a connection.
type use struct {
	// on is nil until the request has a connection.
	on *connection
	// answersBefore is the connection's count of answers when the request got it.
	answersBefore int
}

func newWatchedClient(client *http.Client) *watchedClient {
	return &watchedClient{client: client, inUse: map[*tls.Conn]*connection{}, toRetire: map[string]*connection{}}
}

// do is the client's Do.
func (c *watchedClient) do(request *http.Request) (*http.Response, error) {
	host := request.URL.Host
	var u use
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { c.begin(&u, host, info.Conn) }}
	request = request.WithContext(httptrace.WithClientTrace(request.Context(), trace))
	request.Close = c.takeRetirement(host)

	reply, err := c.client.Do(request)
	silent := c.end(&u, host, err)
	if silent != nil {
		// Closing the TLS connection itself would first write to it, which may block.
		_ = silent.NetConn().Close()
	}
	return reply, err
}

func (c *watchedClient) takeRetirement(host string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, due := c.toRetire[host]
	delete(c.toRetire, host)
	return due
}

// begin counts a request in, if its connection is one for HTTP/2. A transport that tries again calls it again.
func (c *watchedClient) begin(u *use, host string, conn net.Conn) {
	secure, ok := conn.(*tls.Conn)
	if !ok || secure.ConnectionState().NegotiatedProtocol != "h2" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if u.on != nil {
		c.leave(u.on, host)
	}
	if c.inUse[secure] == nil {
		c.inUse[secure] = &connection{conn: secure}
	}
	u.on = c.inUse[secure]
	u.on.waiting++
	u.answersBefore = u.on.answers
}

// end counts a request out. It returns the request's connection if that is to be closed.
func (c *watchedClient) end(u *use, host string, failure error) *tls.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	on := u.on
	if on == nil {
		return nil
	}
	switch {
	case failure == nil:
		on.answers++
		on.silent = false
	case isTimeout(failure) && on.answers == u.answersBefore:
		on.silent = true
		c.toRetire[host] = on
	}
	c.leave(on, host)
	if on.silent && on.waiting == 0 {
		return on.conn
	}
	return nil
}

// leave forgets a connection once no request is waiting on it.
func (c *watchedClient) leave(on *connection, host string) {
	on.waiting--
	if on.waiting > 0 {
		return
	}
	delete(c.inUse, on.conn)
	if c.toRetire[host] == on {
		delete(c.toRetire, host)
	}
}

func isTimeout(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}
