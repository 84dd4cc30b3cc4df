package mem

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/base/region"
)

// placeOf returns where in its file a live allocation lies.
func placeOf(s *Space, h region.Handle) extent {
	return s.host.placeOf(s.own.table.row(keyOf(h))).inFile()
}

// reused reports whether the next allocation of a size takes a place.
func (j *job) reused(at extent) bool {
	j.owner.sweep()
	h := j.alloc(at.bytes)
	next := placeOf(j.owner, h)
	j.must(j.owner.Free(h, at.bytes))
	j.owner.sweep()
	return max(next.at, at.at) < min(next.end(), at.end())
}

// join returns a rank of a job of three, which reaches the others by tsuccessor addresses.
func join(t tester, rank int, addresses *[3]memfd.Address) *Space {
	s, err := NewSpace(-1, uncapped())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	addresses[rank] = s.Address()
	s.Join(rank, []uint32{10, 11, 12}, func(rank int) (memfd.Address, bool) { return addresses[rank], true }, func(_ int, err error) { t.Error(err) })
	return s
}

// fillLines takes every word for pins, so that the next pin is counted.
func fillLines(v *fileView) {
	for i := range lanes {
		for w := range v.holds.lines[i].pins {
			v.holds.lines[i].pins[w].Store(claimOf(0, 0, 0))
		}
	}
}

func TestAPinKeepsOnlyItsOwnPlaceFromReuse(t *testing.T) {
	for _, bytes := range []int64{lineBytes, 3 * pageBytes, segmentBytes} {
		for _, kind := range []string{"the owner's", "a peer's", "a peer's counted"} {
			j := newJob(t, -1)
			held, other := j.mapped(bytes), j.mapped(bytes)
			heldAt, otherAt, holder := placeOf(j.owner, held), placeOf(j.owner, other), j.peer
			switch kind {
			case "the owner's":
				holder = j.owner
			case "a peer's counted":
				fillLines(j.peer.view(0))
			}
			ref := j.pin(holder, held)
			j.must(j.owner.Free(held, bytes))
			j.must(j.owner.Free(other, bytes))
			if j.reused(heldAt) || !j.reused(otherAt) {
				t.Errorf("%s pin on %d B: its place was reused, or its neighbour's was not", kind, bytes)
			}
			j.peer.sweep()
			ref.Host[0] = 1 // It must still be mapped.
			if ref.Release() || !j.reused(heldAt) {
				t.Errorf("%s pin on %d B: it counted, or its place was not reused afterwards", kind, bytes)
			}
		}
	}
}

// A childJob is what TestChild must do as rank 1.
type childJob struct {
	Addresses [3]memfd.Address
	Dst, Src  region.Handle
	// SrcRank is 0 or 2, or 1 for a source of the child's own.
	SrcRank int32
	// Way is "move", "cached" or "pin".
	Way string
}

const childBytes = 256 << 10

func TestFreeKeepsAPinnedAllocationIntactUntilItsReadersAreDone(t *testing.T) {
	const bytes = 32 << 20 // Its pages are given back at once.
	j := newJob(t, -1)
	s, h := j.owner, j.alloc(bytes)
	ref := j.pin(s, h)
	defer ref.Release()
	ref.Host[0] = 7
	var freed bool
	var seen byte
	s.AwaitReaders = func() { freed, seen = !ref.Intact(), ref.Host[0] }
	if err := s.Free(h, bytes); err != nil || !freed || seen != 7 || ref.Host[0] != 0 {
		t.Errorf("Free gave %v; the readers saw freed %v and the byte %d, and afterwards it is %d", err, freed, seen, ref.Host[0])
	}
}

// TestChild writes ones for as long as it can. It is a process of its own, so that it can be stopped.
func TestChild(t *testing.T) {
	var o childJob
	if json.Unmarshal([]byte(os.Getenv("MEM_TEST_ORDER")), &o) != nil {
		return
	}
	s, j := join(t, 1, &o.Addresses), &job{t: t}
	var to, from Ref
	if o.SrcRank == 1 {
		o.Src, _ = s.AllocHost(childBytes)
	}
	j.must(s.Pin(&from, int(o.SrcRank), region.Host, o.Src))
	fill(from.Host, 1)
	from.Release()
	if o.Way == "pin" {
		fillLines(s.view(0))
	}
	j.must(s.Pin(&to, 0, region.Host, o.Dst))
	dst, src := location(0, o.Dst, 0), location(o.SrcRank, o.Src, 0)
	var cached CachedMove
	s.CacheMove(&cached, dst, src, childBytes)
	move := map[string]func() bool{
		"move": func() bool { return s.Move(dst, src, childBytes) }, "cached": cached.Move, "pin": func() bool { time.Sleep(time.Hour); return false },
	}[o.Way]
	if o.Way != "pin" {
		to.Release()
	}
	fmt.Println("ready")
	for moved := true; moved; {
		moved = move()
	}
}

func startChild(t *testing.T, o childJob) *exec.Cmd {
	order, err := json.Marshal(o)
	if err != nil {
		t.Fatal(err)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestChild$")
	child.Env = append(os.Environ(), "MEM_TEST_ORDER="+string(order))
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		t.Fatalf("the child said %q, %v", line, err)
	}
	return child
}

// stopInMove stops the child at a moment when it has a hold on the memory of each owner.
func stopInMove(t *testing.T, child *os.Process, owners ...*Space) {
	for {
		var status syscall.WaitStatus
		_ = child.Signal(syscall.SIGSTOP)
		if _, err := syscall.Wait4(child.Pid, &status, syscall.WUNTRACED, nil); err != nil || !status.Stopped() {
			t.Fatalf("the child did not stop: %v, %v", status, err)
		}
		if !slices.ContainsFunc(owners, func(s *Space) bool { return s.own.peerHolds(0).idle() }) {
			return
		}
		_ = child.Signal(syscall.SIGCONT)
		time.Sleep(time.Millisecond) // It must run to get anywhere else.
	}
}

func TestAPeerStoppedInMidCopyWritesNoOtherRegion(t *testing.T) {
	for _, way := range []string{"move", "cached"} {
		for srcRank := range int32(3) {
			o := childJob{Way: way, SrcRank: srcRank}
			j, third := &job{t: t, owner: join(t, 0, &o.Addresses)}, join(t, 2, &o.Addresses)
			o.Dst = j.alloc(childBytes)
			source := &job{t: t, owner: map[int32]*Space{0: j.owner, 2: third}[srcRank]}
			if source.owner != nil {
				o.Src = source.alloc(childBytes)
			}
			child := startChild(t, o)
			if srcRank == 2 {
				stopInMove(t, child.Process, j.owner, third)
			} else {
				stopInMove(t, child.Process, j.owner)
			}

			at := placeOf(j.owner, o.Dst)
			j.must(j.owner.Free(o.Dst, childBytes))
			if source.owner != nil {
				srcAt := placeOf(source.owner, o.Src)
				source.must(source.owner.Free(o.Src, childBytes))
				if source.reused(srcAt) {
					t.Errorf("%s from rank %d: the source was reused", way, srcRank)
				}
			}
			// The stopped peer keeps nothing else from reuse.
			size := j.stat(j.owner).Size
			for range 100 {
				j.must(j.owner.Free(j.alloc(childBytes), childBytes))
				j.owner.sweep()
			}
			if j.reused(at) || j.stat(j.owner).Size != size {
				t.Errorf("%s from rank %d: the destination was reused, or the file grew", way, srcRank)
			}
			successor := j.pin(j.owner, j.alloc(childBytes))
			_ = child.Process.Signal(syscall.SIGCONT)
			if err := child.Wait(); err != nil || !filled(successor.Host, 0) || !j.reused(at) {
				t.Errorf("%s from rank %d: the child wrote the next region, kept its own, or failed with %v", way, srcRank, err)
			}
			successor.Release()
		}
	}
}

func TestAMoveHoldsTheMoversOwnEnd(t *testing.T) {
	var addresses [3]memfd.Address
	j, other := &job{t: t, owner: join(t, 0, &addresses)}, join(t, 1, &addresses)
	far, err := other.AllocHost(lineBytes)
	j.must(err)
	for _, toOwn := range []bool{false, true} {
		own := j.alloc(lineBytes)
		to, from, dst, src := j.owner.view(1), j.owner.own, keyOf(far), keyOf(own)
		if toOwn {
			to, from, dst, src = from, to, src, dst
		}
		v, claim, _ := j.owner.claimFor(to, from, dst, src)
		lane, at := v.takeLane(0, claim, movesEnded), placeOf(j.owner, own)
		j.must(j.owner.Free(own, lineBytes))
		during := j.reused(at)
		v.releaseWord(lane)
		if during || !j.reused(at) {
			t.Errorf("to its own memory %v: reused during the move, or not after it", toOwn)
		}
	}
}

func TestADeadPeerHoldsNothing(t *testing.T) {
	for _, way := range []string{"move", "pin"} {
		o := childJob{Way: way, SrcRank: 1}
		j := &job{t: t, owner: join(t, 0, &o.Addresses)}
		o.Dst = j.alloc(childBytes)
		child, at := startChild(t, o), placeOf(j.owner, o.Dst)
		stopInMove(t, child.Process, j.owner)
		j.must(j.owner.Free(o.Dst, childBytes))
		whileAlive := j.reused(at)
		_ = child.Process.Kill()
		_ = child.Wait() // It was killed.
		if whileAlive || !j.reused(at) {
			t.Errorf("%s: reused while the peer lived, or not after its death", way)
		}
	}
}

func TestIdleRanksGiveBackWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob(t, -1)
		j.mapped(1)
		before, h := mappings(t), j.alloc(segmentBytes)
		ref := j.pin(j.peer, h)
		j.must(j.owner.Free(h, segmentBytes))
		synctest.Wait()
		fill(ref.Host[:1<<20], 1)
		ref.Release()
		// The owner must notice that the hold has gone, and then the peer that the segment has.
		time.Sleep(2 * sweepInterval)
		synctest.Wait()
		if n := mappings(t) - before; n != 0 || j.residentBytes() > pageBytes {
			t.Errorf("%d more mappings, and %d B resident", n, j.residentBytes())
		}
	})
}

func TestADroppedPeerIsUnmappedOnceItsCopiesEnd(t *testing.T) {
	j := newJob(t, -1)
	a, b := j.alloc(100), j.alloc(100)
	before := mappings(t)
	ref := j.pin(j.peer, a)
	var cached CachedMove
	if !j.peer.CacheMove(&cached, location(0, a, 0), location(0, b, 0), 8) || !cached.Move() {
		t.Fatal("no cached move")
	}
	fd := j.peer.view(0).fd
	j.peer.Drop(0)
	j.peer.sweep()
	fill(ref.Host, 1) // It must still be mapped.
	ref.Release()
	j.peer.sweep()
	if name, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); mappings(t) != before || name == fileLink+" (deleted)" {
		t.Errorf("%d mappings are left, and the descriptor is %q", mappings(t)-before, name)
	}
	j.refused(j.peer.Pin(ref, 0, region.Host, a), fault.Unshared, "")
	if within, _ := j.peer.Moves(); j.peer.CanMap(0) || cached.Move() || within != 1 {
		t.Errorf("the memory can still be reached, or the count of moves went from 1 to %d", within)
	}
}

// The test runs every step of a copy from inside each slow call of Free. A step that needed a lock which Free holds
// would never return.
func TestCopiesGoOnDuringFree(t *testing.T) {
	var during atomic.Pointer[func()]
	system, calls := uncapped(), 0
	discard, unmap := system.Discard, system.Unmap
	inside := func() {
		if f := during.Swap(nil); f != nil {
			calls++
			(*f)()
			during.Store(f)
		}
	}
	system.Discard = func(fd int, offset, bytes int64) error { inside(); return discard(fd, offset, bytes) }
	system.Unmap = func(memory []byte) { inside(); unmap(memory) }
	j := newJobOn(t, -1, system)
	s, a, b, big := j.owner, j.alloc(8), j.alloc(8), j.alloc(segmentBytes)
	attached, err := s.Attach(make([]byte, 8))
	j.must(err)
	during.Store(new(func() {
		for name, mu := range map[string]*sync.Mutex{"Space": &s.mu, "host": &s.host.mu, "view": &s.own.mu, "keys": &s.keys.mu} {
			if !mu.TryLock() {
				t.Errorf("the mutex of the %s is held", name)
				return
			}
			mu.Unlock()
		}
		if !j.pin(s, attached).Release() || !j.pin(s, a).Release() || !s.Move(location(0, a, 0), location(0, b, 0), 8) {
			t.Error("a copy failed")
		}
	}))
	j.must(s.Free(big, segmentBytes))
	during.Store(nil)
	if calls != 2 {
		t.Errorf("Free made %d slow calls, want one to discard and one to unmap", calls)
	}
}

// Copies pin and release under the rank's lock.
func TestCopiesLeaveSlowCallsToTheSweeper(t *testing.T) {
	var copyGoroutine atomic.Uint64
	system := uncapped()
	discard, unmap := system.Discard, system.Unmap
	inside := func() {
		if copyGoroutine.Load() == proc.Goroutine() {
			t.Error("a copy discarded or unmapped memory")
		}
	}
	system.Discard = func(fd int, offset, bytes int64) error { inside(); return discard(fd, offset, bytes) }
	system.Unmap = func(memory []byte) { inside(); unmap(memory) }
	synctest.Test(t, func(t *testing.T) {
		j := newJobOn(t, -1, system)
		for _, s := range []*Space{j.owner, j.peer, j.peer} {
			h := j.alloc(segmentBytes)
			copyGoroutine.Store(proc.Goroutine())
			ref := j.pin(s, h)
			copyGoroutine.Store(0)
			j.must(j.owner.Free(h, segmentBytes))
			synctest.Wait()
			copyGoroutine.Store(proc.Goroutine())
			ref.Host[0] = 1
			ref.Release()
			time.Sleep(sweepInterval)
			synctest.Wait()
			copyGoroutine.Store(0)
			if j.residentBytes() > 0 {
				t.Errorf("%d B are resident", j.residentBytes())
			}
		}
	})
}
