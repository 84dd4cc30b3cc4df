package runtime

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// mapping returns n bytes of an mmap that lasts as long as the test.
func mapping(t *testing.T, n int) []byte {
	memory := must(unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	t.Cleanup(func() { check(t, unix.Munmap(memory)) })
	return memory
}

func TestAttachedSliceIsTheApplicationsOwnMemory(t *testing.T) {
	j := newJob(t, spec{ranks: 3})
	rt, cells := j.ranks[1], make([]int32, 7)
	r := must(Attach(rt, cells[:6], 2, 3))
	src := newModel(j, location{0, allocated}, func(n int) int32 { return int32(n + 1) }, 3, 2)
	var path dma.Path
	check(t, j.ranks[2].Wait(bg, j.ranks[2].Copy(bg, r, must(src.Transpose()), RecordPath(&path))))
	if view := must(Slice[int32](rt, r)); &view[0] != &cells[0] || path.String() != "shm" {
		t.Errorf("Slice gives %p for %p, and the copy took %v", view, cells, path)
	}
	check(t, rt.Detach(bg, r))
	if [7]int32(cells) != [7]int32{1, 3, 5, 2, 4, 6, 0} {
		t.Errorf("the slice holds %v", cells)
	}

	// Attaching the same memory again does not make the old handle valid.
	again := must(Attach(rt, cells[:6], 2, 3))
	for _, requester := range j.ranks {
		wantError(t, requester.Wait(bg, Fill(bg, requester, r, int32(9))), ErrHandle, "destination: rank 1 has detached the region")
		wantError(t, requester.Wait(bg, requester.Copy(bg, must(src.Transpose()), r)), ErrHandle, "source: rank 1 has detached the region")
	}
	j.want(again, bytesOf([]int32{1, 3, 5, 2, 4, 6}))
	check(t, rt.Detach(bg, must(Attach[int](rt, nil))))
}

func TestReadOnlyMappingCanBeASource(t *testing.T) {
	onEachPlacement(t, "", func(t *testing.T, j *job, rt *Runtime, p placement) {
		if p.src.storage != attached {
			return
		}
		n := p.asyncBytes()
		memory := mapping(t, n)
		copy(memory, testenv.Noise(1, n))
		check(t, unix.Mprotect(memory, unix.PROT_READ))
		src, dst := must(Attach(j.ranks[0], memory)), regionAt[byte](j, p.dst, n)
		check(t, errors.Join(rt.Wait(bg, rt.Copy(bg, dst, src)), j.ranks[0].Detach(bg, src)))
		j.want(dst, testenv.Noise(1, n))
	})
}

// Any access to the mapping after Detach would end the process.
func TestRegionMayBeFreedOrDetachedDuringAnyCopy(t *testing.T) {
	onEachNetwork(t, "", func(t *testing.T, shared *job, placements []placement) {
		eachCopyKind(t, placements, func(t *testing.T, c copyKind, p placement) {
			j, rt, n := shared.under(t), shared.ranks[p.requester], p.asyncBytes()
			for ended, at := range []location{p.dst, p.src} {
				var regions [2]dma.Region
				var memory []byte
				regions[0], regions[1] = j.ends(p, n)
				if at.storage == attached {
					memory = mapping(t, n)
					copy(memory, j.load(regions[ended]))
					regions[ended] = must(Attach(j.ranks[at.rank], memory))
				}
				e := c.submit(rt, regions[0], regions[1])
				check(t, j.end(regions[ended], at.storage))
				if memory != nil {
					check(t, unix.Mprotect(memory, unix.PROT_NONE))
				}
				successor := regionAt[byte](j, at, n)
				if err := rt.Wait(bg, e); err != nil {
					wantError(t, err, ErrHandle, []string{"destination: rank", "source: rank"}[ended], "only after the copies that use it have completed")
				} else if ended == 1 {
					j.want(regions[0], testenv.Noise(1, n))
				}
				j.want(successor, make([]byte, n))
				check(t, errors.Join(j.end(successor, at.storage), j.end(regions[1-ended], []location{p.src, p.dst}[ended].storage)))
			}
		})
	})
}

func TestDetachDoesNotWaitForAStoppedWriter(t *testing.T) {
	eachCopyKind(t, streamedPlacements(attached), func(t *testing.T, c copyKind, p placement) {
		simulate(t, spec{ranks: 3}, func(t *testing.T, j *job) {
			const n = 100_000
			rt, memory := j.ranks[p.requester], make([]byte, n)
			dst := must(Attach(j.ranks[1], memory))
			j.data[1].LimitReads(1001)
			e := c.submit(rt, dst, j.filled(0, 1, n))
			time.Sleep(time.Second)
			ctx, cancel := context.WithTimeout(bg, time.Millisecond)
			defer cancel()
			check(t, j.ranks[1].Detach(ctx, dst))
			if bytes.Equal(memory, make([]byte, n)) {
				t.Error("nothing had been written")
			}
			clear(memory)
			j.data[1].LimitReads(-1)
			wantError(t, rt.Wait(bg, e), ErrHandle, "destination: rank 1 has detached the region")
			j.drain(p)
			if !bytes.Equal(memory, make([]byte, n)) {
				t.Error("the memory was written after Detach")
			}
		})
	})
}

func TestDetachWaitsForACopyThatReadsTheMemory(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		const n = 100_000
		rt, memory, dst := j.ranks[0], testenv.Noise(1, n), j.zeros(1, n)
		src := must(Attach(rt, memory))
		j.hold(1, true)
		copied := rt.Copy(bg, dst, src)
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		wantError(t, rt.Detach(ctx, src), context.DeadlineExceeded, "its memory must stay valid")
		_, err := Attach(rt, memory)
		wantError(t, err, ErrInvalid, "Detach it first")
		time.AfterFunc(time.Second, func() { j.hold(1, false) })
		check(t, rt.Detach(bg, src))
		clear(memory)
		check(t, rt.Wait(bg, copied))
		j.want(dst, testenv.Noise(1, n))
	})
}

func TestDetachOfAStreamedSourceWaitsForNoStoppedRank(t *testing.T) {
	for _, requester := range []int{0, 2} {
		for _, canceled := range []bool{false, true} {
			simulate(t, spec{ranks: 3, args: "-wd:action error", adjust: victim(1)}, func(t *testing.T, j *job) {
				defer j.abandon()
				check(t, errors.Join(j.allToAll(8, false)...))
				rt, owner := j.ranks[requester], j.ranks[0]
				src := must(Attach(owner, testenv.Noise(1, 100_000)))
				j.hold(1, true)
				copied := rt.Copy(bg, j.zeros(1, 100_000), src)
				time.Sleep(time.Second)
				if canceled {
					rt.Cancel(copied)
				}
				ctx, cancel := context.WithTimeout(bg, 10*time.Minute)
				defer cancel()
				check(t, owner.Detach(ctx, src))
			})
		}
	}
}

func TestDetachWaitsForAGPU(t *testing.T) {
	j, gpus := gpuJob(t, 1, "")
	rt, memory, src := j.ranks[0], make([]byte, 5000), j.store(j.onGPU(0, 5000), testenv.Noise(1, 5000))
	dst := must(Attach(rt, memory))
	gpus[0].Pause()
	copied := rt.Copy(bg, dst, src)
	ctx, cancel := context.WithTimeout(bg, 10*time.Millisecond)
	defer cancel()
	wantError(t, rt.Detach(ctx, dst), context.DeadlineExceeded)
	gpus[0].Resume()
	check(t, errors.Join(rt.Detach(bg, dst), rt.Wait(bg, copied)))
	if !bytes.Equal(memory, testenv.Noise(1, 5000)) {
		t.Error("Detach returned before the GPU had written the memory")
	}
}
