package transport_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/transport/shm"
	"github.com/sluice/sluice/internal/net/transport/sim"
	"github.com/sluice/sluice/internal/net/transport/tcp"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// hangTimeout only turns a hang into a failure.
const hangTimeout = 20 * time.Second

type opener func(*sim.Network, transport.Bell) (transport.Transport, error)

var networks = map[transport.Network]opener{
	transport.TCP: func(_ *sim.Network, b transport.Bell) (transport.Transport, error) {
		return tcp.New("127.0.0.1", transport.Ports{}, b)
	},
	transport.SHM: func(_ *sim.Network, b transport.Bell) (transport.Transport, error) { return shm.New(b) },
	transport.Sim: func(n *sim.Network, b transport.Bell) (transport.Transport, error) { return n.Listen(b), nil },
}

// Each case gets two transports of its own, not yet connected.
var cases = map[string]func(t *testing.T, a, b *end){
	"OrderAndIntegrity":       testOrderAndIntegrity,
	"ManyParts":               testManyParts,
	"EmptyCalls":              testEmptyCalls,
	"BoundedBuffer":           testBoundedBuffer,
	"LastWriteFindsItFull":    testLastWriteFindsItFull,
	"PollWithoutArm":          testPollWithoutArm,
	"PeersAreDistinguished":   testPeersAreDistinguished,
	"ArmAfterData":            testArmAfterData,
	"FillWhileArmed":          testFillWhileArmed,
	"PollWhileArmed":          testPollWhileArmed,
	"SleepForEveryByte":       testSleepForEveryByte,
	"DataThenClose":           testDataThenClose,
	"CloseWakesWriter":        testCloseWakesWriter,
	"Refused":                 testRefused,
	"AcceptAfterClose":        testAcceptAfterClose,
	"CloseInterruptsStream":   testCloseInterruptsStream,
	"FailedOpenClosesStream":  testFailedOpenClosesStream,
	"Put":                     testPut,
	"PutOverClosedConnection": testPutOverClosedConnection,
	"PutAfterRevoke":          testPutAfterRevoke,
}

func TestConformance(t *testing.T) {
	for network, open := range networks {
		conform(t, network, open)
	}
}

func conform(t *testing.T, network transport.Network, open opener) {
	// The netpoller opens its descriptors on first use, and keeps them.
	warm, err := networks[transport.TCP](nil, nil)
	testenv.Check(t, err)
	testenv.Check(t, warm.Close())

	for suffix, checked := range map[string]bool{"": false, "+checked": true} {
		for name, run := range cases {
			t.Run(network.String()+suffix+"/"+name, func(t *testing.T) {
				failOnLeak(t)
				simulated := sim.NewNetwork(10_000)
				ends := [2]*end{{rank: 3}, {rank: 70_000}}
				for _, e := range ends {
					e.bell, e.checked = transport.NewBell(), checked
					e.Transport, err = open(simulated, e.bell)
					testenv.Check(t, err)
					t.Cleanup(e.shut)
					if e.Network() != network {
						t.Fatalf("Network() = %v", e.Network())
					}
				}
				// A transport that closes may wait for a peer that has not hung up.
				defer ends[0].hangUp()
				defer ends[1].hangUp()
				run(t, ends[0], ends[1])
			})
		}
	}
}

func failOnLeak(t *testing.T) {
	held := func() string {
		descriptors, err := os.ReadDir("/proc/self/fd")
		testenv.Check(t, err)
		maps, err := os.ReadFile("/proc/self/maps")
		testenv.Check(t, err)
		stacks, blocked := make([]byte, 1<<20), ""
		for stack := range strings.SplitSeq(string(stacks[:goruntime.Stack(stacks, true)]), "\n\n") {
			// One that can run is on its way out.
			if strings.Contains(stack, "sluice/internal/net/transport/") && !strings.Contains(stack, " [runn") && !strings.Contains(stack, "testing.tRunner") {
				blocked += "\n" + stack
			}
		}
		return fmt.Sprintf("%d descriptors, %d mappings and the goroutines {%s}", len(descriptors), bytes.Count(maps, []byte("memfd:")), blocked)
	}
	before := held()
	t.Cleanup(func() {
		if after := held(); after != before {
			t.Errorf("%s before the test, %s after it", before, after)
		}
	})
}

// An end is one rank, with a conn to a peer once connect has been called.
type end struct {
	transport.Transport
	bell            transport.Bell
	rank, peer      int
	conn            transport.Conn
	checked, closed bool
}

func (e *end) hangUp() {
	if e.conn != nil {
		_ = e.conn.Close()
		e.conn = nil
	}
}

func (e *end) shut() {
	e.hangUp()
	if !e.closed {
		e.closed = true
		_ = e.Close()
	}
}

func streams(t *testing.T, a, b *end) (dialed, accepted transport.Stream) {
	t.Helper()
	dialed, err := a.Dial(t.Context(), b.Addr())
	testenv.Check(t, err)
	accepted, err = b.Accept()
	testenv.Check(t, err)
	t.Cleanup(func() { _, _ = dialed.Close(), accepted.Close() })
	return dialed, accepted
}

func connect(t *testing.T, a, b *end) {
	t.Helper()
	dialed, accepted := streams(t, a, b)
	a.peer, b.peer = b.rank, a.rank
	var both errgroup.Group
	for i, s := range []transport.Stream{dialed, accepted} {
		both.Go(func() (err error) {
			e := []*end{a, b}[i]
			e.conn, err = e.Open(s, e.peer, i == 0)
			if err == nil && e.checked {
				e.conn = transport.Checked(e.conn)
			}
			// The stream is the transport's now, so this must not touch the conn.
			_ = s.Close()
			return err
		})
	}
	testenv.Check(t, both.Wait())
}

// poll reports whether Poll reports the peer.
func (e *end) poll() (reported bool) {
	e.Poll(func(peer int) { reported = reported || peer == e.peer })
	return reported
}

// spin polls, with no help from the bell, until the peer is reported.
func (e *end) spin() error {
	for deadline := time.Now().Add(hangTimeout); !e.poll(); goruntime.Gosched() {
		if time.Now().After(deadline) {
			return fmt.Errorf("rank %d: Poll never reported the peer", e.rank)
		}
	}
	return nil
}

// armWhenIdle arms with nothing to report and no old ring pending, since either would hide a lost one.
func (e *end) armWhenIdle() {
	e.Disarm()
	for range 1000 {
		e.poll()
	}
	select {
	case <-e.bell:
	default:
	}
	e.Arm()
}

// wake relies on an earlier Arm, and returns once the peer is reported.
func (e *end) wake() error {
	for deadline := time.After(hangTimeout); ; e.Arm() {
		select {
		case <-e.bell:
		case <-deadline:
			return fmt.Errorf("rank %d slept through its wake-up", e.rank)
		}
		e.Disarm()
		if e.poll() {
			return nil
		}
	}
}

func (e *end) sleep() error {
	e.Arm()
	return e.wake()
}

// send writes all of parts, and sleeps whenever the link is full.
func (e *end) send(parts ...[]byte) error {
	for {
		n, full, err := e.conn.Write(parts)
		if err != nil {
			return err
		}
		for len(parts) > 0 && n >= len(parts[0]) {
			n, parts = n-len(parts[0]), parts[1:]
		}
		if len(parts) > 0 {
			parts = append([][]byte{parts[0][n:]}, parts[1:]...)
		} else if !full {
			return nil
		}
		if full {
			if err := e.sleep(); err != nil {
				return err
			}
		}
	}
}

// expect reads want, and sleeps whenever there is nothing to read.
func (e *end) expect(want []byte) error {
	got := make([]byte, len(want))
	for rest := got; len(rest) > 0; {
		n, err := e.conn.Read(rest)
		rest = rest[n:]
		if n == 0 && err == nil {
			err = e.sleep()
		}
		if err != nil {
			return err
		}
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("rank %d read other bytes than the %d that were written", e.rank, len(want))
	}
	return nil
}

// fill writes until the link takes no more, and returns what it took.
func (e *end) fill(t *testing.T) []byte {
	t.Helper()
	var taken []byte
	for chunk := testenv.Noise(1, 100_000); len(taken) < 64<<20; {
		n, full, err := e.conn.Write([][]byte{chunk})
		testenv.Check(t, err)
		taken = append(taken, chunk[:n]...)
		if full && n == 0 {
			return taken
		}
	}
	t.Fatal("the link never filled")
	return nil
}

func testOrderAndIntegrity(t *testing.T, a, b *end) {
	connect(t, a, b)
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	data := [2][]byte{testenv.Noise(1, 1<<20), testenv.Noise(2, 1<<20)}
	var both errgroup.Group
	for i, e := range []*end{a, b} {
		both.Go(func() error { return e.exchange(rand.New(rand.NewPCG(seed, uint64(i))), data[i], data[1-i]) })
	}
	testenv.Check(t, both.Wait())
}

// exchange writes out and reads in at once. Like a link, it comes back to a direction that is stuck only once Poll has
// reported the peer.
func (e *end) exchange(random *rand.Rand, out, in []byte) (err error) {
	size := func() int { return random.IntN(1 << random.IntN(18)) }
	buffer := make([]byte, 1<<17)
	// A Write that reported full needs another, even with nothing to add.
	flushed := true
	for full, empty := false, false; len(out)+len(in) > 0 || !flushed; {
		var n int
		if !full {
			var parts [][]byte
			for rest, count := out, random.IntN(8); count > 0; count-- {
				cut := min(size(), len(rest))
				parts, rest = append(parts, rest[:cut]), rest[cut:]
			}
			n, full, err = e.conn.Write(parts)
			if err != nil {
				return err
			}
			out, flushed = out[n:], !full
		}
		if !empty {
			n, err = e.conn.Read(buffer[:1+size()])
			if err != nil {
				return err
			}
			if !bytes.HasPrefix(in, buffer[:n]) {
				return fmt.Errorf("rank %d read wrong bytes, %d before the end", e.rank, len(in))
			}
			in, empty = in[n:], n == 0
		}
		if empty && (full || len(out) == 0 && len(in) > 0) {
			if err := e.sleep(); err != nil {
				return err
			}
			full, empty = false, false
		}
	}
	return nil
}

// One system call takes no more than 1024 parts.
func testManyParts(t *testing.T, a, b *end) {
	connect(t, a, b)
	data := testenv.Noise(1, 3000)
	parts := make([][]byte, len(data))
	for i := range parts {
		parts[i] = data[i : i+1]
	}
	testenv.Check(t, a.send(parts...))
	testenv.Check(t, b.expect(data))
}

func testEmptyCalls(t *testing.T, a, b *end) {
	connect(t, a, b)
	for _, parts := range [][][]byte{nil, {nil, {}}} {
		if n, full, err := a.conn.Write(parts); n != 0 || full || err != nil {
			t.Errorf("Write(%v) = %d, %v, %v", parts, n, full, err)
		}
	}
	for _, p := range [][]byte{nil, make([]byte, 1)} {
		if n, err := b.conn.Read(p); n != 0 || err != nil {
			t.Errorf("Read of %d B from an idle link = %d, %v", len(p), n, err)
		}
	}
}

// drainAfter has b read what a wrote, while a waits for room and then flushes.
func drainAfter(t *testing.T, a, b *end, written []byte, wait func() error) {
	t.Helper()
	var reader errgroup.Group
	reader.Go(func() error { return b.expect(written) })
	err := wait()
	testenv.Check(t, errors.Join(err, a.send(), reader.Wait()))
}

func testBoundedBuffer(t *testing.T, a, b *end) {
	connect(t, a, b)
	a.poll()
	drainAfter(t, a, b, a.fill(t), a.spin)
	drainAfter(t, a, b, a.fill(t), a.sleep)
}

// A Conn that buffers may take all of a write and still report full. Only the next write, which has nothing to add,
// then sends those bytes.
func testLastWriteFindsItFull(t *testing.T, a, b *end) {
	connect(t, a, b)
	var written []byte
	for chunk, full := testenv.Noise(1, 10_000), false; !full; {
		var n int
		var err error
		n, full, err = a.conn.Write([][]byte{chunk})
		testenv.Check(t, err)
		written = append(written, chunk[:n]...)
		if len(written) > 64<<20 {
			t.Fatal("the link never filled")
		}
	}
	drainAfter(t, a, b, written, a.sleep)
}

func testFillWhileArmed(t *testing.T, a, b *end) {
	connect(t, a, b)
	a.armWhenIdle()
	drainAfter(t, a, b, a.fill(t), a.wake)
}

func testPollWithoutArm(t *testing.T, a, b *end) {
	connect(t, a, b)
	b.armWhenIdle()
	b.Disarm()
	if b.poll() {
		t.Error("Poll keeps reporting an idle peer, so its caller could never sleep")
	}
	testenv.Check(t, a.send([]byte("x")))
	testenv.Check(t, b.spin())
	testenv.Check(t, b.expect([]byte("x")))
	a.hangUp()
	testenv.Check(t, b.spin())
}

func testPeersAreDistinguished(t *testing.T, a, b *end) {
	a2, b2 := *a, *b
	a2.rank, b2.rank = 5, 6
	connect(t, a, b)
	connect(t, &a2, &b2)
	defer a2.hangUp()
	defer b2.hangUp()
	for i, pair := range [][2]*end{{a, b}, {&a2, &b2}} {
		b.armWhenIdle()
		testenv.Check(t, pair[0].send([]byte{byte(i)}))
		testenv.Check(t, pair[1].wake())
		testenv.Check(t, pair[1].expect([]byte{byte(i)}))
	}
}

func testArmAfterData(t *testing.T, a, b *end) {
	connect(t, a, b)
	b.armWhenIdle()
	b.Disarm()
	testenv.Check(t, a.send([]byte("x")))
	testenv.Check(t, b.sleep())
}

// A poll may consume the event that was to ring the bell.
func testPollWhileArmed(t *testing.T, a, b *end) {
	connect(t, a, b)
	for range 20 {
		b.armWhenIdle()
		testenv.Check(t, a.send([]byte("x")))
		testenv.Check(t, b.spin())
		testenv.Check(t, b.expect([]byte("x")))
		for range 1000 {
			b.poll()
		}
		testenv.Check(t, a.send([]byte("y")))
		testenv.Check(t, b.wake())
		testenv.Check(t, b.expect([]byte("y")))
	}
}

func testSleepForEveryByte(t *testing.T, a, b *end) {
	connect(t, a, b)
	var both errgroup.Group
	for turn, e := range []*end{a, b} {
		both.Go(func() (err error) {
			for i := 0; i < 1000 && err == nil; i++ {
				if i%2 == turn {
					err = e.send([]byte{byte(i)})
				} else {
					err = e.expect([]byte{byte(i)})
				}
			}
			return err
		})
	}
	testenv.Check(t, both.Wait())
}

// untilError repeats a call, with a sleep whenever it is stuck, until it fails.
func untilError(t *testing.T, e *end, call func() (stuck bool, err error)) {
	t.Helper()
	for range 1000 {
		if stuck, err := call(); err != nil {
			return
		} else if stuck {
			testenv.Check(t, e.sleep())
		}
	}
	t.Fatal("no error, though the peer has closed")
}

func testDataThenClose(t *testing.T, a, b *end) {
	connect(t, a, b)
	b.armWhenIdle()
	data := testenv.Noise(1, 5000)
	testenv.Check(t, a.send(data))
	a.shut()
	testenv.Check(t, b.wake())
	// The close must be known, where it can be, while the data is still unread.
	b.armWhenIdle()
	testenv.Check(t, b.expect(data))
	untilError(t, b, func() (bool, error) {
		n, err := b.conn.Read(data)
		if n > 0 {
			t.Errorf("read %d B that nobody wrote", n)
		}
		return true, err
	})
}

func testCloseWakesWriter(t *testing.T, a, b *end) {
	connect(t, a, b)
	a.armWhenIdle()
	data := a.fill(t)
	b.hangUp()
	testenv.Check(t, a.wake())
	untilError(t, a, func() (bool, error) {
		_, full, err := a.conn.Write([][]byte{data})
		return full, err
	})
}

func testRefused(t *testing.T, a, b *end) {
	// An open stream keeps the address from going to another program.
	streams(t, a, b)
	b.shut()
	if s, err := a.Dial(t.Context(), b.Addr()); s != nil || !errors.Is(err, transport.ErrRefused) {
		t.Errorf("Dial = %v, %v", s, err)
	}
}

func testAcceptAfterClose(t *testing.T, a, _ *end) {
	accept := func() error {
		_, err := a.Accept()
		return err
	}
	var waiting errgroup.Group
	waiting.Go(accept)
	goruntime.Gosched()
	a.shut()
	for _, err := range []error{waiting.Wait(), accept()} {
		if !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept: %v", err)
		}
	}
}

func testCloseInterruptsStream(t *testing.T, a, b *end) {
	dialed, accepted := streams(t, a, b)
	var readers errgroup.Group
	for _, s := range []transport.Stream{dialed, accepted} {
		readers.Go(func() error {
			if _, err := s.Read(make([]byte, 1)); err == nil {
				return errors.New("read from a closed stream")
			}
			return nil
		})
	}
	goruntime.Gosched()
	testenv.Check(t, dialed.Close())
	testenv.Check(t, readers.Wait())
}

type foreignStream struct {
	io.ReadWriter
	closed bool
}

func (s *foreignStream) Close() error {
	s.closed = true
	return nil
}

func testFailedOpenClosesStream(t *testing.T, a, _ *end) {
	s := &foreignStream{}
	if _, err := a.Open(s, 1, true); err == nil || !s.closed {
		t.Errorf("Open: %v; stream closed: %v", err, s.closed)
	}
}
