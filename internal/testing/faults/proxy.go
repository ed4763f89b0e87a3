package faults

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// A Mishap is a fault that strikes one request, and ends its connection.
type Mishap int

// The mishaps.
const (
	noMishap Mishap = iota
	// LoseRequest resets the connection instead of delivering the request.
	LoseRequest
	// LoseReply delivers the request, and resets the connection when the reply comes.
	LoseReply
	// DeliverLate resets the client's side at once, and delivers the request after a delay.
	DeliverLate
	// Hang passes nothing more on the connection, until the client gives up or Reset is called.
	Hang
)

// An armedMishap waits for the next request.
type armedMishap struct {
	mishap Mishap
	// delay is for DeliverLate.
	delay time.Duration
}

// A Proxy forwards loopback connections to a server. It knows no protocol: a request is whatever one read from a client returns.
type Proxy struct {
	listener net.Listener
	// ctx ends when the proxy is closed.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	// mu guards the fields below.
	mu     sync.Mutex
	target string
	links  map[*link]struct{}
	// refusalRule is the function that was last given to Refuse.
	refusalRule func(firstRequest []byte) bool
	armed       []armedMishap
	// mishapCount is how many armed mishaps have happened.
	mishapCount int
	latency     time.Duration
	// thawed is a closed channel, unless the proxy is frozen.
	thawed chan struct{}
}

// NewProxy starts a proxy to target.
func NewProxy(target string) (*Proxy, error) {
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		cancel()
		return nil, err
	}

	p := &Proxy{
		listener: listener,
		ctx:      ctx,
		cancel:   cancel,
		target:   target,
		links:    map[*link]struct{}{},
		thawed:   make(chan struct{}),
	}
	close(p.thawed)
	p.wg.Go(p.accept)
	return p, nil
}

// Address returns where the proxy listens.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Close stops the proxy, and cuts its connections.
func (p *Proxy) Close() {
	p.cancel()
	_ = p.listener.Close()
	p.wg.Wait()
}

// Arm has a mishap strike the next request, on any connection. Mishaps that are armed together strike one request each, in order.
// delay is for DeliverLate.
func (p *Proxy) Arm(mishap Mishap, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.armed = append(p.armed, armedMishap{mishap: mishap, delay: delay})
}

// Disarm drops the mishaps that are still to come, and returns how many have happened since the proxy started.
func (p *Proxy) Disarm() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.armed = nil
	return p.mishapCount
}

// SetLatency delays every request, and every reply.
func (p *Proxy) SetLatency(latency time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latency = latency
}

// Freeze holds all traffic until thaw is called, and then delivers it.
func (p *Proxy) Freeze() (thaw func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	thawed := make(chan struct{})
	p.thawed = thawed
	return sync.OnceFunc(func() { close(thawed) })
}

// Reset cuts every connection.
func (p *Proxy) Reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Switch sends new connections to target. Those that are open stay with their server until cutOld is called.
func (p *Proxy) Switch(target string) (cutOld func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
	old := slices.Collect(maps.Keys(p.links))
	return func() {
		for _, l := range old {
			l.cut()
		}
	}
}

// Refuse cuts each connection, open or to come, whose first request matches. That request is what tells clients apart.
// The rule replaces any earlier one, and nil refuses no connection.
func (p *Proxy) Refuse(matches func(firstRequest []byte) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusalRule = matches
	for l := range p.links {
		if p.refuses(l) {
			l.cut()
		}
	}
}

// refuses applies the rule of Refuse to a link. The caller holds p.mu.
func (p *Proxy) refuses(l *link) bool {
	return p.refusalRule != nil && l.firstRequest != nil && p.refusalRule(l.firstRequest)
}
