//go:build linux

package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/soak/history"
	"github.com/dblock/dblock/internal/testing/testdb"
)

// A closingRelay stands in front of a MariaDB, and has a coordinator's connection close just as a recoverer commits its branch.
// MariaDB then acknowledges the commit, does not make it, and lists the branch again only after a restart.
type closingRelay struct {
	listener net.Listener
	target   string
	ctx      context.Context
	wg       sync.WaitGroup

	mu sync.Mutex
	// wanted is how many more of the coordinators' commits are to be cut off.
	wanted int
	// lingering has the connections that the server still takes for open, by the names of their branches.
	lingering map[string]net.Conn
	// raced counts the recoverers' commits that have been acknowledged while such a connection closed.
	raced atomic.Int64
}

var (
	preparesBranch = regexp.MustCompile(`XA PREPARE ('[^']+', '[^']+')$`)
	commitsBranch  = regexp.MustCompile(`XA COMMIT ('[^']+', '[^']+')$`)
)

func newClosingRelay(t *testing.T, target string) *closingRelay {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	relay := &closingRelay{listener: listener, target: target, ctx: t.Context(), lingering: map[string]net.Conn{}}
	relay.wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relay.wg.Go(func() { relay.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		relay.wg.Wait()
	})
	return relay
}

// A relayLink is one client's connection through the relay.
type relayLink struct {
	client, server net.Conn
	// racing is a commit that is to be repeated until the server has let go of its branch.
	racing atomic.Pointer[[]byte]
	// cutOff is set once the client has been dropped, and the server is not to learn that yet.
	cutOff atomic.Bool
	// slowed is closed when the server has answered the statement that makes it slow to close.
	slowed chan struct{}
}

func (r *closingRelay) serve(client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(r.ctx, "tcp", r.target)
	if err != nil {
		return
	}
	link := &relayLink{client: client, server: server, slowed: make(chan struct{})}
	context.AfterFunc(r.ctx, func() { _ = server.Close() })
	r.wg.Go(func() { r.passReplies(link) })
	if r.passRequests(link); !link.cutOff.Load() {
		_ = server.Close()
	}
}

func (r *closingRelay) passRequests(link *relayLink) {
	var prepared string
	for {
		packet, err := readPacket(link.client)
		if err != nil {
			return
		}
		if m := preparesBranch.FindSubmatch(packet); m != nil {
			prepared = string(m[1])
		}
		m := commitsBranch.FindSubmatch(packet)
		if m != nil && string(m[1]) == prepared && r.takeWanted() {
			r.cutOff(link, prepared)
			return
		}
		if m != nil && r.closeLingering(string(m[1])) {
			link.racing.Store(&packet)
		}
		if _, err := link.server.Write(packet); err != nil {
			return
		}
	}
}

func (r *closingRelay) passReplies(link *relayLink) {
	defer close(link.slowed)
	buffer := make([]byte, 64<<10)
	for {
		n, err := link.server.Read(buffer)
		if link.cutOff.Load() {
			return
		}
		if err != nil {
			_ = link.client.Close()
			return
		}
		if commit := link.racing.Load(); commit != nil {
			if bytes.Contains(buffer[:n], []byte("XAER_NOTA")) {
				_, _ = link.server.Write(*commit) // a failure shows at the next read
				continue
			}
			link.racing.Store(nil)
			r.raced.Add(1)
		}
		_, _ = link.client.Write(buffer[:n]) // a failure shows when the next request is read
	}
}

// cutOff leaves the server with an open connection that has a prepared branch. The caller then drops the client.
func (r *closingRelay) cutOff(link *relayLink, branch string) {
	link.cutOff.Store(true)
	const query = 3
	payload := append([]byte{query}, testdb.SlowToClose()...)
	header := binary.LittleEndian.AppendUint32(nil, uint32(len(payload))) // the fourth byte is the sequence number, 0
	_, _ = link.server.Write(append(header, payload...))                  // a failure ends the wait too
	<-link.slowed

	r.mu.Lock()
	defer r.mu.Unlock()
	r.lingering[branch] = link.server
}

func (r *closingRelay) setWanted(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wanted = n
}

func (r *closingRelay) takeWanted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wanted == 0 {
		return false
	}
	r.wanted--
	return true
}

// closeLingering closes the connection that has a branch, and reports whether there was one.
func (r *closingRelay) closeLingering(branch string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	server, found := r.lingering[branch]
	if found {
		_ = server.Close()
		delete(r.lingering, branch)
	}
	return found
}

// readPacket returns one packet of MySQL's protocol, with its header.
func readPacket(from io.Reader) ([]byte, error) {
	header := make([]byte, 4)
	if _, err := io.ReadFull(from, header); err != nil {
		return nil, err
	}
	payload := make([]byte, binary.LittleEndian.Uint32(header)&0xffffff)
	_, err := io.ReadFull(from, payload)
	return append(header, payload...), err
}

const closingFault = "connection closed during recovery"

// withClosingFault returns a MariaDB as it is reached through a closingRelay. It also returns the fault that has
// a few connections close during recovery, and later restarts the server. turn is held while a server is being disturbed.
func withClosingFault(t *testing.T, server *testdb.Server, d testdb.Database, turn *sync.Mutex) (testdb.Database, fault) {
	const (
		branches = 4
		// patience bounds the wait for the recoverers.
		patience = 5 * time.Second
		// reaping is longer than it takes to reap a decision that seems to have been carried out.
		reaping = 3500 * time.Millisecond
	)
	relay := newClosingRelay(t, d.Address())
	return d.Via(relay.listener.Addr().String()), fault{closingFault, 1, func(*seat, float64) bool {
		if !turn.TryLock() {
			return false
		}
		defer turn.Unlock()

		before := relay.raced.Load()
		relay.setWanted(branches)
		for began := time.Now(); relay.raced.Load() < before+branches && time.Since(began) < patience; {
			time.Sleep(10 * time.Millisecond)
		}
		relay.setWanted(0)
		time.Sleep(reaping)

		server.Kill()
		return assert.NoError(t, server.Restart()) && relay.raced.Load() > before
	}}
}

// forgetfulRecovery has a decision be reaped once its branches are no longer listed.
var forgetfulRecovery = edit{"xa/retention.go", "query, pinOffset, []byte(tx), pinOffset)", "query, int64(0), []byte(tx), pinOffset)"}

func TestTheEditOfRecoveryStillApplies(t *testing.T) { overlay(t, []edit{forgetfulRecovery}) }

func TestTheCheckerCatchesADecisionThatIsReapedTooSoon(t *testing.T) {
	t.Parallel()
	testdb.Postgres.Need(t)
	testdb.MariaDB.Need(t)
	r := newRun(t, buildWorker(t, forgetfulRecovery))
	server, direct := testdb.MariaDB.Private(t)
	mariaDB, closing := withClosingFault(t, server, direct, new(sync.Mutex))
	r.useBanks(testdb.Postgres.New(t), testdb.Postgres.New(t), mariaDB)
	r.faults = nil

	for began := time.Now(); !t.Failed(); {
		require.Less(t, time.Since(began), *limit, "it was not caught")
		r.work(func() bool { return len(r.seen(history.Ended)) > 0 && closing.do(nil, 0) })
		r.drain()
		if err := history.Check(r.history(), true); err != nil && strings.Contains(err.Error(), "not conserved") {
			return
		}
		t.Log("a round has not shown it")
	}
}
