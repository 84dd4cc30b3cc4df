//go:build !race

package clustertest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/doctor"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// unprivileged starts a shell command line whose program has no capabilities.
const unprivileged = "setpriv --bounding-set=-all --inh-caps=-all "

// newDoubleNetwork is like newNetwork, but also joins the hosts' eth1, on another subnet.
func newDoubleNetwork(t *testing.T) (a, b *host) {
	t.Helper()
	a, b = newNetwork(t)
	connectHosts(a, b, "eth1", "10.8.0.1/24", "10.8.0.2/24")
	return a, b
}

// number returns the output of a shell command line, which must be a number.
func (h *host) number(line string) int {
	h.t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(h.run(line)))
	testenv.Check(h.t, err)
	return n
}

// trafficBytes is more than connecting and pinging would explain.
const trafficBytes = 1 << 20

// awaitTraffic runs the job until each of some interfaces of a host has sent and received trafficBytes more.
func (j *exactJob) awaitTraffic(h *host, interfaces ...string) {
	j.t.Helper()
	before := map[string]int{}
	for _, name := range interfaces {
		for _, counter := range []string{"tx_bytes", "rx_bytes"} {
			line := fmt.Sprintf("cat /sys/class/net/%s/statistics/%s", name, counter)
			before[line] = h.number(line)
		}
	}
	for line, bytes := range before {
		j.stepUntil(line+" shows traffic", func() bool { return h.number(line) > bytes+trafficBytes })
	}
}

// cutOff returns a partition of each kind for one interface.
func cutOff(name string) map[string]partition {
	cuts := map[string]partition{}
	for kind, p := range partitions {
		cuts[kind] = partition{cut: strings.ReplaceAll(p.cut, "eth0", name), heal: strings.ReplaceAll(p.heal, "eth0", name)}
	}
	return cuts
}

func TestLosingAnInterfaceLosesNothing(t *testing.T) {
	t.Parallel()
	// The job starts through eth0.
	for _, name := range []string{"eth0", "eth1"} {
		for kind, p := range cutOff(name) {
			t.Run(name+" "+kind, func(t *testing.T) {
				t.Parallel()
				needs(t, "nft")
				a, b := newDoubleNetwork(t)
				j := startExactJob(t, []*host{a, b}, program(t, "exact"))
				j.awaitTraffic(a, "eth0", "eth1")
				b.run(p.cut)
				j.step()
				b.run(p.heal)
				j.awaitTraffic(a, "eth0", "eth1")
				// The job must also be able to end without the interface.
				b.run(p.cut)
				j.finish()
			})
		}
	}
}

// layouts are the ways in which two hosts may reach each other through both eth0 and eth1. In each, node1 and node2
// have their usual addresses on eth0.
var layouts = map[string]func(a, b, between *host){
	"two subnets with IPv6 too": func(a, b, _ *host) {
		connectHosts(a, b, "eth0", "10.7.0.1/24", "10.7.0.2/24")
		connectHosts(a, b, "eth1", "10.8.0.1/24", "10.8.0.2/24")
		for i, h := range []*host{a, b} {
			h.run(fmt.Sprintf("ip address add fd07::%d/64 dev eth0 nodad && ip address add fd08::%[1]d/64 dev eth1 nodad", i+1))
		}
	},
	"one subnet": func(a, b, between *host) {
		between.run("ip link add switch type bridge && ip link set switch up")
		for i, h := range []*host{a, b} {
			h.run("sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 net.ipv4.conf.all.rp_filter=2")
			for nic := range 2 {
				between.run("ip link set master switch dev " + plug(h, between, nic, fmt.Sprintf("10.7.0.%d/24", 10*nic+i+1)))
			}
		}
	},
	"a router, and a routing table for each interface": func(a, b, between *host) {
		between.run("sysctl net.ipv4.ip_forward=1")
		for i, h := range []*host{a, b} {
			for nic := range 2 {
				own, gateway := fmt.Sprintf("10.%d.0.%d", 7+nic, i+1), fmt.Sprintf("10.9.%d.%d", nic, i+1)
				between.run(fmt.Sprintf("ip address add %s peer %s dev %s", gateway, own, plug(h, between, nic, own+" peer "+gateway)))
				h.run(fmt.Sprintf("ip route add default via %s table %d && ip rule add from %s table %[2]d", gateway, 100+nic, own))
			}
			h.run(fmt.Sprintf("ip route add default via 10.9.0.%d", i+1))
		}
	},
	"a router, and routes with two next hops": func(a, b, between *host) {
		between.run("sysctl net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=2")
		for i, h := range []*host{a, b} {
			for nic := range 2 {
				own, gateway := fmt.Sprintf("10.%d.0.%d", 7+nic, i+1), fmt.Sprintf("10.9.%d.%d", nic, i+1)
				between.run(fmt.Sprintf("ip address add %s peer %s dev %s", gateway, own, plug(h, between, nic, own+" peer "+gateway)))
			}
			h.run(fmt.Sprintf("sysctl net.ipv4.conf.all.rp_filter=2 && ip route add 10.0.0.0/8 nexthop via 10.9.0.%d nexthop via 10.9.1.%[1]d", i+1))
		}
	},
}

// plug joins a new interface of a host to a switch or a router, and returns the name of the port there.
func plug(h, into *host, nic int, addr string) (port string) {
	h.t.Helper()
	name, port := fmt.Sprint("eth", nic), fmt.Sprintf("p%s-%d", h.namespacePID, nic)
	start(h.t, nil, "nsenter", "--target", h.namespacePID, "--net",
		"ip", "link", "add", "name", name, "type", "veth", "peer", "name", port, "netns", into.namespacePID).exits(0)
	into.run("ip link set up dev " + port)
	h.run(fmt.Sprintf("ip address add %s dev %s && ip link set up dev %[2]s", addr, name))
	return port
}

func TestLargeCopiesUseEveryInterface(t *testing.T) {
	t.Parallel()
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needs(t, "setpriv", "sysctl")
			a, b := newHost(t, "node1"), newHost(t, "node2")
			layout(a, b, newHost(t, "between"))
			j := startExactJob(t, []*host{a, b}, unprivileged+program(t, "exact")+"-ll:tls 1")
			j.awaitTraffic(a, "eth0", "eth1")
			j.awaitTraffic(b, "eth0", "eth1")
			j.finish()
		})
	}
}

func TestConnectionMovesToAnotherInterfaceForTheSameAddress(t *testing.T) {
	t.Parallel()
	needs(t, "sysctl", "nft")
	a, b, between := newHost(t, "node1"), newHost(t, "node2"), newHost(t, "between")
	layouts["one subnet"](a, b, between)
	b.run("ip link delete eth1")
	j := startExactJob(t, []*host{a, b}, program(t, "exact"))
	j.awaitTraffic(a, "eth0")
	// Only the bulk connection uses eth1, and the peer must not be the one to mend it.
	b.run(`nft 'table inet f { chain out { type filter hook output priority 0; tcp flags == syn drop; }; }'`)
	a.run("ip link set eth1 down")
	j.awaitTraffic(a, "eth0")
	a.run("ip link set eth1 up")
	sent := func() int { return a.number("cat /sys/class/net/eth1/statistics/tx_bytes") }
	before := sent()
	j.stepUntil("eth1 sends again", func() bool { return sent() > before+trafficBytes })
	j.finish()
}

func TestIdleConnectionsLeaveASilentPathWithTheBusyOne(t *testing.T) {
	t.Parallel()
	needs(t, "nft")
	a, b := newDoubleNetwork(t)
	j := startJob([]*host{a, b}, program(t, "bulk-then-steady")+"-level net=info")
	j[0].await("running")
	// Rank 0's first bulk connection shares eth0 with the main one, and has nothing more to send.
	j[0].await("connected peer=1 network=tcp lane=out1")
	b.run(partitions["dropped"].cut)
	j[0].await("connection lost peer=1 lane=out1")
	testenv.Check(t, j[0].stdin.Close())
	j.exits(0)
}

func TestDoctorShowsEachConnection(t *testing.T) {
	t.Parallel()
	needs(t, "nft")
	a, b := newDoubleNetwork(t)
	connectHosts(a, b, "hole", "10.6.0.1/24", "10.6.0.2/24")
	b.run(`nft 'table inet f { chain in { type filter hook input priority 0; iifname hole drop; }; }'`)
	j := startJob([]*host{a, b}, sluice(t)+"doctor -size 4m -time 50ms -json -ll:tcp_streams 2")
	j.exits(0)
	var report doctor.Report
	testenv.Check(t, json.Unmarshal([]byte(j[0].String()), &report))
	var got []string
	for _, c := range report.Connections {
		local, _, _ := strings.Cut(c.Local, ":")
		remote, _, _ := strings.Cut(c.Remote, ":")
		problem, _, _ := strings.Cut(c.Problem, ":")
		if c.From == 0 && c.Kind == "bulk" {
			got = append(got, strings.Join(strings.Fields(fmt.Sprintln(c.Interface, local, remote, problem)), " "))
		}
		if c.Problem != "" && !strings.Contains(c.Problem, "10.6.0.") {
			t.Errorf("the problem %q does not name the address", c.Problem)
		}
		if (c.Bytes > 0) != (c.BytesPerSecond > 0) {
			t.Errorf("the figures do not add up in %+v", c)
		}
	}
	if want := slices.Repeat([]string{"eth0 10.7.0.1 10.7.0.2", "eth1 10.8.0.1 10.8.0.2", "not connected"}, 2); !slices.Equal(got, want) {
		t.Errorf("rank 0 has the bulk connections %q, want %q", got, want)
	}
}
