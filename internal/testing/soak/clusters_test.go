//go:build linux

package soak

import (
	"bytes"
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/faults"
	"github.com/dblock/dblock/internal/testing/soak/protocol"
	"github.com/dblock/dblock/internal/testing/testdb"
)

var failoverRounds = flag.Int("failovers", 0,
	"how many times each cluster loses its writer in each way; at 0 only the quickest does, once")

// A writerLoss is a way for a node to stop being the writer.
type writerLoss string

const (
	killed writerLoss = "writer killed"
	// cutOff parts the node from its peers, but not from its clients.
	cutOff writerLoss = "writer cut off"
	// passedOver leaves the node in good health, so for a while two nodes commit.
	passedOver writerLoss = "writer passed over"
)

// connectionOverlap is how long connections to the former writer outlive the switch to the new one.
const connectionOverlap = 2 * ttl

// postgresFencing says whether Postgres is kept from showing what no standby has. It is zero for the other clusters.
type postgresFencing int

const (
	// fenced drops cancel requests, and takes the former primary's clients away before a standby is promoted.
	fenced postgresFencing = iota + 1
	// unfenced does neither, so only the promises about locks hold.
	unfenced
)

// A clusterScenario is a kind of cluster, and the ways in which it loses its writer.
type clusterScenario struct {
	start   func(testing.TB) *testdb.Cluster
	losses  []writerLoss
	fencing postgresFencing
}

var clusterScenarios = map[string]clusterScenario{
	"Galera":            {start: testdb.Galera, losses: []writerLoss{killed, cutOff, passedOver}},
	"Group Replication": {start: testdb.GroupReplication, losses: []writerLoss{killed, cutOff}},
	"Postgres fenced":   {start: testdb.PostgresQuorum, losses: []writerLoss{killed, cutOff}, fencing: fenced},
	"Postgres unfenced": {start: testdb.PostgresQuorum, losses: []writerLoss{cutOff}, fencing: unfenced},
}

// TestClusters soaks one cluster at a time, since each has three servers.
func TestClusters(t *testing.T) {
	testdb.Slow(t)
	program := buildWorker(t)

	for name, scenario := range clusterScenarios {
		isQuickest := scenario.fencing == fenced
		if *failoverRounds == 0 && !isQuickest {
			continue
		}
		t.Run(name, func(t *testing.T) {
			newClusterSoak(t, program, scenario).runAndCheck(targetFromFlags())
		})
	}
}

// A clusterSoak is a soak whose proxies all lead to a cluster's writer.
type clusterSoak struct {
	*soak
	cluster *testdb.Cluster
	fencing postgresFencing
	// proxies are the test's own and the instances'. They move together to each new writer.
	proxies []*faults.Proxy
}

func newClusterSoak(t *testing.T, program string, scenario clusterScenario) *clusterSoak {
	s := &clusterSoak{
		soak:    newSoak(t, program),
		cluster: scenario.start(t),
		fencing: scenario.fencing,
	}
	if s.fencing == unfenced {
		s.locksOnly = true
		s.workloads = []string{protocol.Locks}
	}

	writer := s.cluster.App(s.cluster.Writer())
	ownProxy := s.startOwnProxy(s.cluster.Writer())
	s.useProxies(writer)
	s.openOwnPool(writer.Via(ownProxy.Address()))

	s.proxies = append(s.proxies, ownProxy)
	for i := range s.instances {
		s.proxies = append(s.proxies, s.instances[i].proxy)
	}
	if s.fencing == fenced {
		s.refuseConnections(isCancelRequest)
	}

	for range max(*failoverRounds, 1) {
		for _, loss := range scenario.losses {
			s.failovers = append(s.failovers, func() { s.failOver(loss) })
		}
	}
	return s
}

// startOwnProxy starts a proxy to a node for the test's own statements. It suffers no faults.
func (s *clusterSoak) startOwnProxy(node int) *faults.Proxy {
	proxy := s.startProxy(s.cluster.Nodes[node].Address)
	if s.fencing == fenced {
		proxy.Refuse(isCancelRequest)
	}
	return proxy
}

// isCancelRequest reports whether a connection to Postgres was opened to cancel a statement. The first request of such a
// connection has a fixed code where that of any other has the protocol's version.
func isCancelRequest(firstRequest []byte) bool {
	cancelCode := []byte{0x04, 0xd2, 0x16, 0x2e}
	return len(firstRequest) >= 8 && bytes.Equal(firstRequest[4:8], cancelCode)
}

func (s *clusterSoak) refuseConnections(matches func(firstRequest []byte) bool) {
	for _, proxy := range s.proxies {
		proxy.Refuse(matches)
	}
}

// failOver loses the writer, moves the workers to another node, sees that they get on there, and makes the cluster whole.
func (s *clusterSoak) failOver(loss writerLoss) {
	began := time.Now()
	former := s.cluster.Writer()
	witness := startWitness(s.t, s.cluster.App(former).Via(s.startOwnProxy(former).Address()))
	defer witness.stop()

	s.loseWriter(former, loss)
	writer, cutOldConnections := s.moveToNewWriter()

	if loss == passedOver {
		// Workers keep their connections, so without this only the faults would bring any to the new node.
		s.instances[0].proxy.Reset()
		s.instances[1].proxy.Reset()
	} else {
		s.cluster.AwaitMembers(2)
	}
	if s.cluster.Engine != testdb.Postgres {
		witness.requireNoStaleRead(writer)
	}
	time.Sleep(connectionOverlap)
	cutOldConnections()

	s.requireGrantsGoOn(loss)
	if loss != passedOver {
		s.rejoin(former)
	}

	// Only now has the former writer answered every commit that it had held up.
	summary := witness.requireNothingLost(writer, witnessChecks{mayLoseRecords: s.locksOnly})
	took := time.Since(began).Round(time.Second)
	s.t.Logf("%s, node %d to %d, whole after %v: %s", loss, former, s.cluster.Writer(), took, summary)
}

func (s *clusterSoak) loseWriter(node int, loss writerLoss) {
	switch loss {
	case killed:
		s.cluster.Nodes[node].Kill()
	case cutOff:
		s.cluster.CutOff()
		time.Sleep(connectionOverlap) // nobody has noticed yet, so the workers carry on with this node
	case passedOver:
	}
}

// moveToNewWriter elects a writer, and sends new connections there. Unless Postgres is fenced, the connections that are open stay
// with the former writer until cutOldConnections is called.
func (s *clusterSoak) moveToNewWriter() (writer testdb.Database, cutOldConnections func()) {
	if s.fencing == fenced {
		s.refuseConnections(func([]byte) bool { return true })
	}
	s.cluster.Elect()
	writer = s.cluster.App(s.cluster.Writer())

	var cuts []func()
	for _, proxy := range s.proxies {
		cuts = append(cuts, proxy.Switch(writer.Address()))
	}
	cutOldConnections = func() {
		for _, cut := range cuts {
			cut()
		}
	}

	if s.fencing == fenced {
		cutOldConnections() // a connection that has yet to send a request has not been refused
		s.refuseConnections(isCancelRequest)
	}
	return writer, cutOldConnections
}

func (s *clusterSoak) requireGrantsGoOn(loss writerLoss) {
	before := s.progress().grants
	wentOn := func() bool { return s.progress().grants >= before+200 }
	require.Eventually(s.t, wentOn, 3*time.Minute, 50*time.Millisecond, "the grants did not go on after the %s", loss)
}

func (s *clusterSoak) rejoin(node int) {
	// On a small machine, a member of a MySQL group might never catch up with the workers. So none runs until it has.
	if s.cluster.Engine == testdb.MySQL {
		for i := range s.instances {
			in := &s.instances[i]
			in.faultMu.Lock()
			defer in.faultMu.Unlock()
			in.killWorker()
			defer s.startWorker(in)
		}
	}
	s.cluster.Rejoin(node)
}
