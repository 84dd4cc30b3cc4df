package mem

import (
	"bytes"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/net/wire"
)

type tester interface {
	rapid.TB
	Cleanup(func())
}

// A job is two ranks. Rank 0 allocates, and rank 1 reaches it through address.
type job struct {
	t           tester
	owner, peer *Space
	address     memfd.Address
	refusals    []error
}

func newJob(t tester, limitBytes int64) *job { return newJobOn(t, limitBytes, uncapped()) }

// uncapped makes a test independent of the control group that it runs in.
func uncapped() System {
	system := Kernel()
	system.Caps = func() []cgroup.Cap { return nil }
	return system
}

func newJobOn(t tester, limitBytes int64, system System) *job {
	j := &job{t: t}
	for rank, space := range []**Space{&j.owner, &j.peer} {
		s, err := NewSpace(limitBytes, system)
		if err != nil {
			t.Fatal(err)
		}
		s.Join(rank, []uint32{10, 11},
			func(rank int) (memfd.Address, bool) { return j.address, rank == 0 },
			func(_ int, err error) { j.refusals = append(j.refusals, err) })
		*space = s
		t.Cleanup(func() {
			if s.restriction != dropped {
				s.Close()
			}
		})
	}
	j.address = j.owner.Address()
	return j
}

func (j *job) must(err *fault.Error) {
	j.t.Helper()
	if err != nil {
		j.t.Fatal(err)
	}
}

func (j *job) refused(err *fault.Error, code fault.Code, words string) {
	j.t.Helper()
	if err == nil || err.Code != code || !strings.Contains(err.Text, words) {
		j.t.Errorf("got %v, want %q with %q", err, code, words)
	}
}

func (j *job) alloc(bytes int64) region.Handle {
	j.t.Helper()
	h, err := j.owner.AllocHost(bytes)
	j.must(err)
	return h
}

func (j *job) pin(s *Space, h region.Handle) *Ref {
	j.t.Helper()
	ref := new(Ref)
	j.must(s.Pin(ref, 0, region.Host, h))
	return ref
}

func fill(memory []byte, value byte) { copy(memory, bytes.Repeat([]byte{value}, len(memory))) }

func filled(memory []byte, value byte) bool { return bytes.Count(memory, []byte{value}) == len(memory) }

// residentBytes returns what the owner's segments cost the system.
func (j *job) residentBytes() (resident int64) {
	for at := holdPageOffset(holdPages); ; {
		start, err := unix.Seek(j.address.FD, at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return resident
		}
		at, err = unix.Seek(j.address.FD, start, unix.SEEK_HOLE)
		if err != nil {
			j.t.Fatal(err)
		}
		resident += at - start
	}
}

func mappings(t *testing.T) int {
	t.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Count(maps, []byte(fileLink))
}

func TestAllocationsDoNotShareBytes(t *testing.T) {
	type allocation struct {
		handle region.Handle
		ref    *Ref
		value  byte
	}
	sizes := rapid.OneOf(rapid.Int64Range(0, 200), rapid.Int64Range(pageBytes-lineBytes, pageBytes+1), rapid.Int64Range(0, 5*pageBytes))
	rapid.Check(t, func(t *rapid.T) {
		j := newJob(t, -1)
		var live, dead []allocation
		t.Cleanup(func() {
			for _, a := range slices.Concat(live, dead) {
				a.ref.Release()
			}
		})
		t.Repeat(map[string]func(*rapid.T){
			"alloc": func(t *rapid.T) {
				size := sizes.Draw(t, "size")
				a := allocation{handle: j.alloc(size), value: byte(1 + len(live) + len(dead))}
				a.ref = j.pin(j.peer, a.handle)
				live = append(live, a)
				if a.ref.Bytes != size || int64(cap(a.ref.Host)) != size || !filled(a.ref.Host, 0) {
					t.Fatalf("got %d B, or not zeros", cap(a.ref.Host))
				}
				fill(a.ref.Host, a.value)
			},
			"free": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip()
				}
				at := rapid.IntRange(0, len(live)-1).Draw(t, "allocation")
				j.must(j.owner.Free(live[at].handle, live[at].ref.Bytes))
				j.owner.sweep()
				dead = append(dead, live[at])
				live = slices.Delete(live, at, at+1)
			},
			"write late": func(t *rapid.T) {
				if len(dead) == 0 {
					t.Skip()
				}
				a := dead[0]
				dead = dead[1:]
				fill(a.ref.Host, 0xff)
				if a.ref.Release() {
					t.Fatal("a write after Free counted")
				}
				j.refused(j.peer.Pin(a.ref, 0, region.Host, a.handle), fault.Handle, "has freed")
			},
			"": func(t *rapid.T) {
				for _, a := range live {
					ref := j.pin(j.owner, a.handle)
					if same := filled(ref.Host, a.value); !ref.Release() || !same {
						t.Fatalf("allocation %d was damaged", a.value)
					}
				}
			},
		})
	})
}

func TestBadHandles(t *testing.T) {
	j := newJob(t, -1)
	stale := j.alloc(100)
	j.refused(j.owner.Free(stale, 99), fault.Invalid, "only part")
	j.must(j.owner.Free(stale, 100))
	j.owner.sweep()
	good := j.alloc(100)
	if good.Slot != stale.Slot {
		t.Fatal("the slot was not reused, which this test is about")
	}
	for _, h := range []region.Handle{
		stale,
		{Incarnation: 10, Slot: good.Slot + tableSlots, Generation: good.Generation},
		{Incarnation: 10, Slot: good.Slot, Generation: good.Generation + 1},
		{Incarnation: 10, Slot: 0, Generation: 1},
		{Incarnation: 10, Slot: tableSlots, Generation: 1},
		{Incarnation: 10, Slot: math.MaxInt32, Generation: 1},
	} {
		j.refused(j.owner.Free(h, 100), fault.Handle, "has freed")
		j.refused(j.owner.Pin(new(Ref), 0, region.Host, h), fault.Handle, "has freed")
		j.refused(j.peer.Pin(new(Ref), 0, region.Host, h), fault.Handle, "has freed")
	}
	j.refused(j.owner.Pin(new(Ref), 0, 0, good), fault.Handle, "")
	j.refused(j.peer.Free(good, 100), fault.Handle, "another job")
	j.refused(j.owner.Check(0, region.Handle{}), fault.Handle, "zero Region")
	for _, rank := range []int{-1, 1, 2} {
		j.refused(j.owner.Check(rank, good), fault.Handle, "another job")
	}
	r := wire.NewReader(AppendHandle(nil, good))
	j.must(j.owner.Free(ReadHandle(&r), 100))
}

func TestSlotRetiresBeforeItsGenerationWraps(t *testing.T) {
	j := newJob(t, -1)
	first := j.alloc(1)
	j.must(j.owner.Free(first, 1))
	j.owner.sweep()
	j.owner.keys.spare[0] = (math.MaxUint32-1)<<32 | key(first.Slot)
	j.must(j.owner.Free(j.alloc(1), 1))
	j.owner.sweep()
	if h := j.alloc(1); h.Slot == first.Slot {
		t.Errorf("got %+v", h)
	}
}

func TestFreeRacesPin(t *testing.T) {
	j := newJob(t, -1)
	for round := range 200 {
		size := []int64{100, 3 * pageBytes, segmentBytes/4 + 1}[round%3]
		touched := min(size, 3*pageBytes)
		freed := j.alloc(size)
		var writers sync.WaitGroup
		for _, s := range []*Space{j.owner, j.peer} {
			started := make(chan struct{})
			writers.Go(func() {
				close(started)
				for i, ref := 0, new(Ref); i < 200 && s.Pin(ref, 0, region.Host, freed) == nil; i++ {
					// The two write different bytes, as the race detector wants.
					fill(ref.Host[int64(s.rank)*touched/2:][:touched/2], 0xff)
					ref.Release()
				}
			})
			<-started
		}
		j.must(j.owner.Free(freed, size))
		j.owner.sweep()
		next := j.alloc(size)
		writers.Wait()
		ref := j.pin(j.peer, next)
		if clean := filled(ref.Host[:touched], 0); !ref.Release() || !clean {
			t.Fatalf("round %d: a late write reached the next allocation", round)
		}
		j.must(j.owner.Free(next, size))
	}
}

func TestPagesGoBackToTheSystem(t *testing.T) {
	for name, sizes := range map[string][]int64{
		"small":       slices.Repeat([]int64{100}, 1000),
		"mixed":       slices.Repeat([]int64{7200, 1, 3000, 70_000}, 10),
		"own segment": {segmentBytes/4 + 1},
	} {
		j := newJob(t, -1)
		var handles []region.Handle
		for _, size := range sizes {
			handles = append(handles, j.alloc(size))
			ref := j.pin(j.peer, handles[len(handles)-1])
			fill(ref.Host, 1)
			ref.Release()
		}
		before := j.residentBytes()
		for parity := range 2 {
			for i := parity; i < len(sizes); i += 2 {
				j.must(j.owner.Free(handles[i], sizes[i]))
			}
		}
		j.owner.sweep()
		if after := j.residentBytes(); before < 100_000 || after > 0 {
			t.Errorf("%s: %d B resident before Free, %d B after", name, before, after)
		}
	}
}

func TestLateWriteGivesItsPagesBack(t *testing.T) {
	j := newJob(t, -1)
	h := j.alloc(1 << 20)
	ref := j.pin(j.peer, h)
	j.must(j.owner.Free(h, 1<<20))
	fill(ref.Host, 1)
	intact := ref.Release()
	j.owner.sweep()
	if intact || j.residentBytes() > 0 {
		t.Errorf("%d B are resident", j.residentBytes())
	}
}

func TestLimits(t *testing.T) {
	j := newJob(t, 1000)
	h := j.alloc(600)
	_, err := j.owner.AllocHost(401)
	j.refused(err, fault.Memory, "-ll:csize")
	j.alloc(400)
	j.must(j.owner.Free(h, 600))
	j.alloc(600)

	j = newJob(t, 1000)
	j.owner.keys.lastSlot = tableSlots - 2
	h = j.alloc(1)
	_, err = j.owner.AllocHost(999)
	j.refused(err, fault.Memory, "allocations at a time")
	j.must(j.owner.Free(h, 1))
	j.alloc(1000)
	j.owner.keys.lastSlot = 0 // Spares Close a walk over the whole table.

	_, err = newJob(t, -1).owner.AllocHost(math.MaxInt64)
	j.refused(err, fault.Memory, "the host has")
}

func TestWrongAddressIsRefusedOnce(t *testing.T) {
	file := func(name string, bytes int64) int {
		fd, err := memfd.Create(name, bytes)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	for name, spoil := range map[string]func(*job){
		"proof":               func(j *job) { j.address.Proof[memfd.ProofBytes-1]++ },
		"another rank's file": func(j *job) { j.address.FD = j.peer.Address().FD },
		"another kind":        func(j *job) { j.address.FD, j.address.Proof = file("other", tableBytes), [memfd.ProofBytes]byte{} },
		"a short file":        func(j *job) { j.address.FD = file(fileName, 1) },
		"no such descriptor":  func(j *job) { j.address.FD = math.MaxInt32 },
		"no such process":     func(j *job) { j.address.PID = -1 },
	} {
		j := newJob(t, -1)
		before := mappings(t)
		spoil(j)
		if first, second := j.peer.CanMap(0), j.peer.CanMap(0); first || second || len(j.refusals) != 1 || mappings(t) != before {
			t.Errorf("%s: CanMap %v, then %v; refusals %v", name, first, second, j.refusals)
		}
	}
	if j := newJob(t, -1); !j.peer.CanMap(0) || !j.owner.CanMap(0) || j.owner.CanMap(1) || len(j.refusals) > 0 {
		t.Errorf("a near rank must be mapped, and a far one left in silence: %v", j.refusals)
	}
}

func TestChurnLeavesNoMappings(t *testing.T) {
	before := mappings(t)
	j := newJob(t, -1)
	for i := range 600 {
		size := []int64{segmentBytes / 4, segmentBytes/4 + 1, 100}[i%3]
		h := j.alloc(size)
		j.pin(j.peer, h).Release()
		j.must(j.owner.Free(h, size))
	}
	j.peer.sweep()
	// Three tables, a hold page, and the spare segments of two pools twice.
	if n := mappings(t) - before; n > 8 || j.owner.keys.lastSlot > 4 {
		t.Errorf("%d mappings and %d slots", n, j.owner.keys.lastSlot)
	}
	j.alloc(segmentBytes)
	j.owner.Close()
	j.peer.Close()
	if _, err := unix.FcntlInt(uintptr(j.address.FD), unix.F_GETFD, 0); err == nil || mappings(t) != before {
		t.Errorf("Close left its file open, or %d mappings", mappings(t)-before)
	}
}

func TestOwnerClosesUnderItsPeer(t *testing.T) {
	j := newJob(t, -1)
	h := j.alloc(100)
	ref := j.pin(j.peer, h)
	j.owner.Close()
	fill(ref.Host, 1)
	if ref.Release() {
		t.Error("a write to a closed rank counted")
	}
	j.refused(j.peer.Pin(ref, 0, region.Host, h), fault.Handle, "has freed")
}
