//go:build !race

package clustertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

const (
	token = "SLUICE_TOKEN=a secret of this test"
	root  = "SLUICE_ROOT=node1:7070"
)

// A job is a set of ranks that were started separately.
type job []*process

// startJob starts a rank on each of the hosts, rank 0 last.
func startJob(hosts []*host, line string, env ...string) job {
	j := make(job, len(hosts))
	for rank := len(j) - 1; rank >= 0; rank-- {
		place := []string{fmt.Sprint("SLUICE_RANK=", rank), fmt.Sprint("SLUICE_SIZE=", len(j)), root, token}
		j[rank] = hosts[rank].start("exec "+line, append(place, env...)...)
	}
	return j
}

// exits returns the output of all ranks.
func (j job) exits(status int) string {
	var all strings.Builder
	for _, rank := range j {
		rank.t.Helper()
		all.WriteString(rank.exits(status))
	}
	return all.String()
}

func TestRanksInContainers(t *testing.T) {
	t.Parallel()
	a, b := newNetwork(t)
	hosts := []*host{a, a, b, b}
	output := startJob(hosts, sluice(t)+"demo").exits(0)
	wantDemo(t, output, 4, `\d+ mapped, \d+ tcp`)
	wantMatches(t, output, 1, `slower`)

	// Two hosts with the same name are still two hosts.
	b.run("hostname node1")
	output = startJob(hosts, program(t, "allreduce")).exits(0)
	wantMatches(t, output, 4, `^1000 all-reduces agree$`)
	wantMatches(t, output, 1, `slower`)
}

func TestIPv6WithTLS(t *testing.T) {
	t.Parallel()
	a, b := newHost(t, "node1"), newHost(t, "node2")
	connectHosts(a, b, "eth0", "fd07::1/64", "fd07::2/64")
	output := startJob([]*host{a, b}, sluice(t)+"demo -ll:tls 1", "SLUICE_ROOT=[fd07::1]:7070").exits(0)
	wantDemo(t, output, 2, `62361 tcp`)
}

func TestUnusableAddressesAreSkipped(t *testing.T) {
	t.Parallel()
	needs(t, "nft", "ss")
	a, b := newHost(t, "node1"), newHost(t, "node2")
	// Before the working address come one that both hosts have, one with no route, and one that drops every packet.
	connectHosts(a, b, "twin", "10.4.0.1/24", "10.4.0.1/24")
	connectHosts(a, b, "noroute", "10.5.1.1/24", "10.5.2.1/24")
	connectHosts(a, b, "hole", "10.6.0.1/24", "10.6.0.2/24")
	connectHosts(a, b, "eth0", "10.7.0.1/24", "10.7.0.2/24")
	connectHosts(a, b, "docker0", "172.17.0.1/16", "172.17.0.2/16")
	b.run(`nft 'table inet f { chain in { type filter hook input priority 0; iifname hole drop; }; }'`)
	for flags, want := range map[string]struct{ listens, uses string }{
		"":                                  {`10\.[4-7]\.`, `10\.7\.0\.`},
		"-ll:interfaces hole,172.17.0.0/16": {`(10\.6|172\.17)\.`, `172\.17\.0\.`},
	} {
		j := startJob([]*host{a, b}, program(t, "steady")+flags)
		j[0].await("running")
		listening, connected := a.run("ss -Htln"), a.run("ss -Htn state established not sport 7070")
		wantMatches(t, listening, strings.Count(listening, "\n"), `^LISTEN +\d+ +\d+ +`+want.listens)
		wantMatches(t, connected, max(strings.Count(connected, "\n"), 1), `^\d+ +\d+ +`+want.uses)
		testenv.Check(t, j[0].stdin.Close())
		j.exits(0)
	}
	wantMatch(t, startJob([]*host{a, b}, program(t, "steady")+"-ll:interfaces lo").exits(2), `rank 0, on node1, listens only on 127.0.0.1,::1, where rank 1 cannot`)
	wantMatch(t, startJob([]*host{a, b}, program(t, "steady")+"-ll:interfaces ib0").exits(2), `"ib0": no interface that is up matches; this host has .*eth0 10.7.0.1`)
}

func TestJobsOfOneMachineStayOnLoopback(t *testing.T) {
	t.Parallel()
	needs(t, "ss")
	a, _ := newNetwork(t)
	for line, sockets := range map[string]int{program(t, "steady"): 2, sluice(t) + "run -n 2 -- " + program(t, "steady") + "-ll:interfaces eth0": 4} {
		p := a.start(line)
		p.await("running")
		listening := a.run("ss -Htln")
		wantMatches(t, listening, sockets, `^LISTEN`)
		wantMatches(t, listening, sockets, ` 127\.0\.0\.1:`)
		testenv.Check(t, p.stdin.Close())
		p.exits(0)
	}
}

func TestKilledRankIsLostAndLeavesNoFile(t *testing.T) {
	t.Parallel()
	a, b := newNetwork(t)
	j := startJob([]*host{a, a, b, b}, program(t, "steady"))
	j[3].await("running")
	testenv.Check(t, j[3].cmd.Cancel())
	wantMatch(t, j[:3].exits(70), `^sluice watchdog: cause=peer-lost culprit=3$`)
	if left := a.run("ls -A /dev/shm") + b.run("ls -A /dev/shm"); left != "" {
		t.Errorf("/dev/shm holds %s", left)
	}
}

func TestRunningOutOfDescriptors(t *testing.T) {
	t.Parallel()
	for name, copier := range map[string]string{"accepting": "0", "dialing": "3"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := newNetwork(t)
			output := startJob([]*host{a, a, b, b}, program(t, "exhaust-descriptors")+copier).exits(70)
			wantMatch(t, output, `^sluice watchdog: cause=fd-limit culprit=3$(?s:.*)all of its 3 file descriptors in use(?s:.*)raise ulimit -n`)
		})
	}
	t.Run("starting", func(t *testing.T) {
		needs(t, "prlimit")
		wantMatch(t, newHost(t, "node1").start("prlimit --nofile=9 "+program(t, "allreduce")).exits(1), `at a limit of 9; raise it with ulimit -n`)
	})
}
