package faults

import (
	"bytes"
	"context"
	"net"
	"time"
)

const bufferSize = 64 << 10

// A link is one client's connection to a Proxy, together with the proxy's connection to the server on its behalf.
type link struct {
	client net.Conn
	server net.Conn

	// The proxy's mutex guards the fields below.
	firstRequest  []byte
	loseNextReply bool
}

func (l *link) cut() {
	_ = l.client.Close()
	_ = l.server.Close()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.wg.Go(func() { p.serve(client) })
	}
}

func (p *Proxy) serve(client net.Conn) {
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()

	server, err := new(net.Dialer).DialContext(p.ctx, "tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	stopWatching := context.AfterFunc(p.ctx, l.cut)
	defer stopWatching()

	p.addLink(l, target)
	defer p.removeLink(l)

	p.wg.Go(func() { p.forwardReplies(l) })
	p.forwardRequests(l)
}

func (p *Proxy) addLink(l *link, dialled string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links[l] = struct{}{}

	// A Switch that came during the dial does not know of this link, and so would never cut it.
	if p.target != dialled {
		l.cut()
	}
}

func (p *Proxy) removeLink(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

func (p *Proxy) forwardRequests(l *link) {
	buffer := make([]byte, bufferSize)
	for {
		n, err := l.client.Read(buffer)
		if err != nil {
			l.cut()
			return
		}
		request := buffer[:n]

		fault, latency := p.faultsFor(l, request)
		switch fault.mishap {
		case LoseRequest:
			l.cut()
			return
		case Hang:
			l.discardRequests(buffer)
			return
		case DeliverLate:
			p.deliverLate(l, request, fault.delay)
			return
		case noMishap, LoseReply:
		}

		p.delay(latency)
		if _, err := l.server.Write(request); err != nil {
			l.cut()
			return
		}
	}
}

// faultsFor decides what happens to a request, and marks the link if the reply is to be lost.
func (p *Proxy) faultsFor(l *link, request []byte) (fault armedMishap, latency time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.firstRequest == nil {
		l.firstRequest = bytes.Clone(request)
	}

	switch {
	case p.refuses(l):
		fault.mishap = LoseRequest
	case len(p.armed) > 0:
		fault = p.armed[0]
		p.armed = p.armed[1:]
		p.mishapCount++
	}

	if fault.mishap == LoseReply || fault.mishap == DeliverLate {
		l.loseNextReply = true
	}
	return fault, p.latency
}

// discardRequests reads and drops all that the client sends, and cuts the link once either side has closed it.
func (l *link) discardRequests(buffer []byte) {
	for {
		if _, err := l.client.Read(buffer); err != nil {
			l.cut()
			return
		}
	}
}

func (p *Proxy) deliverLate(l *link, request []byte, delay time.Duration) {
	_ = l.client.Close()
	p.delay(delay)
	_, _ = l.server.Write(request)

	// forwardReplies ends the link when the reply comes, or at this deadline if none does.
	_ = l.server.SetReadDeadline(time.Now().Add(time.Second))
}

func (p *Proxy) forwardReplies(l *link) {
	defer l.cut()
	buffer := make([]byte, bufferSize)
	for {
		n, err := l.server.Read(buffer)

		p.mu.Lock()
		lost := l.loseNextReply
		latency := p.latency
		p.mu.Unlock()
		if err != nil || lost {
			return
		}

		p.delay(latency)
		if _, err := l.client.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// delay waits until the proxy is not frozen, and then for the given time. If the proxy is closed meanwhile, a freeze ends at once.
func (p *Proxy) delay(length time.Duration) {
	p.mu.Lock()
	thawed := p.thawed
	p.mu.Unlock()

	select {
	case <-thawed:
		time.Sleep(length)
	case <-p.ctx.Done():
	}
}
