//go:build !race

package clustertest

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// A host has its own network, mount, IPC, PID and UTS namespaces. Everything that runs in it ends with its test.
type host struct {
	t *testing.T
	// namespacePID is the process that created the namespaces.
	namespacePID string
}

// hostSetUp gives a host a small /dev/shm, as in a container, and a name server address at which nothing listens.
const hostSetUp = `set -e
hostname $0
ip link set lo up
mount -t sysfs sysfs /sys
mount -t tmpfs -o size=64m tmpfs /dev/shm
mount -t tmpfs tmpfs /mnt
printf '127.0.0.1 localhost\n127.0.1.1 %s\n10.7.0.1 node1\n10.7.0.2 node2\n' $0.local > /mnt/hosts
echo nameserver 127.0.0.1 > /mnt/resolv.conf
mount --bind /mnt/hosts /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind /mnt/resolv.conf /etc/resolv.conf
echo ready
cat
exit`

func newHost(t *testing.T, name string) *host {
	t.Helper()
	needs(t, "unshare", "nsenter", "hostname", "ip", "mount")
	if output, err := exec.Command("unshare", "--net", "--mount", "true").CombinedOutput(); err != nil {
		testenv.Missing(t, "this test needs root, to make namespaces: %v: %s", err, output)
	}
	p := start(t, nil, "unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child", "sh", "-c", hostSetUp, name)
	p.await("ready")
	return &host{t: t, namespacePID: strconv.Itoa(p.cmd.Process.Pid)}
}

func needs(t *testing.T, programs ...string) {
	t.Helper()
	for _, name := range programs {
		testenv.Program(t, name)
	}
}

// newNetwork returns the hosts node1 and node2, whose eth0 are the ends of one veth pair.
func newNetwork(t *testing.T) (a, b *host) {
	t.Helper()
	a, b = newHost(t, "node1"), newHost(t, "node2")
	connectHosts(a, b, "eth0", "10.7.0.1/24", "10.7.0.2/24")
	return a, b
}

func connectHosts(a, b *host, name, addrA, addrB string) {
	a.t.Helper()
	// The other host's PID is valid only outside the hosts' PID namespaces.
	start(a.t, nil, "nsenter", "--target", a.namespacePID, "--net",
		"ip", "link", "add", "name", name, "type", "veth", "peer", "name", name, "netns", b.namespacePID).exits(0)
	for h, addr := range map[*host]string{a: addrA, b: addrB} {
		if strings.Contains(addr, ":") {
			addr += " nodad"
		}
		h.run(fmt.Sprintf("ip address add %s dev %s && ip link set dev %[2]s up", addr, name))
	}
}

// start runs a shell command line in a folder that disappears with the host.
func (h *host) start(line string, env ...string) *process {
	h.t.Helper()
	return start(h.t, env, "nsenter", "--target", h.namespacePID, "--net", "--uts", "--ipc", "--mount",
		"--pid=/proc/"+h.namespacePID+"/ns/pid_for_children", "sh", "-c", "cd /mnt; "+line)
}

func (h *host) run(line string) string {
	h.t.Helper()
	return h.start(line).exits(0)
}
