package testdb

import (
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/faults"
)

// In a quorum, each standby follows the primary through a proxy of its own.
type quorum struct {
	*Cluster
	feeds [clusterSize]*faults.Proxy
}

// PostgresQuorum starts a primary that waits for either of two standbys, as the manual sets it up.
func PostgresQuorum(t testing.TB) *Cluster {
	Slow(t)
	Postgres.Need(t)
	cluster := &Cluster{Engine: Postgres, t: t}
	kind := &quorum{Cluster: cluster}
	cluster.kind = kind
	for i := range kind.feeds {
		kind.feeds[i] = cluster.proxy("")
	}
	program, err := findPostgres() // never the oldest, which lacks wal_keep_size
	Skip(t, err)
	primary, err := Start(Postgres, program, kind.args(0)...)
	require.NoError(t, err)
	cluster.adopt(0, primary)
	for _, node := range others(0) {
		kind.rejoin(node)
	}
	cluster.AwaitMembers(clusterSize)
	return cluster
}

func (q *quorum) args(node int) []string {
	_, port, _ := net.SplitHostPort(q.feeds[node].Address())
	primary := fmt.Sprintf("host=127.0.0.1 port=%s user=postgres sslmode=disable gssencmode=disable", port)
	return []string{
		"-c", "synchronous_standby_names=ANY 1 (node0, node1, node2)",
		"-c", "wal_retrieve_retry_interval=100ms",
		"-c", fmt.Sprintf("primary_conninfo=%s application_name=node%d", primary, node),
		"-c", "wal_keep_size=1GB",
	}
}

func (q *quorum) cutOff(node int) {
	for _, standby := range others(node) {
		q.feeds[standby].Refuse(everybody)
	}
}

// elect parts both standbys from the former primary before it compares them. While either follows it, it can still commit.
func (q *quorum) elect(former int) (chosen int) {
	q.cutOff(former)
	furthest := int64(-1)
	for _, node := range others(former) {
		q.await(node, `SELECT COUNT(*) FROM pg_stat_wal_receiver WHERE status = 'streaming'`, "0")
		answer, err := q.ask(node, `SELECT greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0'`)
		require.NoError(q.t, err)
		position, err := strconv.ParseInt(answer, 10, 64)
		require.NoError(q.t, err)
		if position > furthest {
			chosen = node
			furthest = position
		}
	}

	q.exec(chosen, `SELECT pg_promote(wait => false)`)
	q.await(chosen, `SELECT pg_is_in_recovery()`, "false")
	for _, node := range others(former) {
		if node != chosen {
			q.follow(node, chosen)
		}
	}
	return chosen
}

func (q *quorum) follow(node, primary int) {
	q.feeds[node].Switch(q.Nodes[primary].Address)()
	q.feeds[node].SetLatency(0)
	q.feeds[node].Refuse(nil)
}

// rejoin makes the node anew from a copy of the primary, since its own past may have commits that nobody else saw.
func (q *quorum) rejoin(node int) {
	former := q.Nodes[node]
	if former != nil {
		former.Close()
	}
	q.follow(node, q.writer)
	standby, err := q.Nodes[q.writer].Standby(q.args(node)...)
	require.NoError(q.t, err)
	q.adopt(node, standby)
	q.await(q.writer, fmt.Sprintf(`SELECT state FROM pg_stat_replication WHERE application_name = 'node%d'`, node), "streaming")
	// The newest standby lags, so that it matters which one is promoted.
	for _, feed := range q.feeds {
		feed.SetLatency(0)
	}
	q.feeds[node].SetLatency(100 * time.Millisecond)
}

func (*quorum) members() string {
	return `SELECT 1 + COUNT(*) FROM pg_stat_replication WHERE sync_state = 'quorum' AND state = 'streaming'`
}
