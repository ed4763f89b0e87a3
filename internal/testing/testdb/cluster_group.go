package testdb

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/dblock/dblock/internal/testing/faults"
)

// In a group, each member is reached by its peers through a proxy, and logs in to theirs under a name of its own.
type group struct {
	*Cluster
	proxies [clusterSize]*faults.Proxy
}

// groupArgs have the group talk through the servers' own ports. Its default stack would listen on every interface.
var groupArgs = []string{
	"--performance-schema=ON",
	"--gtid-mode=ON",
	"--enforce-gtid-consistency=ON",
	"--report-host=127.0.0.1",
	"--plugin-load-add=group_replication.so",
	"--group-replication-start-on-boot=OFF",
	"--group-replication-communication-stack=MYSQL",
	"--group-replication-group-name=0db10c00-0000-4000-8000-000000000001",
}

// GroupReplication starts a MySQL group with one primary, as the manual sets it up.
func GroupReplication(t testing.TB) *Cluster {
	Slow(t)
	cluster := &Cluster{Engine: MySQL, t: t}
	members := startGroup(cluster, clusterSize, "--group-replication-consistency=BEFORE", "--group-replication-exit-state-action=OFFLINE_MODE",
		"--group-replication-unreachable-majority-timeout=2", "--group-replication-member-expel-timeout=0",
		"--group-replication-autorejoin-tries=0")
	for node := range members.Nodes {
		members.Nodes[node].args = append(members.Nodes[node].args, "--super-read-only=ON")
	}
	cluster.AwaitMembers(clusterSize)
	cluster.createApp()
	return cluster
}

// LoneGroupMember starts a MySQL group of one member, with the server's default settings.
func LoneGroupMember(t testing.TB) Database {
	Slow(t)
	return startGroup(&Cluster{Engine: MySQL, t: t}, 1).Admin(0)
}

// startGroup starts the members side by side, and has the first found the group.
func startGroup(cluster *Cluster, size int, args ...string) *group {
	MySQL.Need(cluster.t)
	program, err := findMySQL() // never the oldest, which has only the default stack
	Skip(cluster.t, err)
	members := &group{Cluster: cluster}
	cluster.kind = members
	servers := make([]*Server, size)
	errs := make([]error, size)
	var wg sync.WaitGroup
	for i := range size {
		wg.Go(func() {
			servers[i], errs[i] = Start(MySQL, program,
				slices.Concat(groupArgs, args, []string{fmt.Sprint("--server-id=", i+1)})...)
		})
	}

	wg.Wait()
	var seeds []string
	for i, server := range servers {
		if errs[i] == nil {
			cluster.adopt(i, server)
			members.proxies[i] = cluster.proxy(server.Address)
			seeds = append(seeds, members.proxies[i].Address())
		}
	}
	require.NoError(cluster.t, errors.Join(errs...))

	for i := range servers {
		members.configure(i, seeds)
	}
	cluster.exec(0, `SET GLOBAL group_replication_bootstrap_group = ON`, `START GROUP_REPLICATION`,
		`SET GLOBAL group_replication_bootstrap_group = OFF`)
	cluster.await(0, `SELECT @@super_read_only`, "0")
	for i := 1; i < size; i++ {
		members.join(i)
	}
	return members
}

// configure gives a member its peers' logins and the group's addresses. seeds has the address of each member's proxy.
func (g *group) configure(node int, seeds []string) {
	for peer := range seeds {
		g.exec(node, `CREATE USER `+memberName(peer),
			`GRANT REPLICATION SLAVE, CONNECTION_ADMIN, GROUP_REPLICATION_STREAM ON *.* TO `+memberName(peer))
	}
	g.exec(node, `RESET BINARY LOGS AND GTIDS`, // a member with a past of its own may not join
		`CHANGE REPLICATION SOURCE TO SOURCE_USER = '`+memberName(node)+`' FOR CHANNEL 'group_replication_recovery'`)

	server := g.Nodes[node]
	for name, value := range map[string]string{"local_address": seeds[node], "group_seeds": strings.Join(seeds, ",")} {
		g.exec(node, `SET GLOBAL group_replication_`+name+` = '`+value+`'`)
		server.args = append(server.args, "--group_replication_"+name+"="+value) // for a restart
	}
}

func memberName(node int) string { return fmt.Sprint("member", node) }

// join tries again, since a group turns a member away while it is changing.
func (g *group) join(node int) {
	g.eventually(func() error { return g.Admin(node).Exec(`STOP GROUP_REPLICATION`, `START GROUP_REPLICATION`) })
	g.await(node, `SELECT member_state FROM performance_schema.replication_group_members WHERE member_id = @@server_uuid`, "ONLINE")
}

func (g *group) cutOff(node int) {
	g.proxies[node].Refuse(everybody)
	for _, peer := range others(node) {
		g.proxies[peer].Refuse(func(login []byte) bool { return bytes.Contains(login, []byte(memberName(node))) })
	}
}

// elect waits for the group's own choice, but not for that member to catch up.
func (g *group) elect(former int) (chosen int) {
	g.eventually(func() error {
		port, err := g.ask(others(former)[0],
			`SELECT member_port FROM performance_schema.replication_group_members WHERE member_role = 'PRIMARY'`)
		for _, node := range others(former) {
			if err == nil && g.Nodes[node].Port == port {
				chosen = node
				return nil
			}
		}
		return errors.Join(errors.New("the group has no new primary"), err)
	})
	return chosen
}

func (g *group) rejoin(node int) {
	if !g.Nodes[node].Exited() {
		g.await(node, `SELECT @@offline_mode`, "1") // it has given up on the others
		g.Nodes[node].Kill()                        // it would take half a minute to leave them politely
	}
	for _, proxy := range g.proxies {
		proxy.Refuse(nil)
	}
	require.NoError(g.t, g.Nodes[node].Restart())
	g.join(node)
}

func (*group) members() string {
	return `SELECT COUNT(*) FROM performance_schema.replication_group_members WHERE member_state = 'ONLINE'`
}
