//go:build !race

package clustertest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

func init() {
	programs["dies"], programs["forks"] = dies, forks
}

// dies kills the last rank as soon as its Init has returned.
func dies(ctx context.Context, rt *runtime.Runtime) error {
	if rt.Rank() == rt.Size()-1 {
		return syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	return rt.World().Barrier(ctx)
}

// forks kills the rank that the argument names, after that rank has forked a child that holds all its sockets.
func forks(ctx context.Context, rt *runtime.Runtime) error {
	if err := rt.World().Barrier(ctx); err != nil || fmt.Sprint(rt.Rank()) != rt.Args()[0] {
		return err
	}
	child, _, errno := syscall.RawSyscall(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0)
	if errno != 0 {
		return errno
	}
	for child == 0 {
		// The child sleeps until its host is destroyed.
		_, _, _ = syscall.RawSyscall6(syscall.SYS_PPOLL, 0, 0, 0, 0, 0, 0)
	}
	return syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

// startRunning starts the steady program, and returns once every rank is running.
func startRunning(t *testing.T, hosts []*host, flags string) job {
	t.Helper()
	j := startJob(hosts, program(t, "steady")+flags)
	for _, rank := range j {
		rank.await("running")
	}
	return j
}

// filter adds an nftables rule for the packets that arrive from the other host.
func (h *host) filter(rule string) {
	h.t.Helper()
	needs(h.t, "nft")
	h.run(`nft 'table inet f { chain in { type filter hook input priority 0; iifname eth0 ` + rule + `; }; }'`)
}

func TestFirewallIsNotMistakenForADeadRank(t *testing.T) {
	t.Parallel()
	const refused = `dial 10\.7\.0\.[12]:\d+: connection refused\), and cannot tell a dead process from a firewall$`
	t.Run("from the start", func(t *testing.T) {
		t.Parallel()
		a, b := newNetwork(t)
		for _, h := range []*host{a, b} {
			h.filter("tcp flags syn / syn,ack tcp dport != 7070 reject")
		}
		output := startJob([]*host{a, b}, program(t, "steady")).exits(70)
		wantMatch(t, output, refused)
		wantMatches(t, output, 0, `peer-lost`)
	})
	t.Run("in mid-run", func(t *testing.T) {
		t.Parallel()
		a, b := newNetwork(t)
		j := startRunning(t, []*host{a, b}, "")
		b.filter("meta l4proto tcp reject with tcp reset")
		// This makes rank 0 send a copy, which gets a reset even if the rank was only waiting.
		fmt.Fprintln(j[0].stdin)
		output := j[0].exits(70)
		wantMatch(t, output, `^sluice watchdog: cause=peer-stalled culprit=1$(?s:.*)`+refused)
		wantMatches(t, output+j[1].String(), 0, `peer-lost`)
	})
}

func TestDeathIsProvedWithoutALauncher(t *testing.T) {
	t.Parallel()
	t.Run("just after Init", func(t *testing.T) {
		t.Parallel()
		a, b := newNetwork(t)
		wantMatch(t, startJob([]*host{a, a, b}, program(t, "dies"))[:2].exits(70), `^sluice watchdog: cause=peer-lost culprit=2$`)
	})
	t.Run("behind a forked child", func(t *testing.T) {
		t.Parallel()
		a, b := newNetwork(t)
		// The rank that pings rank 1 is on the other host.
		j := startJob([]*host{a, b, b}, program(t, "forks")+"1")
		wantMatch(t, job{j[0], j[2]}.exits(70), `^sluice watchdog: cause=peer-lost culprit=1$(?s:.*)rank 2 finds rank 1 gone: they share a host`)
	})
	for name, flags := range map[string]string{"with unread pings": "", "with unread pings under TLS": " -ll:tls 1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := newNetwork(t)
			j := startRunning(t, []*host{a, b}, "-wd:warn 1"+flags)
			testenv.Check(t, syscall.Kill(-j[1].cmd.Process.Pid, syscall.SIGSTOP))
			j[0].await("sluice: warning:")
			testenv.Check(t, j[1].cmd.Cancel())
			wantMatch(t, j[0].exits(70), `^sluice watchdog: cause=peer-lost culprit=1$`)
		})
	}
}

// connections returns the host's TCP connections, each as nftables would match a packet that arrives.
func (h *host) connections() (ports []string) {
	h.t.Helper()
	for socket := range strings.Lines(h.run("ss -Htn state established")) {
		fields := strings.Fields(socket)
		_, local, _ := strings.Cut(fields[2], ":")
		_, remote, _ := strings.Cut(fields[3], ":")
		ports = append(ports, remote+" . "+local)
	}
	return ports
}

func TestIdleConnectionsAreKeptAliveAndDialedAgain(t *testing.T) {
	t.Parallel()
	needs(t, "ss")
	a, b := newNetwork(t)
	j := startJob([]*host{a, b}, program(t, "idle"))
	for _, rank := range j {
		rank.await("idle")
	}
	// A socket with data in flight shows another timer until that is acknowledged.
	b.run(`while ss -Htno state established | grep -qvE 'keepalive,[0-9.]+(ms|s|sec),'; do sleep 0.1; done`)
	old := len(b.connections())
	for _, h := range []*host{a, b} {
		h.filter("tcp sport . tcp dport { " + strings.Join(h.connections(), ", ") + " } drop")
	}
	// Each rank replaces the connection on which it pings, and both ends close the old one.
	b.run(fmt.Sprintf(`until [ $(ss -Htn state fin-wait-1 | wc -l) -ge 2 ] && [ $(ss -Htn state established | wc -l) -le %d ]; do sleep 0.1; done`, old))
	wantMatches(t, j[0].String()+j[1].String(), 0, `sluice watchdog:`)
}
