package epoll

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/net/transport"
)

// An end is a socket of a set, and the descriptor of its other end.
type end struct {
	*Socket
	far *os.File
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// conversation returns the sockets of peers 0 and 1, of which the first is the focus.
func conversation(t *testing.T) (*Set, [2]end) {
	t.Helper()
	set, err := New(transport.NewBell())
	check(t, err)
	t.Cleanup(set.Close)
	var ends [2]end
	for peer := range ends {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		check(t, err)
		near, far := os.NewFile(uintptr(fds[0]), "near"), os.NewFile(uintptr(fds[1]), "far")
		conn, err := net.FileConn(near)
		check(t, errors.Join(err, near.Close()))
		socket, err := set.Adopt(conn, peer)
		check(t, err)
		t.Cleanup(func() { _, _ = socket.Close(), far.Close() })
		socket.AllowDirectPolling()
		ends[peer] = end{socket, far}
	}
	for range hotReads + 1 {
		ends[0].knock(t)
		ends[0].take(t)
	}
	if named(set); !slices.Equal(named(set), []int{0}) {
		t.Fatal("a socket that alone has been read is not the focus")
	}
	return set, ends
}

func (e end) knock(t *testing.T) {
	t.Helper()
	_, err := e.far.Write([]byte{1})
	check(t, err)
}

func (e end) take(t *testing.T) {
	t.Helper()
	if n, err := e.Read(make([]byte, 8)); n != 1 || err != nil {
		t.Fatalf("Read = %d, %v", n, err)
	}
}

func named(set *Set) (peers []int) {
	set.Poll(func(peer int) { peers = append(peers, peer) })
	return peers
}

func TestTheFocusWakesASleeper(t *testing.T) {
	set, ends := conversation(t)
	ends[0].knock(t)
	set.Arm()
	select {
	case <-set.bell:
	case <-time.After(20 * time.Second):
		t.Fatal("the bell never rang")
	}
	if peers := named(set); !slices.Equal(peers, []int{0}) {
		t.Errorf("Poll named %v", peers)
	}
}

func TestAnotherPeerEndsTheFocus(t *testing.T) {
	set, ends := conversation(t)
	ends[1].knock(t)
	if peers := named(set); !slices.Contains(peers, 1) {
		t.Fatalf("Poll named %v", peers)
	}
	ends[1].take(t)
	if named(set); len(named(set)) > 0 {
		t.Error("Poll still names a quiet socket")
	}
	ends[0].knock(t)
	if peers := named(set); !slices.Equal(peers, []int{0}) {
		t.Errorf("Poll named %v", peers)
	}
}

func TestAFullFocusIsNamedOnlyWhenItHasRoom(t *testing.T) {
	set, ends := conversation(t)
	n, full, err := ends[0].Write([][]byte{make([]byte, 16<<20)})
	if check(t, err); !full || len(named(set)) > 0 {
		t.Fatalf("full is %t, or Poll names a full socket", full)
	}
	_, err = io.ReadFull(ends[0].far, make([]byte, n))
	if check(t, err); !slices.Equal(named(set), []int{0}) {
		t.Error("Poll does not name a socket that has room again")
	}
}
