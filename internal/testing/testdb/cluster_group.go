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
	doors [clusterSize]*faults.Proxy
}

// groupArgs have the group talk through the servers' own ports. Its default stack would listen on every interface.
var groupArgs = []string{
	"--performance-schema=ON", "--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--report-host=127.0.0.1",
	"--plugin-load-add=group_replication.so", "--group-replication-start-on-boot=OFF", "--group-replication-communication-stack=MYSQL",
	"--group-replication-group-name=0db10c00-0000-4000-8000-000000000001",
}

// GroupReplication starts a MySQL group with one primary, as the manual sets it up.
func GroupReplication(t testing.TB) *Cluster {
	Slow(t)
	c := &Cluster{Engine: MySQL, t: t}
	g := startGroup(c, clusterSize, "--group-replication-consistency=BEFORE", "--group-replication-exit-state-action=OFFLINE_MODE",
		"--group-replication-unreachable-majority-timeout=2", "--group-replication-member-expel-timeout=0", "--group-replication-autorejoin-tries=0")
	for node := range g.Nodes {
		g.Nodes[node].args = append(g.Nodes[node].args, "--super-read-only=ON")
	}
	c.AwaitMembers(clusterSize)
	c.createApp()
	return c
}

// LoneGroupMember starts a MySQL group of one member, with the server's default settings.
func LoneGroupMember(t testing.TB) Database {
	Slow(t)
	return startGroup(&Cluster{Engine: MySQL, t: t}, 1).Admin(0)
}

func startGroup(c *Cluster, size int, args ...string) *group {
	MySQL.Need(c.t)
	program, err := findMySQL() // never the oldest, which has only the default stack
	Skip(c.t, err)
	g := &group{Cluster: c}
	c.kind = g
	servers, errs := make([]*Server, size), make([]error, size)
	var wg sync.WaitGroup
	for i := range size {
		wg.Go(func() {
			servers[i], errs[i] = Start(MySQL, program, slices.Concat(groupArgs, args, []string{fmt.Sprint("--server-id=", i+1)})...)
		})
	}
	wg.Wait()
	var seeds []string
	for i, server := range servers {
		if errs[i] == nil {
			c.adopt(i, server)
			g.doors[i] = c.proxy(server.Address)
			seeds = append(seeds, g.doors[i].Address())
		}
	}
	require.NoError(c.t, errors.Join(errs...))

	for i, server := range servers {
		for peer := range size {
			c.exec(i, `CREATE USER `+memberName(peer),
				`GRANT REPLICATION SLAVE, CONNECTION_ADMIN, GROUP_REPLICATION_STREAM ON *.* TO `+memberName(peer))
		}
		c.exec(i, `RESET BINARY LOGS AND GTIDS`, // a member with a past of its own may not join
			`CHANGE REPLICATION SOURCE TO SOURCE_USER = '`+memberName(i)+`' FOR CHANNEL 'group_replication_recovery'`)
		for name, value := range map[string]string{"local_address": seeds[i], "group_seeds": strings.Join(seeds, ",")} {
			c.exec(i, `SET GLOBAL group_replication_`+name+` = '`+value+`'`)
			server.args = append(server.args, "--group_replication_"+name+"="+value)
		}
	}
	c.exec(0, `SET GLOBAL group_replication_bootstrap_group = ON`, `START GROUP_REPLICATION`, `SET GLOBAL group_replication_bootstrap_group = OFF`)
	c.await(0, `SELECT @@super_read_only`, "0")
	for i := 1; i < size; i++ {
		g.join(i)
	}
	return g
}

func memberName(node int) string { return fmt.Sprint("member", node) }

// join tries again, since a group turns a member away while it is changing.
func (g *group) join(node int) {
	g.eventually(func() error { return g.Admin(node).Exec(`STOP GROUP_REPLICATION`, `START GROUP_REPLICATION`) })
	g.await(node, `SELECT member_state FROM performance_schema.replication_group_members WHERE member_id = @@server_uuid`, "ONLINE")
}

func (g *group) cutOff(node int) {
	g.doors[node].Refuse(everybody)
	for _, peer := range others(node) {
		g.doors[peer].Refuse(func(login []byte) bool { return bytes.Contains(login, []byte(memberName(node))) })
	}
}

// elect waits for the group's own choice, but not for that member to catch up.
func (g *group) elect(former int) (chosen int) {
	g.eventually(func() error {
		port, err := g.ask(others(former)[0], `SELECT member_port FROM performance_schema.replication_group_members WHERE member_role = 'PRIMARY'`)
		for _, chosen = range others(former) {
			if err == nil && g.Nodes[chosen].Port == port {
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
	for _, door := range g.doors {
		door.Refuse(nil)
	}
	require.NoError(g.t, g.Nodes[node].Restart())
	g.join(node)
}

func (*group) members() string {
	return `SELECT COUNT(*) FROM performance_schema.replication_group_members WHERE member_state = 'ONLINE'`
}
