package pmi

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"golang.org/x/sys/unix"
)

func TestDescriptorKeepsItsFlags(t *testing.T) {
	descriptor := launcher(t, func() {}, "cmd=response_to_init", "cmd=my_kvsname kvsname=k", "cmd=finalize_ack")
	fd := uintptr(testenv.Must(strconv.Atoi(descriptor)))
	testenv.Must(unix.FcntlInt(fd, unix.F_SETFL, 0))
	c := testenv.Must(Open(t.Context(), descriptor, 0, false))
	if testenv.Must(unix.FcntlInt(fd, unix.F_GETFL, 0))&unix.O_NONBLOCK != 0 || testenv.Must(unix.FcntlInt(fd, unix.F_GETFD, 0))&unix.FD_CLOEXEC != 0 {
		t.Error("Open has made the descriptor non-blocking or close-on-exec")
	}
	if err := c.Finish(); err != nil {
		t.Error(err)
	}

	// A wait on a blocking socket still ends with its context.
	ctx, cancel := context.WithCancel(t.Context())
	descriptor = launcher(t, cancel)
	testenv.Must(unix.FcntlInt(uintptr(testenv.Must(strconv.Atoi(descriptor))), unix.F_SETFL, 0))
	if _, err := Open(ctx, descriptor, 0, false); err == nil || !strings.Contains(err.Error(), "canceled") {
		t.Errorf("Open: %v", err)
	}
}

func TestOnlyAnInheritedSocketPairIsTheLaunchers(t *testing.T) {
	const childEnv = "SLUICE_TEST_CHILD"
	if os.Getenv(childEnv) != "" {
		own := testenv.Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0))
		for _, fd := range []int{3, 4, 5, 6, own[0], 999} {
			_, err := Identify(strconv.Itoa(fd))
			fmt.Print(err == nil, " ")
		}
		return
	}
	pair := testenv.Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	files := []*os.File{os.NewFile(uintptr(pair[0]), "rank"), testenv.Must(os.Open(os.DevNull))}
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "s")} {
		listener := testenv.Must(net.Listen(network, address))
		conn := testenv.Must(net.Dial(network, listener.Addr().String()))
		files = append(files, testenv.Must(conn.(interface{ File() (*os.File, error) }).File()))
		t.Cleanup(func() { _, _ = listener.Close(), conn.Close() })
	}
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	child.Env, child.ExtraFiles = append(os.Environ(), childEnv+"=1"), files
	if got := string(testenv.Must(child.Output())); !strings.HasPrefix(got, "true false false false false false ") {
		t.Errorf("a socket pair, a file, two connections, the process's own pair and a closed descriptor gave %q", got)
	}
	for _, f := range append(files, os.NewFile(uintptr(pair[1]), "launcher")) {
		_ = f.Close()
	}
}
