//go:build !race

package clustertest

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// If the first argument is nameServerCommand, the test binary runs a name server.
const nameServerCommand = "nameserver"

// serveNames is a DNS server on 127.0.0.1 of a test's host. It answers every IPv4 query with hosts, after a delay.
func serveNames(delay string, hosts []string) error {
	pause, err := time.ParseDuration(delay)
	if err != nil {
		return err
	}
	socket, err := net.ListenPacket("udp", "127.0.0.1:53")
	if err != nil {
		return err
	}
	fmt.Println("serving")
	for {
		query := make([]byte, 512)
		_, asker, err := socket.ReadFrom(query)
		if err != nil {
			return err
		}
		// The header has 12 bytes, and the question is a name, a type and a class.
		reply := query[:12+bytes.IndexByte(query[12:], 0)+5]
		copy(reply[2:], []byte{0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0})
		if wantsIPv4 := reply[len(reply)-3] == 1; wantsIPv4 {
			reply[7] = byte(len(hosts))
			for _, host := range hosts {
				reply = append(append(reply, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4), netip.MustParseAddr(host).AsSlice()...)
			}
		}
		time.AfterFunc(pause, func() { _, _ = socket.WriteTo(reply, asker) })
	}
}

func (h *host) serveNames(args string) *process {
	h.t.Helper()
	h.run("echo options timeout:30 >> /mnt/resolv.conf")
	p := h.start("exec " + strings.Replace(program(h.t, args), " "+rankCommand+" ", " "+nameServerCommand+" ", 1))
	p.await("serving")
	return p
}

const namedRoot = "SLUICE_ROOT=head.test.:7070"

func TestSlowLookUpAndDeadAddressesOnlyDelayStartUp(t *testing.T) {
	t.Parallel()
	needs(t, "nft")
	a, b := newNetwork(t)
	// The look-up takes longer than an attempt to connect, and the first three addresses never answer.
	b.run(`nft 'table inet f { chain out { type filter hook output priority 0; ip daddr 10.7.0.11-10.7.0.13 drop; }; }'`)
	b.serveNames("5s 10.7.0.11 10.7.0.12 10.7.0.13 10.7.0.1")
	output := startJob([]*host{a, b}, program(t, "allreduce")+"-wd:warn 1", namedRoot).exits(0)
	wantMatch(t, output, `^sluice: warning: rank 1 is still in Init after \d+s: .*resolving head\.test\.: no answer yet`)
	wantMatch(t, output, `^sluice: warning: rank 0 is still in Init after \d+s: waiting for rank 1 `)
}

func TestNameThatFirstLeadsElsewhereIsLookedUpAgain(t *testing.T) {
	t.Parallel()
	a, b := newNetwork(t)
	stale := b.serveNames("0s 10.7.0.2")
	j := startJob([]*host{a, b}, program(t, "allreduce")+"-wd:warn 1", namedRoot)
	j[1].await("connecting to 10.7.0.2:7070: connection refused")
	testenv.Check(t, stale.cmd.Cancel())
	stale.status()
	b.serveNames("0s 10.7.0.1")
	j.exits(0)
}

func TestStartUpPointsAtAPathThatDropsLargePackets(t *testing.T) {
	t.Parallel()
	needs(t, "nft")
	a, b := newNetwork(t)
	a.run(`nft 'table inet f { chain in { type filter hook input priority 0; iifname eth0 meta length > 600 drop; }; }'`)
	j := startJob([]*host{a, b}, program(t, "allreduce")+"-wd:warn 1")
	j[1].await("does not get through")
	wantMatch(t, j[1].String(), `proving the secret to 10\.7\.0\.1:7070: no answer; kernel: [1-9]\d+ B unacknowledged, [1-9]\d* retransmissions.*path MTU 1500`)
	j[0].await("a process at 10.7.0.2:")
	a.run("nft flush ruleset")
	j.exits(0)
}

func TestFewRanksWarnAboutALateRank(t *testing.T) {
	t.Parallel()
	a := newHost(t, "node1")
	// Only rank 0 reads the job's input, and it calls Init when that ends.
	p := a.start(sluice(t) + "run -n 12 -- sh -c 'cat; exec " + program(t, "bulk") + "-wd:warn 2'")
	p.await("waiting for rank 0 to join the job")
	testenv.Check(t, p.stdin.Close())
	output, warned := p.exits(0), map[string]bool{}
	for line := range strings.Lines(output) {
		if rank, _, found := strings.Cut(line, " is still in Init"); found {
			warned[rank] = true
		}
	}
	if len(warned) > 4 {
		t.Errorf("%d ranks warned:\n%s", len(warned), output)
	}
}

func TestRanksOfAnMPILauncherSayWhatTheyWaitFor(t *testing.T) {
	t.Parallel()
	for launch, want := range map[string]string{
		"mpiexec.hydra -launcher fork":                       "waiting for every rank to call Init, in a barrier of PMI-1",
		"mpirun.openmpi --allow-run-as-root --oversubscribe": "waiting for rank 0 to call Init",
	} {
		name := strings.Fields(launch)[0]
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needs(t, name)
			a, _ := newNetwork(t)
			a.run("mkfifo cue")
			p := a.start(launch + ` -n 2 sh -c '[ "$PMI_RANK$PMIX_RANK" = 1 ] || cat cue; exec ` + program(t, "bulk") + "-wd:warn 2'")
			p.await(want)
			a.run(": > cue")
			p.exits(0)
		})
	}
}
