//go:build linux

package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/testdb"
)

// MariaDB has a race. If the connection that prepared a branch closes just as another connection commits that branch, the server
// acknowledges the commit but does not make it, and lists the branch again only after a restart. This file provokes the race.

// withClosingFault returns a MariaDB database as it is reached through a closingProxy. It also returns the fault, which provokes
// the race on a few branches, and later restarts the server.
func (s *soak) withClosingFault(t *testing.T, server *testdb.Server, direct testdb.Database, serverMu *sync.Mutex) (testdb.Database, fault) {
	const (
		branches = 4
		// recoveryTimeout bounds the wait for the recoverers.
		recoveryTimeout = 5 * time.Second
		// reapingTime is longer than it takes to reap a decision that seems to have been carried out.
		reapingTime = 3500 * time.Millisecond
	)
	proxy := newClosingProxy(t, direct.Address())

	closing := serverFault("connection closed during recovery", 1, serverMu, func() bool {
		racesBefore := proxy.races.Load()
		proxy.setCommitsToDrop(branches)
		began := time.Now()
		for proxy.races.Load() < racesBefore+branches && time.Since(began) < recoveryTimeout {
			time.Sleep(10 * time.Millisecond)
		}
		proxy.setCommitsToDrop(0)
		time.Sleep(reapingTime)

		restarted := s.killAndRestart(server)
		return restarted && proxy.races.Load() > racesBefore
	})
	return direct.Via(proxy.listener.Addr().String()), closing
}

// A closingProxy stands in front of a MariaDB, and provokes the race in three steps:
//
//  1. It drops a coordinator's XA COMMIT and disconnects the coordinator, but keeps the connection to the server open.
//  2. When a recoverer sends the XA COMMIT for the same branch, the proxy closes that connection.
//  3. It repeats the recoverer's statement until the server accepts it, which is while the connection is still closing.
type closingProxy struct {
	listener net.Listener
	target   string
	ctx      context.Context
	wg       sync.WaitGroup
	// races counts the recoverers' commits that have been acknowledged while a connection closed.
	races atomic.Int64

	mu sync.Mutex
	// commitsToDrop is how many more of the coordinators' commits are to be dropped.
	commitsToDrop int
	// keptOpen has the server connections of the coordinators that were disconnected, by the names of their branches.
	keptOpen map[string]net.Conn
}

func newClosingProxy(t *testing.T, target string) *closingProxy {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)

	proxy := &closingProxy{
		listener: listener,
		target:   target,
		ctx:      t.Context(),
		keptOpen: map[string]net.Conn{},
	}
	proxy.wg.Go(proxy.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		proxy.wg.Wait()
	})
	return proxy
}

func (p *closingProxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.wg.Go(func() { p.serve(client) })
	}
}

// A closingLink is one client's connection through a closingProxy.
type closingLink struct {
	client net.Conn
	server net.Conn
	// repeatedCommit, if set, is a recoverer's packet that is sent again until the server has let go of its branch.
	repeatedCommit atomic.Pointer[[]byte]
	// clientDropped is set when the client is to be disconnected, and the server is not to learn that yet.
	clientDropped atomic.Bool
	// repliesEnded is closed when forwardReplies returns. Once clientDropped is set, that is at the server's next reply.
	repliesEnded chan struct{}
}

func (p *closingProxy) serve(client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(p.ctx, "tcp", p.target)
	if err != nil {
		return
	}
	context.AfterFunc(p.ctx, func() { _ = server.Close() })

	link := &closingLink{client: client, server: server, repliesEnded: make(chan struct{})}
	p.wg.Go(func() { p.forwardReplies(link) })
	p.forwardRequests(link)
	if !link.clientDropped.Load() {
		_ = server.Close()
	}
}

var (
	xaPrepare = regexp.MustCompile(`XA PREPARE ('[^']+', '[^']+')$`)
	xaCommit  = regexp.MustCompile(`XA COMMIT ('[^']+', '[^']+')$`)
)

// branchIn returns the name of the branch in a packet, if the packet has this statement.
func branchIn(packet []byte, statement *regexp.Regexp) (string, bool) {
	match := statement.FindSubmatch(packet)
	if match == nil {
		return "", false
	}
	return string(match[1]), true
}

func (p *closingProxy) forwardRequests(link *closingLink) {
	var preparedHere string
	for {
		packet, err := readPacket(link.client)
		if err != nil {
			return
		}

		if branch, ok := branchIn(packet, xaPrepare); ok {
			preparedHere = branch
		}
		if branch, ok := branchIn(packet, xaCommit); ok {
			isCoordinator := branch == preparedHere
			if isCoordinator && p.takeCommitToDrop() {
				p.keepServerSideOpen(link, branch)
				return
			}
			if p.closeKeptConnection(branch) {
				link.repeatedCommit.Store(&packet)
			}
		}

		if _, err := link.server.Write(packet); err != nil {
			return
		}
	}
}

func (p *closingProxy) forwardReplies(link *closingLink) {
	defer close(link.repliesEnded)
	buffer := make([]byte, 64<<10)
	for {
		n, err := link.server.Read(buffer)
		if link.clientDropped.Load() {
			return
		}
		if err != nil {
			_ = link.client.Close()
			return
		}
		reply := buffer[:n]

		commit := link.repeatedCommit.Load()
		if commit != nil {
			// The server says that it knows no such branch for as long as the other connection has it.
			if bytes.Contains(reply, []byte("XAER_NOTA")) {
				_, _ = link.server.Write(*commit) // a failure shows at the next read
				continue
			}
			link.repeatedCommit.Store(nil)
			p.races.Add(1)
		}
		_, _ = link.client.Write(reply) // a failure shows when the next request is read
	}
}

// keepServerSideOpen leaves the server with an open connection that has a prepared branch. It also makes that connection slow
// to close, which widens the race. The caller then disconnects the client.
func (p *closingProxy) keepServerSideOpen(link *closingLink, branch string) {
	link.clientDropped.Store(true)
	_, _ = link.server.Write(queryPacket(testdb.SlowToClose())) // a failure ends the wait too
	<-link.repliesEnded

	p.mu.Lock()
	defer p.mu.Unlock()
	p.keptOpen[branch] = link.server
}

// closeKeptConnection closes the connection that was kept open for a branch, and reports whether there was one.
func (p *closingProxy) closeKeptConnection(branch string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	server, found := p.keptOpen[branch]
	if found {
		_ = server.Close()
		delete(p.keptOpen, branch)
	}
	return found
}

func (p *closingProxy) setCommitsToDrop(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.commitsToDrop = n
}

// takeCommitToDrop reports whether one more commit is to be dropped, and if so counts it.
func (p *closingProxy) takeCommitToDrop() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.commitsToDrop == 0 {
		return false
	}
	p.commitsToDrop--
	return true
}

// readPacket returns one packet of MySQL's protocol, with its header. That is three bytes of length, and a sequence number.
func readPacket(from io.Reader) ([]byte, error) {
	header := make([]byte, 4)
	if _, err := io.ReadFull(from, header); err != nil {
		return nil, err
	}
	payload := make([]byte, binary.LittleEndian.Uint32(header)&0xffffff)
	_, err := io.ReadFull(from, payload)
	return append(header, payload...), err
}

// queryPacket returns the packet of MySQL's protocol that runs a statement.
func queryPacket(statement string) []byte {
	const comQuery = 3
	payload := append([]byte{comQuery}, statement...)
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(payload))) // the fourth byte is the sequence number, 0
	return append(header, payload...)
}
