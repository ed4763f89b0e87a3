package testdb

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/faults"
)

// clusterSize is the least that outlives the loss of a node.
const clusterSize = 3

// A Cluster is three servers, one of which takes the writes. Its methods fail its test, and so belong on the test's goroutine.
type Cluster struct {
	Engine Engine
	Nodes  [clusterSize]*Server

	t      testing.TB
	writer int
	kind   clusterKind
}

// A clusterKind does to one product's nodes what an operator would.
type clusterKind interface {
	// cutOff parts a node from its peers, and not from its clients.
	cutOff(node int)
	// elect returns the node that is to write in place of former.
	elect(former int) int
	// rejoin brings back a node that was killed or cut off.
	rejoin(node int)
	// members is a query for the number of working nodes.
	members() string
}

// Writer returns the index of the node that takes the writes.
func (c *Cluster) Writer() int { return c.writer }

// Admin returns a node's database, as a user who may do anything.
func (c *Cluster) Admin(node int) Database { return Database{c.Engine, c.Nodes[node].URL} }

// App returns a node's database as an application has it. MySQL's root would get past a node's refusal of clients.
func (c *Cluster) App(node int) Database {
	if c.Engine == Postgres {
		return c.Admin(node)
	}
	return c.Admin(node).As("app", "secret")
}

func (c *Cluster) createApp() {
	c.exec(c.writer, `CREATE USER app IDENTIFIED BY 'secret'`, `GRANT ALL ON app.* TO app`)
}

// CutOff parts the writer from its peers. Its clients still reach it.
func (c *Cluster) CutOff() { c.kind.cutOff(c.writer) }

// Elect makes another node the writer.
func (c *Cluster) Elect() {
	former := c.writer
	c.writer = c.kind.elect(former)
	require.NotEqual(c.t, former, c.writer)
}

// Rejoin brings back a node that was killed or cut off, and waits until the cluster is whole.
func (c *Cluster) Rejoin(node int) {
	c.kind.rejoin(node)
	c.AwaitMembers(clusterSize)
}

// AwaitMembers waits until the writer counts n working nodes, itself included.
func (c *Cluster) AwaitMembers(n int) { c.await(c.writer, c.kind.members(), fmt.Sprint(n)) }

// others returns the other nodes, starting with the next.
func others(node int) [clusterSize - 1]int {
	return [...]int{(node + 1) % clusterSize, (node + 2) % clusterSize}
}

// exec does without connect.Open, whose checks get no answer from a node that is cut off.
func (c *Cluster) exec(node int, statements ...string) {
	c.t.Helper()
	db, err := sql.Open(c.Admin(node).DSN())
	require.NoError(c.t, err)
	defer func() { _ = db.Close() }()
	db.SetMaxOpenConns(1) // the statements share a session

	for _, statement := range statements {
		_, err := db.ExecContext(c.t.Context(), statement)
		require.NoError(c.t, err, statement)
	}
}

// ask returns the one value that a query gives on a node.
func (c *Cluster) ask(node int, query string) (answer string, err error) {
	db, err := sql.Open(c.Admin(node).DSN())
	if err != nil {
		return "", err
	}
	defer func() { _ = db.Close() }()
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Second)
	defer cancel()
	err = db.QueryRowContext(ctx, query).Scan(&answer)
	return answer, err
}

// await waits until a query gives the wanted value on a node.
func (c *Cluster) await(node int, query, want string) {
	c.t.Helper()
	c.eventually(func() error {
		answer, err := c.ask(node, query)
		if err == nil && answer != want {
			err = fmt.Errorf("node %d gives %s, not %s, for %s", node, answer, want, query)
		}
		return err
	})
}

// eventually calls try until it succeeds, and fails the test after three minutes.
func (c *Cluster) eventually(try func() error) {
	c.t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for {
		err := try()
		if err == nil {
			return
		}
		require.True(c.t, time.Now().Before(deadline), "%v", err)
		time.Sleep(100 * time.Millisecond)
	}
}

// adopt makes a server one of the nodes.
func (c *Cluster) adopt(node int, server *Server) {
	c.Nodes[node] = server
	// Start's test of readiness writes, which a node that comes back may not.
	server.ready = func() error { return c.Admin(node).Exec() }
	c.t.Cleanup(func() {
		if c.t.Failed() {
			log := server.log()
			c.t.Logf("node %d logged:\n%s", node, log[max(len(log)-4000, 0):])
		}
		server.Close()
	})
}

// proxy starts a proxy that carries the nodes' own traffic.
func (c *Cluster) proxy(target string) *faults.Proxy {
	p, err := faults.NewProxy(target)
	require.NoError(c.t, err)
	c.t.Cleanup(p.Close)
	return p
}

// everybody is the filter that has a proxy refuse every connection.
func everybody([]byte) bool { return true }
