package engine

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/mem"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/gpu/nvml"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// A script is a job in which no rank can map another's memory, so that every copy between ranks uses the links.
type script struct {
	*testpeer.Job
	t     *testing.T
	ranks map[int]*testRank
}

// A testRank is a real rank, with a core and an engine.
type testRank struct {
	*Engine
	t *testing.T
	// driver controls the rank's GPU, if it has one.
	driver *gputest.Control
}

// runScript calls f with a job of three ranks. With withGPU set, each real rank has a GPU of the stand-in driver.
func runScript(t *testing.T, realRanks []int, withGPU bool, f func(t *testing.T, s *script)) {
	t.Helper()
	libraries := map[int]string{}
	for _, rank := range realRanks {
		if withGPU {
			libraries[rank] = gputest.Library(t)
		}
	}
	testpeer.Run(t, testpeer.Config{Ranks: 3, Real: realRanks}, func(t *testing.T, job *testpeer.Job) {
		s := &script{Job: job, t: t, ranks: map[int]*testRank{}}
		for _, rank := range realRanks {
			s.ranks[rank] = newTestRank(t, job, rank, libraries[rank])
		}
		job.Start()
		f(t, s)
	})
}

func newTestRank(t *testing.T, job *testpeer.Job, number int, library string) *testRank {
	system := mem.Kernel()
	system.Caps = func() []cgroup.Cap { return nil }
	space, err := mem.NewSpace(-1, system)
	testenv.Check(t, err)
	space.Join(number, job.Incarnations, func(int) (memfd.Address, bool) { return memfd.Address{}, false }, nil)
	// The engine closes its pool, and package testpeer closes the one that the links use.
	pool, err := link.NewPool(1, 64<<10, true)
	testenv.Check(t, err)
	log := slog.New(slog.DiscardHandler)
	config := Config{
		Space: space, Pool: pool, DMALog: log, PlanLog: log, GPULog: log, Copiers: 1, GPULimitBytes: -1,
		MayShareMemory: func(int, int) bool { return false },
	}
	r := &testRank{t: t}
	if library != "" {
		r.driver = gputest.Attach(t, library)
		config.GPUs = []int{0}
		config.Driver, err = device.Open(library, func(string) (nvml.Sensor, error) { return nil, nil })
		testenv.Check(t, err)
	}
	rank := job.Rank(number)
	r.Engine = NewEngine(ops.NewCore(rank.Node, rank.Ledger, job.Incarnations, 4096), config)
	t.Cleanup(func() {
		r.Core.Halt()
		r.Stop()
		rank.Close()
		testenv.Check(t, r.Close(time.Hour, false))
	})
	return r
}

var byteElement = arith.Element{Bytes: 1}

// testBytes returns n bytes, none of which is zero.
func testBytes(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(i%251 + 1)
	}
	return data
}

func (r *testRank) zerosIn(place region.Place, n int) *region.Region {
	r.t.Helper()
	allocated, err := r.Alloc(place, byteElement, []int{n})
	testenv.Check(r.t, err)
	return &allocated
}

func (r *testRank) zeros(n int) *region.Region { return r.zerosIn(r.HostMemory(), n) }

// holding returns a host region with a copy of data.
func (r *testRank) holding(data []byte) *region.Region {
	allocated := r.zeros(len(data))
	copy(r.contents(allocated), data)
	return allocated
}

func (r *testRank) contents(of *region.Region) []byte {
	r.t.Helper()
	memory, err := r.Bytes(of)
	testenv.Check(r.t, err)
	return memory
}

func (r *testRank) expectContents(of *region.Region, want []byte) {
	r.t.Helper()
	if !bytes.Equal(r.contents(of), want) {
		r.t.Fatalf("%v has the wrong bytes", *of)
	}
}

// scripted returns a region that a scripted rank pretends to have.
func (s *script) scripted(rank, n int) *region.Region {
	r, _, _ := region.New(region.Place{Rank: int32(rank), GPU: region.Host}, byteElement, []int{n})
	r.Handle = region.Handle{Incarnation: s.Incarnations[rank], Slot: 1, Generation: 1}
	return &r
}

// A submitted is a copy that rank 0 has requested, and a goroutine that waits for it.
type submitted struct {
	*testpeer.Call
	t    *testing.T
	id   event.ID
	path region.Path
}

func (s *script) copy(dst, src *region.Region) *submitted {
	r, c := s.ranks[0], &submitted{t: s.t}
	c.id = r.Copy(s.t.Context(), dst, src, nil, Tag{Record: &c.path})
	c.Call = s.wait(c.id)
	return c
}

func (s *script) wait(id event.ID) *testpeer.Call {
	return s.Go(func() error { return s.ranks[0].Core.WaitFor(s.t.Context(), id) })
}

// cancel cancels a copy, and returns a call that waits until the copy's memory is safe.
func (s *script) cancel(c *submitted) *testpeer.Call {
	return s.wait(s.ranks[0].Core.Cancel([]event.ID{c.id}))
}

func (c *submitted) expectPath(want string) {
	c.t.Helper()
	testenv.Check(c.t, c.Result())
	if c.path.String() != want {
		c.t.Fatalf("the copy took the path %v, want %s", c.path, want)
	}
}

func (c *submitted) expectError(phrase string) {
	c.t.Helper()
	expectError(c.t, c.Result(), phrase)
}

func expectError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got the error %v, want one with %q", err, phrase)
	}
}

func expectAcknowledged(t *testing.T, peer *testpeer.Peer, want uint64) {
	t.Helper()
	if got := peer.CreditReturned(wire.Data); got != want {
		t.Fatalf("the rank has acknowledged %d items, want %d", got, want)
	}
}

// putHead returns the head of a Put. serial is that of a revocable request, or 0.
func putHead(dst *region.Region, serial uint64) []byte {
	var end datapath.End
	end.Fold(dst)
	if serial == 0 {
		return end.Append(nil)
	}
	return end.Append(nil).Uint8(0).Uint64(serial)
}

// requestBody returns the body of a Request that is not revocable.
func requestBody(serial uint64, dst, src *region.Region) []byte {
	var spec datapath.Spec
	spec.SetEnds(dst, src)
	b := appendSpec(wire.Body(nil).Uint64(serial).Bool(false).Bool(false), &spec)
	return ops.AppendOrigin(b.Uint64(1).Int64(1).Uint8(1).Int64(spec.Bytes), new(ledger.Info))
}

// expectSerial returns the serial number that the next frame, a Request or a StopCopy, starts with.
func expectSerial(peer *testpeer.Peer, kind wire.Kind) uint64 {
	r := wire.NewReader(peer.Expect(kind))
	return r.Uint64()
}

func doneBody(serial uint64, path region.Path, err *fault.Error) []byte {
	return wire.AppendError(wire.Body(nil).Uint64(serial).Uint8(uint8(path)), err)
}

// expectFailure returns the error in the next frame, which must be a Done or a Reject.
func expectFailure(peer *testpeer.Peer, kind wire.Kind) error {
	r := wire.NewReader(peer.Expect(kind))
	r.Uint64()
	if kind == wire.Done {
		r.Uint8()
	}
	if err := wire.ReadError(&r); err != nil {
		return err
	}
	return nil
}
