package mem

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/btree"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// cappedJob puts both ranks in a group that, like the kernel, counts the pages of their files.
func cappedJob(t *testing.T, limitBytes int64) (j *job, used func() int64) {
	used = func() int64 { return (j.stat(j.owner).Blocks + j.stat(j.peer).Blocks) * 512 }
	system := Kernel()
	system.Caps = func() []cgroup.Cap {
		return []cgroup.Cap{{Dir: "/job", LimitBytes: limitBytes, RoomBytes: limitBytes - used()}}
	}
	j = newJobOn(t, -1, system)
	return j, used
}

func TestRanksShareAMemoryCap(t *testing.T) {
	const limit, large = 64 << 20, 30 << 20
	j, used := cappedJob(t, limit)
	untouched := j.alloc(large)
	_, err := j.peer.AllocHost(large)
	j.refused(err, fault.Memory, "control group /job")
	_, private := j.peer.mapPrivate(large)
	if private == nil {
		t.Error("memory to be pinned went beyond the cap")
	}
	j.must(j.owner.Free(untouched, large))
	h, err := j.peer.AllocHost(large)
	j.must(err)
	j.must(j.peer.Free(h, large))

	for _, bytes := range []int64{4000, 100 << 10, 5 << 20} {
		var (
			ranks   sync.WaitGroup
			handles [2][]region.Handle
		)
		spaces := []*Space{j.owner, j.peer}
		for i, s := range spaces {
			ranks.Go(func() {
				for h, err := s.AllocHost(bytes); err == nil && len(handles[i]) <= int(limit/bytes); h, err = s.AllocHost(bytes) {
					handles[i] = append(handles[i], h)
				}
			})
		}
		ranks.Wait()
		if granted := int64(len(handles[0])+len(handles[1])) * bytes; used() > limit || granted > used() || granted < limit/2 {
			t.Errorf("regions of %d B: %d B were granted and %d B are in use", bytes, granted, used())
		}
		for i, s := range spaces {
			for _, h := range handles[i] {
				j.must(s.Free(h, bytes))
			}
			s.sweep()
		}
	}
}

func TestRoomThatVanishesFailsAnAllocationHalfway(t *testing.T) {
	system, reads := Kernel(), 0
	system.Caps = func() []cgroup.Cap {
		reads++
		return []cgroup.Cap{{LimitBytes: 1 << 30, RoomBytes: int64(max(4-reads, 0)) << 28}}
	}
	j := newJobOn(t, -1, system)
	_, err := j.owner.AllocHost(100 << 20)
	j.refused(err, fault.Memory, "control group")
	if stat := j.stat(j.owner); stat.Blocks*512 > 8*pageBytes || j.owner.hostBytes.used != 0 {
		t.Errorf("%d B are resident, and %d B are counted", stat.Blocks*512, j.owner.hostBytes.used)
	}
}

// lower sets a limit of this process until the test ends.
func lower(t *testing.T, resource int, bytes int64) {
	var old unix.Rlimit
	err := unix.Getrlimit(resource, &old)
	err = errors.Join(err, unix.Setrlimit(resource, &unix.Rlimit{Cur: uint64(bytes), Max: old.Max}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Setrlimit(resource, &old) })
}

func TestFileSizeLimit(t *testing.T) {
	j := newJob(t, -1)
	lower(t, unix.RLIMIT_FSIZE, holdPageOffset(holdPages)+100<<20)
	// Each fits only if it is merged with what came before.
	for mib := int64(20); mib <= 100; mib++ {
		j.must(j.owner.Free(j.mapped(mib<<20), mib<<20))
	}
	_, err := j.owner.AllocHost(101 << 20)
	j.refused(err, fault.Memory, "ulimit -f")
}

const gib = 1 << 30

func newLargeJob(t *testing.T) *job {
	if total, _ := hostMemoryBytes(); total < 5*gib {
		testenv.Missing(t, "this test needs a machine with 5 GiB of memory, though it touches none")
	}
	return newJob(t, -1)
}

// leaveAddresses sets ulimit -v to what the process uses and some more.
func leaveAddresses(t *testing.T, bytes int64) {
	statm, _ := os.ReadFile("/proc/self/statm")
	var pages int64
	if _, err := fmt.Sscan(string(statm), &pages); err != nil {
		t.Fatal(err)
	}
	lower(t, unix.RLIMIT_AS, pages*pageBytes+bytes)
}

func TestPeersAreUnmappedUnderAnAddressLimit(t *testing.T) {
	j := newLargeJob(t)
	small, fits, tooLarge := j.mapped(8), j.alloc(2*gib), j.alloc(gib+gib/2)
	leaveAddresses(t, 4*gib)
	j.pin(j.peer, fits).Release()
	// The kernel would allow this, but it would leave the process too little.
	j.refused(j.peer.Pin(new(Ref), 0, region.Host, tooLarge), fault.Unshared, "")
	if len(j.refusals) != 1 || !errors.Is(j.refusals[0], errAddressLimit) {
		t.Errorf("the refusals are %v", j.refusals)
	}
	_, err := j.peer.AllocHost(2*gib + gib/2)
	j.must(err)
	j.pin(j.peer, small).Release()
	_, err = j.peer.AllocHost(2 * gib)
	j.refused(err, fault.Memory, "ulimit -v")
}

// Go ends a process whose heap cannot grow.
func TestPeersAreUnmappedBeforeTheHeapRunsOutOfAddresses(t *testing.T) {
	const bytes = gib + gib*3/4
	for _, kind := range []string{"ordinary", "pinned"} {
		t.Run(kind, func(t *testing.T) {
			j := newLargeJob(t)
			far := j.alloc(2 * gib)
			leaveAddresses(t, 4*gib)
			j.pin(j.peer, far).Release()
			if kind == "ordinary" {
				_, err := j.peer.AllocHost(bytes)
				j.must(err)
			} else {
				mapping, err := j.peer.mapPrivate(bytes)
				if err != nil {
					t.Fatal(err)
				}
				defer memfd.Unmap(mapping)
			}
			heap, err := memfd.Private(gib / 2)
			if err != nil {
				t.Fatalf("a peer's mapping has left the heap no room: %v", err)
			}
			memfd.Unmap(heap)
		})
	}
}

func TestAFailedMappingIsNoWiderOrLongerThanItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var room, tries atomic.Int64
		system := uncapped()
		system.CheckAddressRoom = func(bytes int64) error {
			tries.Add(1)
			if bytes > room.Load() {
				return unix.ENOMEM
			}
			return nil
		}
		j := newJobOn(t, -1, system)
		small, large := j.alloc(8), j.alloc(segmentBytes)
		widen := func(bytes int64) {
			room.Store(bytes)
			time.Sleep(sweepInterval)
			synctest.Wait()
		}
		if j.peer.CanMap(0) {
			t.Fatal("the table was mapped without room")
		}
		widen(tableBytes)
		for range 100 {
			j.refused(j.peer.Pin(new(Ref), 0, region.Host, large), fault.Unshared, "")
			j.pin(j.peer, small).Release()
		}
		if tries.Load() != 4 {
			t.Errorf("%d mappings were tried, want the table twice and each segment once", tries.Load())
		}
		widen(segmentBytes)
		j.pin(j.peer, large).Release()
	})
}

func TestManyRegionsCostEachCallLittle(t *testing.T) {
	const regions = 50_000
	j, comparisons := newJob(t, -1), 0
	counting := func() extentSet {
		return extentSet{btree.NewG(treeDegree, func(a, b extent) bool { comparisons++; return a.at < b.at })}
	}
	j.owner.onHost.attached, j.owner.host.pools[0].free.byPlace = counting(), counting()
	memory := make([]byte, 8*regions)
	var attached, allocated [regions]region.Handle
	for i := range regions {
		var err *fault.Error
		attached[i], err = j.owner.Attach(memory[8*i:][:8])
		j.must(err)
		allocated[i] = j.alloc(8)
	}
	// Every other one goes first, which leaves the most gaps.
	for parity := range 2 {
		for i := parity; i < regions; i += 2 {
			_, err := j.owner.Attach(memory[8*i+7:][:1])
			j.refused(err, fault.Invalid, "belongs to a region already")
			_, err = j.owner.Detach(attached[i], 8)
			j.must(err)
			j.owner.FinishDetach(attached[i])
			j.must(j.owner.Free(allocated[i], 8))
		}
	}
	_, err := j.owner.Attach(memory)
	j.must(err)
	if each := comparisons / regions; each == 0 || each > 300 {
		t.Errorf("a region took %d comparisons", each)
	}
}
