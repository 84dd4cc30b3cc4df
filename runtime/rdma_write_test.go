package runtime

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

const writeBytes = 5<<20 + 3

// checkWrites makes each kind of copy from rank 0 to rank 1 that should use RDMA writes, and one that should not.
func checkWrites(j *job) {
	for requester := range 3 {
		// The destination crosses a boundary between two units of registration.
		const at = 15 << 20
		whole := j.zeros(1, at+writeBytes+1)
		j.copyBy("ucx-put", requester, span(whole, at, at+writeBytes), j.filled(0, 1, writeBytes))
		j.want(span(whole, at-1, at+writeBytes+1), slices.Concat([]byte{0}, testenv.Noise(1, writeBytes), []byte{0}))
		check(j.t, j.ranks[1].Free(whole))
	}
	const rows, run, pitch = 5, 70_000, 100_000
	memory := make([]byte, rows*pitch)
	grid, dense := must(Attach(j.ranks[1], memory, rows, pitch)), must(Alloc[byte](j.ranks[0], j.ranks[0].HostMemory(), rows, run))
	j.copyBy("ucx-put", 0, must(grid.Sub([]int{0, 1}, []int{rows, 1 + run})), j.store(dense, testenv.Noise(2, rows*run)))
	want := make([]byte, len(memory))
	for row, data := range slices.Collect(slices.Chunk(testenv.Noise(2, rows*run), run)) {
		copy(want[row*pitch+1:], data)
	}
	j.want(grid, want)
	check(j.t, j.ranks[1].Detach(bg, grid))
	j.copyBy("ucx", 0, j.zeros(1, 100_000), j.zeros(0, 100_000))
}

func TestLongRunsUseRDMAWrites(t *testing.T) {
	simulateRDMA(t, "-gex:obcount 1", nil, func(_ *testing.T, j *job, _ *fakeRDMA) { checkWrites(j) })
	simulateRDMA(t, "-gex:cksum 1", nil, func(_ *testing.T, j *job, _ *fakeRDMA) {
		j.copyBy("ucx", 0, j.zeros(1, writeBytes), j.zeros(0, writeBytes))
	})
}

func TestRegistrationsAreKeptAndBounded(t *testing.T) {
	simulateRDMA(t, "", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		const size = 256 << 10
		dst, src := j.zeros(1, 4*size), j.filled(0, 1, size)
		for i := range 4 {
			j.copyBy("ucx-put", 0, span(dst, i*size, (i+1)*size), src)
		}
		check(t, j.ranks[1].Free(dst))
		if f.registrations != 2 || !slices.Equal(f.ranksWithMemory(), []int{0}) {
			t.Errorf("there were %d registrations, and after Free ranks %v have one", f.registrations, f.ranksWithMemory())
		}
		wantError(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, span(dst, 0, size), src)), ErrHandle, "destination")
		for range 70 {
			j.copyBy("ucx-put", 0, j.zeros(1, size), src)
		}
		synctest.Wait()
		if len(f.ranksWithMemory()) != 1+64 {
			t.Errorf("%d registrations are kept", len(f.ranksWithMemory()))
		}
	})
}

func TestTheFetchedCopyOfAnIndexDoesNotStayRegistered(t *testing.T) {
	simulateRDMA(t, "", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		const rows = 1 << 16
		rt, index := j.ranks[1], must(Alloc[int32](j.ranks[0], j.ranks[0].HostMemory(), rows))
		check(t, rt.Wait(bg, rt.Gather(bg, j.zeros(1, rows), j.zeros(1, rows), index)))
		synctest.Wait()
		if f.registrations != 2 || !slices.Equal(f.ranksWithMemory(), []int{0}) {
			t.Errorf("there were %d registrations, and ranks %v still have one", f.registrations, f.ranksWithMemory())
		}
	})
}

// heldWrite starts a copy from rank 0, and holds its first puts in the network.
func heldWrite(j *job, f *fakeRDMA, requester int, dst dma.Region) Event {
	j.t.Helper()
	f.hold(true)
	rt := j.ranks[requester]
	e := rt.Copy(bg, dst, j.filled(0, 1, writeBytes))
	if !pending(rt, e, time.Second) {
		j.t.Fatalf("the copy ended before its bytes arrived")
	}
	return e
}

func TestCanceledWriteIsSafeOnlyOnceItsPutsHaveLanded(t *testing.T) {
	for requester := range 3 {
		simulateRDMA(t, "", nil, func(t *testing.T, j *job, f *fakeRDMA) {
			rt, dst := j.ranks[requester], j.zeros(1, writeBytes)
			e := heldWrite(j, f, requester, dst)
			safe := rt.Cancel(e)
			wantError(t, rt.Wait(bg, e), ErrCanceled)
			if !pending(rt, safe, time.Second) {
				t.Errorf("rank %d calls the memory safe with puts on their way", requester)
			}
			f.hold(false)
			check(t, rt.Wait(bg, safe))
			j.want(span(dst, writeBytes-1000, writeBytes), make([]byte, 1000))
			j.copyBy("ucx-put", requester, dst, j.filled(0, 2, writeBytes))
			j.want(dst, testenv.Noise(2, writeBytes))
		})
	}
}

func TestDeadSourceWritesNothingLate(t *testing.T) {
	for _, requester := range []int{1, 2} {
		simulateRDMA(t, "-wd:action error", victim(0), func(t *testing.T, j *job, f *fakeRDMA) {
			defer j.abandon()
			rt, dst := j.ranks[requester], j.zeros(1, writeBytes)
			e := heldWrite(j, f, requester, dst)
			j.kill(0)
			err := rt.Wait(bg, e)
			verdictOf(t, err, watchdog.PeerLost)
			check(t, rt.Wait(bg, MemorySafe(err)))
			j.store(dst, testenv.Noise(2, writeBytes))
			f.hold(false)
			j.want(dst, testenv.Noise(2, writeBytes))
		})
	}
}

func TestWriteToADeadRankEnds(t *testing.T) {
	simulateRDMA(t, "-wd:action error", victim(1), func(t *testing.T, j *job, f *fakeRDMA) {
		defer j.abandon()
		rt := j.ranks[0]
		e := heldWrite(j, f, 0, j.zeros(1, writeBytes))
		j.kill(1)
		err := rt.Wait(bg, e)
		verdictOf(t, err, watchdog.PeerLost)
		check(t, rt.Wait(bg, MemorySafe(err)))
		f.hold(false)
		j.copyBy("ucx-put", 0, j.zeros(2, writeBytes), j.zeros(0, writeBytes))
	})
}

func TestMemoryOutlastsThePutsToIt(t *testing.T) {
	simulateRDMA(t, "", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		owner := j.ranks[1]
		attached := must(Attach(owner, make([]byte, writeBytes)))
		e := heldWrite(j, f, 0, attached)
		briefly, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		wantError(t, owner.Detach(briefly, attached), context.DeadlineExceeded, "must stay valid")
		f.hold(false)
		check(t, owner.Detach(bg, attached))
		wantError(t, j.ranks[0].Wait(bg, e), ErrHandle, "detached")

		allocated := j.zeros(1, writeBytes)
		e = heldWrite(j, f, 0, allocated)
		check(t, owner.Free(allocated))
		next := j.zeros(1, writeBytes)
		f.hold(false)
		wantError(t, j.ranks[0].Wait(bg, e), ErrHandle, "freed")
		j.want(next, make([]byte, writeBytes))
	})
}

// New pages are slow to touch, so the interruption often comes while the runtime is touching them.
func TestWriteIsInterruptedWhileAttachedMemoryIsTouched(t *testing.T) {
	simulateRDMA(t, "", nil, func(t *testing.T, j *job, _ *fakeRDMA) {
		rt, allocated := j.ranks[0], []dma.Region{j.zeros(0, writeBytes), j.zeros(1, writeBytes)}
		for round := range 40 {
			owner, ends := round%2, slices.Clone(allocated)
			memory := must(unix.Mmap(-1, 0, writeBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
			ends[owner] = must(Attach(j.ranks[owner], memory))
			e, interruption := rt.Copy(bg, ends[1], ends[0]), ErrHandle
			for range round / 2 {
				runtime.Gosched()
			}
			if owner == 0 {
				interruption = ErrCanceled
				check(t, rt.Wait(bg, rt.Cancel(e)))
			}
			check(t, errors.Join(j.ranks[owner].Detach(bg, ends[owner]), unix.Munmap(memory)))
			if err := rt.Wait(bg, e); err != nil {
				wantError(t, err, interruption)
			}
			j.copyBy("ucx-put", 0, allocated[1], allocated[0])
		}
	})
}

func TestWatchdogSeesTheProgressOfRDMAWrites(t *testing.T) {
	simulateRDMA(t, "-wd:warn 3s -wd:timeout 4s -wd:action error", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		defer j.abandon()
		rt := j.ranks[0]
		slow := heldWrite(j, f, 0, j.zeros(1, writeBytes))
		f.with(f.deliverOne)
		for pending(rt, slow, 2*time.Second) {
			f.with(f.deliverOne)
		}
		check(t, rt.Wait(bg, slow))
		if printed := j.stderr.String(); printed != "" {
			t.Errorf("a slow write raised an alarm:\n%s", printed)
		}
		attached := must(Attach(j.ranks[1], make([]byte, writeBytes)))
		stuck := heldWrite(j, f, 0, attached)
		f.with(f.deliverOne)
		wantPhrases(t, verdictOf(t, rt.Wait(bg, stuck), watchdog.LinkStalled).String(), "1048576 of 5242883 B sent")
		check(t, j.ranks[1].Detach(bg, attached))
	})
}

func TestRegisteredMemoryWaitsForAStoppedSource(t *testing.T) {
	simulateRDMA(t, "-wd:timeout 4s -wd:action error", victim(0), func(t *testing.T, j *job, f *fakeRDMA) {
		defer j.abandon()
		rt, memory := j.ranks[2], make([]byte, writeBytes)
		attached := must(Attach(j.ranks[1], memory))
		stuck := heldWrite(j, f, 2, attached)
		j.hold(0, true)
		err := rt.Wait(bg, stuck)
		verdictOf(t, err, watchdog.PeerStalled)
		if !pending(rt, MemorySafe(err), time.Minute) {
			t.Error("memory was called safe while a stopped rank's NIC could still write it")
		}
		refusal := j.ranks[1].Detach(bg, attached)
		verdictOf(t, refusal, watchdog.PeerStalled)
		wantPhrases(t, refusal.Error(), "its memory must stay valid")

		j.hold(0, false)
		check(t, rt.Wait(bg, MemorySafe(err)))
		check(t, j.ranks[1].Detach(bg, attached))
		clear(memory)
		f.hold(false)
		if slices.Max(memory) != 0 {
			t.Error("a put landed after Detach")
		}
	})
}

func TestSmallerCopiesOvertakeAWrite(t *testing.T) {
	simulateRDMA(t, "", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		rt, c, dst := j.ranks[0], j.counter(1, 0), j.zeros(1, writeBytes)
		large := heldWrite(j, f, 0, dst)
		check(t, endsSoon(t, rt, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8), Signal(c)), rt.Copy(bg, j.zeros(1, 100_000), j.zeros(0, 100_000))))
		j.wantCount(c, 1)

		// The smaller write waits for the two puts that are under way, and for at most one more.
		smaller := rt.Copy(bg, j.zeros(1, 300_000), j.zeros(0, 300_000))
		for range 4 {
			synctest.Wait()
			f.with(f.deliverOne)
		}
		check(t, endsSoon(t, rt, smaller))
		if !pending(rt, large, time.Second) {
			t.Error("the large copy ended before its bytes arrived")
		}
		f.hold(false)
		check(t, rt.Wait(bg, large))
		j.want(dst, testenv.Noise(1, writeBytes))
	})
}

func TestAPeerCannotMakeARankHoldGrantsWithoutLimit(t *testing.T) {
	simulateRDMA(t, "-ll:inflight 20000", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		const size, prompt, window = 256 << 10, 4096, 4096
		rt, dst, src := j.ranks[0], j.zeros(1, size), j.zeros(0, size)
		f.hold(true)
		copies := make([]Event, prompt+window+100)
		for i := range copies {
			copies[i] = rt.Copy(bg, dst, src)
		}
		time.Sleep(time.Second)
		f.with(func() {
			if f.offers[1] != prompt+window {
				t.Errorf("rank 1 has taken %d writes, want %d", f.offers[1], prompt+window)
			}
		})
		for _, e := range copies[10 : len(copies)-10] {
			rt.Cancel(e)
		}
		f.hold(false)
		check(t, rt.Wait(bg, slices.Concat(copies[:10], copies[len(copies)-10:])...))
		wantError(t, rt.Wait(bg, copies...), ErrCanceled)
	})
}
