package testdb

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type galera struct{ *Cluster }

// Galera starts a MariaDB Galera cluster, as the manual sets it up.
func Galera(t testing.TB) *Cluster {
	Slow(t)
	cluster := &Cluster{Engine: MariaDB, t: t}
	cluster.kind = galera{cluster}
	var peers [clusterSize]string
	for i := range peers {
		peers[i] = freeAddress(t)
	}
	for i, own := range peers {
		args := append(galeraArgs(t, own), "--wsrep-cluster-address=gcomm://"+strings.Join(peers[:], ","), "--wsrep-sync-wait=7")
		if i == 0 {
			args = append(args, newClusterFlag)
		}
		server, err := Start(MariaDB, "", args...)
		Skip(t, err)
		cluster.adopt(i, server)
		server.args = slices.DeleteFunc(server.args, func(arg string) bool { return arg == newClusterFlag })
	}

	cluster.AwaitMembers(clusterSize)
	cluster.createApp()
	return cluster
}

// newClusterFlag starts a new cluster, which a node that comes back must not do.
const newClusterFlag = "--wsrep-new-cluster"

// LoneGalera starts a Galera cluster of one node, with the server's default settings.
func LoneGalera(t testing.TB) Database {
	Slow(t)
	_, database := MariaDB.Private(t, append(galeraArgs(t, freeAddress(t)), "--wsrep-cluster-address=gcomm://")...)
	return database
}

// galeraArgs names each address, since by default Galera listens on every interface.
func galeraArgs(t testing.TB, own string) []string {
	MariaDB.Need(t)
	const provider = "/usr/lib/galera/libgalera_smm.so"
	if _, err := os.Stat(provider); err != nil {
		Skip(t, fmt.Errorf("%s is %w", provider, ErrNotInstalled))
	}
	_, err := Find(nil, "rsync")
	Skip(t, err)
	return []string{
		"--wsrep-on=ON", "--wsrep-provider=" + provider, "--binlog-format=ROW", "--innodb-autoinc-lock-mode=2",
		"--wsrep-node-address=" + own, "--wsrep-node-name=" + own, "--wsrep-sst-receive-address=" + freeAddress(t),
		"--wsrep-provider-options=gmcast.listen_addr=tcp://" + own + ";ist.recv_addr=" + freeAddress(t) + ";gcache.size=32M",
		"--innodb-log-file-size=16M", // a node that joins is sent a copy
	}
}

func freeAddress(t testing.TB) string {
	address, err := FreeAddress()
	require.NoError(t, err)
	return address
}

func (g galera) cutOff(node int) {
	g.exec(node, `SET GLOBAL wsrep_provider_options = 'gmcast.isolate=1'`)
}

// elect does not wait for the nodes to notice anything, just as a proxy does not.
func (galera) elect(former int) int { return others(former)[0] }

func (g galera) rejoin(node int) {
	if g.Nodes[node].Exited() {
		require.NoError(g.t, g.Nodes[node].Restart())
	} else {
		g.exec(node, `SET GLOBAL wsrep_provider_options = 'gmcast.isolate=0'`)
	}
	for i := range g.Nodes { // the donor too must have caught up
		g.await(i, galeraStatus+`'wsrep_local_state_comment'`, "Synced")
	}
}

const galeraStatus = `SELECT variable_value FROM information_schema.global_status WHERE variable_name = `

func (galera) members() string { return galeraStatus + `'wsrep_cluster_size'` }
