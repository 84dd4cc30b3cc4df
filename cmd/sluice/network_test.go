package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func (h hangs) linkFaultIsNamed(t *testing.T) {
	const (
		end    = `^  rank %[1]d's end, on node%[1]d: tcp 127.0.0.1:%[2]d on lo to 127.0.0.1:%[3]d`
		kernel = `; kernel: established, \d+ B unacknowledged, 0 B unread, \d+ retransmissions`
	)
	for _, c := range []struct {
		cause              watchdog.Cause
		args, rule, ending string
		evidence           string
	}{
		{watchdog.LinkStalled, "-wd:timeout=2s", "drop", kernel, `both ranks answer, but rank [01] has received \d+ of the \d+ B`},
		{watchdog.LinkFailed, "-wd:timeout=1m", "reject with tcp reset", "", `is alive, but rank [01]'s connection to it failed: `},
	} {
		t.Run(string(c.cause), func(t *testing.T) {
			j := inOwnNetwork(sluice(t, "run -n 3 -nodes 3 -- unshare --uts sh -c",
				`hostname "node$SLUICE_RANK" && exec "$@"`, "sh", string(h), "busy", c.args)).asJob(3)
			// Rank 0 copies to rank 1. The watchdog's own connections are left alone.
			near, far := j.busiestConnection(0)
			j.filterPackets(near, far, c.rule)
			checkVerdict(t, j.ends(70), c.cause, "0,1", c.evidence, fmt.Sprintf(end, 0, near, far)+c.ending, fmt.Sprintf(end, 1, far, near)+c.ending)
		})
	}
}

// filterPackets applies an nftables rule to the packets of one connection.
func (j *job) filterPackets(near, far int, rule string) {
	j.t.Helper()
	j.inNetwork("nft", fmt.Sprintf(`table inet fault {
		chain input {
			type filter hook input priority 0
			tcp sport . tcp dport { %[1]d . %[2]d, %[2]d . %[1]d } tcp flags & rst == 0 %[3]s
		}
	}`, near, far, rule))
}

// inOwnNetwork gives the command a network namespace, with nothing in it but loopback.
func inOwnNetwork(c *invocation) *invocation {
	c.t.Helper()
	for _, program := range []string{"unshare", "nsenter", "hostname", "ip", "ss", "nft"} {
		testenv.Program(c.t, program)
	}
	if output, err := exec.CommandContext(c.t.Context(), "unshare", "--map-root-user", "--net", "nft", "add table inet trial").CombinedOutput(); err != nil {
		testenv.Missing(c.t, "this test needs user and network namespaces with nftables: %v: %s", err, output)
	}
	return c.under("unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh")
}

// inNetwork runs a program in the job's namespace.
func (j *job) inNetwork(program ...string) string {
	j.t.Helper()
	target := strconv.Itoa(j.Process.Pid)
	ours, err := os.Readlink("/proc/self/ns/net")
	testenv.Check(j.t, err)
	if theirs, err := os.Readlink("/proc/" + target + "/ns/net"); err != nil || theirs == ours {
		j.t.Fatalf("the job has no network of its own: %s, %v", theirs, err)
	}
	args := append([]string{"--target", target, "--user", "--preserve-credentials", "--net"}, program...)
	output, err := exec.CommandContext(j.t.Context(), "nsenter", args...).CombinedOutput()
	if err != nil {
		j.t.Fatalf("%q: %v\n%s", program, err, output)
	}
	return string(output)
}

// busiestConnection returns the ports of the connection on which a rank has sent most.
func (j *job) busiestConnection(rank int) (near, far int) {
	j.t.Helper()
	sockets, most := j.inNetwork("ss", "--tcp", "--numeric", "--processes", "--info", "--oneline"), 0
	row := regexp.MustCompile(fmt.Sprintf(`127.0.0.1:(\d+) +127.0.0.1:(\d+) .*,pid=%d,.* bytes_acked:(\d+)`, j.ranks[rank]))
	for _, match := range row.FindAllStringSubmatch(sockets, -1) {
		if sent := number(j.t, match[3]); sent > most {
			near, far, most = number(j.t, match[1]), number(j.t, match[2]), sent
		}
	}
	if most == 0 {
		j.t.Fatalf("rank %d has no connection among:\n%s", rank, sockets)
	}
	return near, far
}
