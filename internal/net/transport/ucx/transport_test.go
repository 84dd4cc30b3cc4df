//go:build cgo

package ucx

import (
	"bytes"
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

func newNetwork(t *testing.T, automatic bool) *network {
	t.Helper()
	endpoint, err := tcp.Listen("127.0.0.1", transport.Ports{})
	testenv.Check(t, err)
	n, err := New(Config{Endpoint: endpoint, Bell: transport.NewBell(), Ranks: 2, Automatic: automatic})
	testenv.Check(t, err)
	t.Cleanup(func() { _ = n.Close() })
	return n.(*network)
}

func join(t *testing.T, a, b *network) [2]*conn {
	t.Helper()
	conns, err := pair([2]*network{a, b})
	testenv.Check(t, err)
	t.Cleanup(func() { _, _ = conns[0].Close(), conns[1].Close() })
	return conns
}

func isLoaded(t *testing.T) bool {
	maps, err := os.ReadFile("/proc/self/maps")
	testenv.Check(t, err)
	return bytes.Contains(maps, []byte("libucp"))
}

// signals returns the handlers of the signals that UCX would take, and this thread's stack for them.
func signals(t *testing.T) (state [6][4]uint64) {
	for i, signal := range []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGHUP} {
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&state[i])), 8, 0, 0); errno != 0 {
			t.Fatal(errno)
		}
		// The C library adds its return trampoline to every action that it sets. A signal that was ignored from the
		// start, as under nohup, has none before, and never uses it.
		const handler, flags, restorer, ignored, hasRestorer = 0, 1, 2, 1, 0x4000000
		if action := &state[i]; action[handler] == ignored {
			action[flags] &^= hasRestorer
			action[restorer] = 0
		}
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, 0, uintptr(unsafe.Pointer(&state[5])), 0); errno != 0 {
		t.Fatal(errno)
	}
	return state
}

// The parts share a process, and the first needs one that has not loaded UCX.
func TestTransport(t *testing.T) {
	ucxtest.Loaded(t, func(t *testing.T, install ucxtest.Install) {
		t.Run("LoadsLateAndLeavesTheProcessAlone", func(t *testing.T) { testLoading(t, install) })
		t.Run("BothEndsLearnThatThereIsNoPath", testNoPath)
		t.Run("StalledPeersKeepNothingThatOthersNeed", testStalledPeers)
		t.Run("ListensWithinItsPorts", testPorts)
		t.Run("TestWrite", testLocalWrite)
		t.Run("OpenEndsWithItsStream", testOpenEndsWithItsStream)
		t.Run("AFailedWriteCountsWhatItSent", testFailedWrite)
	})
}

// A link that reconnects must not find that its peer has read more than it has written.
func testFailedWrite(t *testing.T) {
	conns := join(t, newNetwork(t, false), newNetwork(t, false))
	conns[1].Revoke()
	testenv.Check(t, errors.Join(conns[1].Close(), conns[1].network.Close()))
	written := 0
	for failed := false; !failed; conns[0].network.Poll(func(int) {}) {
		n, _, err := conns[0].Write([][]byte{make([]byte, 1<<20)})
		written, failed = written+n, err != nil
	}
	if sent := conns[0].out.sent; uint64(written) < sent {
		t.Errorf("Write has counted %d B, but UCX was given %d", written, sent)
	}
}

func testLoading(t *testing.T, install ucxtest.Install) {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	t.Setenv("UCX_ERROR_SIGNALS", "SEGV")
	before, environ := signals(t), os.Environ()
	a, b := newNetwork(t, true), newNetwork(t, true)
	a.Poll(func(int) {})
	a.Arm()
	if isLoaded(t) {
		t.Fatal("UCX was loaded before anything needed it")
	}
	info, err := Describe()
	testenv.Check(t, err)
	conns := join(t, a, b)

	if after := signals(t); after != before {
		t.Errorf("the signal handlers were %x, and are %x", before, after)
	}
	if after := os.Environ(); !slices.Equal(after, environ) {
		t.Errorf("the environment was %q, and is %q", environ, after)
	}
	header, err := os.ReadFile(filepath.Join(install.Include(), "ucp/api/ucp_version.h"))
	testenv.Check(t, err)
	minor := regexp.MustCompile(`#define UCP_API_MINOR +(\d+)`).FindSubmatch(header)[1]
	if !strings.HasPrefix(info.Version, "1."+string(minor)+".") || !slices.Equal(info.Devices, []string{"tcp/lo"}) {
		t.Errorf("UCX 1.%s on loopback is described as %+v", minor, info)
	}
	if got, want := conns[0].Inspect(), "ucx "+info.Version+" over tcp/lo"; got != want {
		t.Errorf("the connection is described as %q, want %q", got, want)
	}
}

func testNoPath(t *testing.T) {
	good := newNetwork(t, false)
	for tls, reason := range map[string]string{"self": "cannot reach the peer", "^tcp,self,sm": "check UCX_TLS"} {
		t.Setenv("UCX_TLS", tls)
		bad := newNetwork(t, true)
		// The error is that of the first.
		for _, ends := range [][2]*network{{good, bad}, {bad, good}} {
			if _, err := pair(ends); !errors.Is(err, transport.ErrNoPath) || !strings.Contains(err.Error(), reason) {
				t.Errorf("with UCX_TLS=%s at one end, Open: %v", tls, err)
			}
		}
	}
}

func testStalledPeers(t *testing.T) {
	a, b := newNetwork(t, false), newNetwork(t, false)
	conns := join(t, a, b)
	// It takes a full socket for UCX to keep a buffer, which loopback's are too large for.
	a.pool.free = nil

	sent, got := bytes.Repeat([]byte("0123456"), 100_000), make([]byte, 700_000)
	for written, read := 0, 0; read < len(got); {
		n, _, err := conns[0].Write([][]byte{sent[written:]})
		testenv.Check(t, err)
		written += n
		a.Poll(func(int) {})
		b.Poll(func(int) {})
		n, err = conns[1].Read(got[read:])
		testenv.Check(t, err)
		read += n
	}
	if !bytes.Equal(got, sent) {
		t.Error("other bytes were read than were written")
	}
}

// firstSetupOf returns the body of a first setup message with a network's address.
func firstSetupOf(n *network) []byte {
	return append(make(wire.Body, len(token{})).Text("", 0), n.worker.address...)
}

// The peer has given its address and agreed to try, and then does nothing more.
func testOpenEndsWithItsStream(t *testing.T) {
	a, b := newNetwork(t, false), newNetwork(t, false)
	near, far := net.Pipe()
	go func() {
		_, _ = (&setupReader{stream: far}).next()
		_ = writeSetup(far, setupProceed, firstSetupOf(b))
		_, _ = (&setupReader{stream: far}).next()
		_ = writeAnswer(far, nil)
		_ = near.Close()
	}()
	if _, err := a.Open(near, 1, true); err == nil || errors.Is(err, transport.ErrNoPath) {
		t.Errorf("Open: %v", err)
	}
}

func testLocalWrite(t *testing.T) {
	n, dst, src := newNetwork(t, false), make([]byte, 1<<20), bytes.Repeat([]byte("abcd"), 1<<18)
	testenv.Check(t, n.TestWrite(transport.Memory{Host: dst}, transport.Memory{Host: src}))
	if !bytes.Equal(dst, src) {
		t.Error("the bytes did not arrive")
	}
	// UCX would end the process if it were given this.
	device := transport.Memory{Device: 4096, DeviceBytes: 1 << 20, InContext: func(func()) error { panic("the GPU was used") }}
	if _, err := n.Register(device); err == nil || n.TestWrite(device, transport.Memory{Host: src}) == nil {
		t.Error("a UCX that has only TCP took a GPU's memory")
	}
}

func TestGPUsNeedAllOfGPUDirect(t *testing.T) {
	all, nic := support{minor: 16, cuda: true, peerMemory: true}, []string{"tcp/ib0", "rc_mlx5/mlx5_0:1"}
	testenv.Check(t, all.checkGPUDirect(nic))
	for reason, err := range map[string]error{
		"no CUDA support": support{minor: 16, peerMemory: true}.checkGPUDirect(nic),
		"1.16":            support{minor: 15, cuda: true, peerMemory: true}.checkGPUDirect(nic),
		"nvidia_peermem":  support{minor: 16, cuda: true}.checkGPUDirect(nic),
		"tcp/ib0, ud":     all.checkGPUDirect([]string{"tcp/ib0", "ud_mlx5/mlx5_0:1"}),
	} {
		if err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("got %v, want a refusal that says %q", err, reason)
		}
	}
}

func testPorts(t *testing.T) {
	t.Setenv("UCX_TCP_PORT_RANGE", "0")
	// Other programs may have any port, so the range is wide, and lies below those that the kernel picks.
	ports := transport.Ports{Low: 21000, High: 21999}
	ports.Reserved = []int{ports.Low}
	start := func() (transport.Transport, error) {
		return New(Config{Endpoint: noEndpoint{}, Bell: transport.NewBell(), Ranks: 2, Ports: ports})
	}
	before := listeningPorts(t)
	var ends [2]*network
	for i := range ends {
		n, err := start()
		testenv.Check(t, err)
		t.Cleanup(func() { _ = n.Close() })
		ends[i] = n.(*network)
	}
	join(t, ends[0], ends[1])
	taken := slices.DeleteFunc(listeningPorts(t), func(port int) bool { return slices.Contains(before, port) })
	if len(taken) != 2 || slices.Min(taken) <= ports.Low || slices.Max(taken) > ports.High {
		t.Fatalf("two workers listen on %v", taken)
	}

	ports = transport.Ports{Low: taken[0], High: taken[0]}
	if _, err := start(); err == nil || !strings.Contains(err.Error(), "no port of -ll:ports") {
		t.Errorf("with a full range: %v", err)
	}
	// Another rank may take a port after we have found it free.
	v, err := load()
	testenv.Check(t, err)
	c, err := newContext(v, 2, []setting{portSetting(taken[0])})
	testenv.Check(t, err)
	if _, err := newWorker(c, ends[0].set.Descriptor(), ends[0]); !errors.Is(err, errPortTaken) {
		t.Errorf("with a port that is taken: %v", err)
	}
}

// listeningPorts returns the TCP ports on which this process listens.
func listeningPorts(t *testing.T) (ports []int) {
	entries, err := os.ReadDir("/proc/self/fd")
	testenv.Check(t, err)
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		addr, _ := unix.Getsockname(fd)
		if inet, ok := addr.(*unix.SockaddrInet4); ok && listens == 1 {
			ports = append(ports, inet.Port)
		}
	}
	return ports
}
