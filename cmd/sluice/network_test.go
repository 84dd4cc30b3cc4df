package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/observe/status"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// busyOnThreeHosts starts the busy scenario, in which rank 0 copies to rank 1, in a network of its own.
func (h hangs) busyOnThreeHosts(t *testing.T, args string) *job {
	t.Helper()
	return inOwnNetwork(sluice(t, "run -n 3 -nodes 3 -- unshare --uts sh -c",
		`hostname "node$SLUICE_RANK" && exec "$@"`, "sh", string(h), "busy", args)).asJob(3)
}

func (h hangs) linkFaultIsNamed(t *testing.T) {
	const connection = `tcp 127.0.0.1:\d+ on lo to 127.0.0.1:\d+: `
	for _, c := range []struct {
		cause       watchdog.Cause
		rule        string
		lost, tried string
	}{
		{watchdog.LinkStalled, "drop", "it went silent", "no answer"},
		{watchdog.LinkFailed, "reject with tcp reset", ".*connection reset", "connection refused"},
	} {
		t.Run(string(c.cause), func(t *testing.T) {
			j := h.busyOnThreeHosts(t, "-wd:timeout=3s")
			// The link cannot reconnect either. The watchdog's own connections are left alone.
			j.filterPackets(c.rule, j.senderConnection(), fmt.Sprintf("tcp dport { %d, %d } tcp flags == syn", j.dataPort(0), j.dataPort(1)))
			stderr := j.ends(70)
			checkVerdict(t, stderr, c.cause, "0,1", `is alive, but rank [01] cannot connect to it: `, `^  rank 0's end, on node0: `, `^  rank 1's end, on node1: `)
			if tried := connection + c.lost + `.*; then it tried: .*` + c.tried; !regexp.MustCompile(tried).MatchString(stderr) {
				t.Errorf("no %q in:\n%s", tried, stderr)
			}
		})
	}
}

func (h hangs) lostConnectionIsMadeAgain(t *testing.T) {
	for _, rule := range []string{"drop", "reject with tcp reset"} {
		t.Run(rule, func(t *testing.T) {
			j := h.busyOnThreeHosts(t, "-wd:timeout=1m")
			j.filterPackets(rule, j.senderConnection())
			j.awaitStderr("is back")
			job := j.awaitStatus("", func(job status.Job) bool {
				return slices.ContainsFunc(job.Ranks[0].Connections, func(c status.Connection) bool { return c.Peer == 1 && c.SentPerSecond > 0 })
			})
			find(t, job.Text(), `^ +0 +1 +main +lo +up .* 1$`)
			testenv.Check(t, j.stdin.Close())
			find(t, j.ends(0), `\Asluice: notice: rank [01] lost a connection to rank [01], and reconnects: tcp .* on lo to .*\n`+
				`sluice: notice: the connection between ranks 0 and 1 is back .*, over lo\n\z`)
		})
	}
}

// filterPackets applies an nftables rule to the packets that fit any of the matches.
func (j *job) filterPackets(rule string, matches ...string) {
	j.t.Helper()
	j.inNetwork("nft", "table inet fault {\nchain input {\ntype filter hook input priority 0\n"+strings.Join(matches, " "+rule+"\n")+" "+rule+"\n}\n}")
}

// senderConnection returns an nftables match for the connection on which rank 0 has sent most.
func (j *job) senderConnection() string {
	j.t.Helper()
	near, far := j.busiestConnection(0)
	return fmt.Sprintf("tcp sport . tcp dport { %[1]d . %[2]d, %[2]d . %[1]d } tcp flags & rst == 0", near, far)
}

// dataPort returns the port on which a rank accepts its links. Of its two listeners, it opens that one first.
func (j *job) dataPort(rank int) int {
	j.t.Helper()
	sockets := j.inNetwork("ss", "--tcp", "--numeric", "--processes", "--listening")
	rows := regexp.MustCompile(fmt.Sprintf(`127.0.0.1:(\d+) .*,pid=%d,fd=(\d+)`, j.ranks[rank])).FindAllStringSubmatch(sockets, -1)
	if len(rows) != 2 {
		j.t.Fatalf("rank %d does not have two listeners among:\n%s", rank, sockets)
	}
	return number(j.t, slices.MinFunc(rows, func(a, b []string) int { return number(j.t, a[2]) - number(j.t, b[2]) })[1])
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
