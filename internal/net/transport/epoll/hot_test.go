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
	"github.com/sluice/sluice/internal/testing/testenv"
)

// An end is a socket of a set, and the descriptor of its other end.
type end struct {
	*Socket
	far *os.File
}

// newHotSet returns the sockets of peers 0 and 1, of which the first is the hot socket.
func newHotSet(t *testing.T) (*Set, [2]end) {
	t.Helper()
	set, err := New(transport.NewBell())
	testenv.Check(t, err)
	t.Cleanup(set.Close)
	var ends [2]end
	for peer := range ends {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		testenv.Check(t, err)
		near, far := os.NewFile(uintptr(fds[0]), "near"), os.NewFile(uintptr(fds[1]), "far")
		conn, err := net.FileConn(near)
		testenv.Check(t, errors.Join(err, near.Close()))
		socket, err := set.Adopt(conn, peer)
		testenv.Check(t, err)
		t.Cleanup(func() { _, _ = socket.Close(), far.Close() })
		socket.AllowDirectPolling()
		ends[peer] = end{socket, far}
	}
	for range hotReads + 1 {
		ends[0].sendByte(t)
		ends[0].readByte(t)
	}
	reported(set)
	if !slices.Equal(reported(set), []int{0}) {
		t.Fatal("the only socket that was read is not the hot socket")
	}
	return set, ends
}

func (e end) sendByte(t *testing.T) {
	t.Helper()
	_, err := e.far.Write([]byte{1})
	testenv.Check(t, err)
}

func (e end) readByte(t *testing.T) {
	t.Helper()
	if n, err := e.Read(make([]byte, 8)); n != 1 || err != nil {
		t.Fatalf("Read = %d, %v", n, err)
	}
}

func reported(set *Set) (peers []int) {
	set.Poll(func(peer int) { peers = append(peers, peer) })
	return peers
}

func TestTheHotSocketWakesAnArmedSet(t *testing.T) {
	set, ends := newHotSet(t)
	ends[0].sendByte(t)
	set.Arm()
	select {
	case <-set.bell:
	case <-time.After(20 * time.Second):
		t.Fatal("the bell never rang")
	}
	if peers := reported(set); !slices.Equal(peers, []int{0}) {
		t.Errorf("Poll reported %v", peers)
	}
}

func TestTheHotSocketIsRestoredOnceAnotherHasCaughtUp(t *testing.T) {
	set, ends := newHotSet(t)
	for range 10 * maxLead {
		ends[0].sendByte(t)
		ends[0].readByte(t)
	}
	for i := range maxLead {
		ends[1].sendByte(t)
		if peers := reported(set); !slices.Equal(peers, []int{0, 1}) {
			t.Fatalf("after %d reads from the other socket, Poll reported %v", i, peers)
		}
		ends[1].readByte(t)
	}
	reported(set)
	if len(reported(set)) > 0 {
		t.Error("Poll still reports a quiet socket")
	}
	ends[0].sendByte(t)
	if peers := reported(set); !slices.Equal(peers, []int{0}) {
		t.Errorf("Poll reported %v", peers)
	}
}

func TestAFullHotSocketIsReportedOnlyWhenItHasRoom(t *testing.T) {
	set, ends := newHotSet(t)
	n, full, err := ends[0].Write([][]byte{make([]byte, 16<<20)})
	testenv.Check(t, err)
	if !full || len(reported(set)) > 0 {
		t.Fatalf("full is %t, or Poll reports a full socket", full)
	}
	_, err = io.ReadFull(ends[0].far, make([]byte, n))
	testenv.Check(t, err)
	if !slices.Equal(reported(set), []int{0}) {
		t.Error("Poll does not report a socket that has room again")
	}
}

func TestAnotherFullSocketLeavesTheHotSocketAlone(t *testing.T) {
	set, ends := newHotSet(t)
	n, full, err := ends[1].Write([][]byte{make([]byte, 16<<20)})
	testenv.Check(t, err)
	if peers := reported(set); !full || !slices.Equal(peers, []int{0}) {
		t.Fatalf("full is %t, and Poll reported %v", full, peers)
	}
	_, err = io.ReadFull(ends[1].far, make([]byte, n))
	testenv.Check(t, err)
	if peers := reported(set); !slices.Equal(peers, []int{0, 1}) {
		t.Errorf("Poll reported %v once there was room again", peers)
	}
}

func TestTheHotSocketIsNotReportedWhileAnotherThreadUsesIt(t *testing.T) {
	set, ends := newHotSet(t)
	ends[0].Unlock()
	if peers := reported(set); len(peers) > 0 {
		t.Errorf("Poll reported %v", peers)
	}
	ends[0].Relock()
	if peers := reported(set); !slices.Equal(peers, []int{0}) {
		t.Errorf("afterwards Poll reported %v", peers)
	}
}
