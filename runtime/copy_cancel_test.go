package runtime

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// reuseAndResume checks that nothing overwrites the destination once a failed copy's memory is safe, and that the same
// copy then succeeds.
func (j *job) reuseAndResume(c copyKind, p placement, dst, src dma.Region) {
	j.t.Helper()
	rt, n := j.ranks[p.requester], int(src.Bytes())
	fresh := make([]byte, n)
	j.store(dst, fresh)
	j.drain(p)
	j.want(dst, fresh)
	check(j.t, rt.Wait(bg, c.submit(rt, dst, src)))
	j.want(dst, testenv.Noise(1, n))
}

func TestCancelStopsACopyWhoseBytesAreHeldUp(t *testing.T) {
	eachCopyKind(t, streamedPlacements(allocated), func(t *testing.T, c copyKind, p placement) {
		// A copy of the first size fits in the link's buffer. A copy of the second size stops in the middle of a
		// fragment.
		for _, n := range []int{1000, 1<<20 + 5000} {
			// The link is held for 3 s. By default the watchdog would replace its connection after 2 s, and say so.
			simulate(t, spec{ranks: 3, simBytes: 128 << 10, args: "-wd:warn 30"}, func(t *testing.T, j *job) {
				rt := j.ranks[p.requester]
				dst, src := j.ends(p, n)
				j.drain(p)
				j.data[1].LimitReads(500)
				held := c.submit(rt, dst, src, Label("halo"))
				dependent := rt.Merge(bg, held)
				time.Sleep(time.Second)

				safe, began := rt.Cancel(held), time.Now()
				err := rt.Wait(bg, held)
				wantError(t, err, ErrCanceled, `"halo"`)
				wantError(t, rt.Wait(bg, dependent), ErrCanceled)
				// Only the destination can discard the bytes without waiting for another rank.
				if unsafe := p.requester != 1; pending(rt, safe, time.Second) != unsafe || pending(rt, MemorySafe(err), time.Second) != unsafe {
					t.Errorf("with bytes on their way, the memory is safe: want %v, after %v", !unsafe, err)
				}
				if p.requester == 1 {
					j.store(dst, testenv.Noise(2, n))
				}
				j.data[1].LimitReads(-1)
				check(t, rt.Wait(bg, safe, MemorySafe(err)))
				j.drain(p)
				if p.requester == 1 {
					j.want(dst, testenv.Noise(2, n))
				}
				if took := time.Since(began); took > 3*time.Second {
					t.Errorf("the cancel took %v", took)
				}
				j.reuseAndResume(c, p, dst, src)
			})
		}
	})
}

func TestCancelStopsACopyWhoseSourceIsStopped(t *testing.T) {
	placements := []placement{
		{"tcp", location{0, allocated}, location{1, attached}, 1}, {"tcp", location{0, allocated}, location{1, allocated}, 2},
		{"mapped", location{0, attached}, location{1, attached}, 1},
	}
	eachCopyKind(t, placements, func(t *testing.T, c copyKind, p placement) {
		simulate(t, spec{ranks: 3, nodes: map[string]int{"tcp": 3, "mapped": 1}[p.network]}, func(t *testing.T, j *job) {
			rt := j.ranks[p.requester]
			dst, src := j.ends(p, 5000)
			j.drain(p)
			j.hold(0, true)
			// The last of these copies have no credit, so their requests have not been sent.
			events := make([]Event, 600/c.pieces+1)
			for i := range events {
				events[i] = c.submit(rt, dst, src)
			}
			time.Sleep(time.Second)
			safe := rt.Cancel(events...)
			for _, e := range events {
				wantError(t, rt.Wait(bg, e), ErrCanceled)
			}
			if pending(rt, safe, time.Second) != (p.requester == 2) {
				t.Error("want the memory to be safe without an answer from the source only if the destination is the requester")
			}
			j.hold(0, false)
			check(t, rt.Wait(bg, safe))
			j.reuseAndResume(c, p, dst, src)
		})
	})
}

func TestCancelOnEveryPath(t *testing.T) {
	onEachNetwork(t, "", func(t *testing.T, shared *job, placements []placement) {
		eachCopyKind(t, placements, func(t *testing.T, c copyKind, p placement) {
			j, rt, n := shared.under(t), shared.ranks[p.requester], p.asyncBytes()
			dst, src := j.ends(p, n)
			j.drain(p)
			thaw := func() {}
			if p.dst.rank != p.requester {
				thaw = j.freeze(p.dst.rank)
			}
			e := c.submit(rt, dst, src)
			safe := rt.Cancel(e)
			err := rt.Wait(bg, e)
			thaw()
			check(t, rt.Wait(bg, safe))
			// The copy may have finished before the cancel, if its path needs nothing from the destination's rank.
			if err == nil {
				j.want(dst, testenv.Noise(1, n))
			} else {
				wantError(t, err, ErrCanceled)
			}
			j.reuseAndResume(c, p, dst, src)
			check(t, errors.Join(j.end(dst, p.dst.storage), j.end(src, p.src.storage)))
		})
	})
}

func TestCanceledCopyIsUnsafeWhileAGPUIsStopped(t *testing.T) {
	shared, gpus := gpuJob(t, 3, "")
	var placements []placement
	for _, p := range placementsOver("tcp", allocated, onDevice) {
		// A requester whose host memory is the destination can discard the bytes, and need not wait for the GPU.
		if p.usesGPU() && (p.requester != 1 || p.dst.storage == onDevice) {
			placements = append(placements, p)
		}
	}
	eachCopyKind(t, placements, func(t *testing.T, c copyKind, p placement) {
		j, rt, stopped := shared.under(t), shared.ranks[p.requester], gpus[p.src.rank]
		if p.dst.storage == onDevice {
			stopped = gpus[p.dst.rank]
		}
		dst, src := j.ends(p, 300_000)
		stopped.Pause()
		defer stopped.Resume()
		e := c.submit(rt, dst, src)
		eventually(t, "work on the GPU's stream", func() bool { return stopped.Counts().Queued > 0 })
		safe := rt.Cancel(e)
		wantError(t, rt.Wait(bg, e), ErrCanceled, "MemorySafe")
		if !pending(rt, safe, 2*time.Millisecond) {
			t.Error("memory was called safe while a GPU could still use it")
		}
		stopped.Resume()
		check(t, rt.Wait(bg, safe))
		j.reuseAndResume(c, p, dst, src)
	})
}

func TestCanceledFillIsUnsafeWhileAGPUIsStopped(t *testing.T) {
	j, gpus := gpuJob(t, 2, "")
	const n = 16 << 10
	// The driver fills with plain in one call. The value odd is too long for that, so its fill goes in chunks.
	plain, odd := [128]byte(bytes.Repeat([]byte{7}, 128)), [128]byte(testenv.Noise(1, 128))
	for i, value := range [][128]byte{plain, plain, odd, odd} {
		rt, dst := j.ranks[i%2], must(Alloc[[128]byte](j.ranks[1], memoryOf(j.ranks[1], true), n))
		gpus[1].Pause()
		filled := Fill(bg, rt, dst, value)
		eventually(t, "work on the GPU's stream", func() bool { return gpus[1].Counts().Queued > 0 })
		safe := rt.Cancel(filled)
		wantError(t, rt.Wait(bg, filled), ErrCanceled, "fill ", "MemorySafe")
		// This fill follows the cancel request on the link, so once it completes the request has arrived.
		check(t, rt.Wait(bg, Fill(bg, rt, j.zeros(1, 1), uint8(7))))
		if !pending(rt, safe, 2*time.Millisecond) {
			t.Error("memory was called safe while a GPU could still fill it")
		}
		gpus[1].Resume()
		check(t, rt.Wait(bg, safe))
		if value == odd {
			j.want(span(dst, n/2, n), make([]byte, n/2*len(odd)))
		}
	}
}

func TestCancelBeforeTheStartMovesNoByte(t *testing.T) {
	shared := newJob(t, spec{ranks: 3, nodes: 3})
	eachCopyKind(t, streamedPlacements(allocated), func(t *testing.T, c copyKind, p placement) {
		j, rt := shared.under(t), shared.ranks[p.requester]
		dst, src := j.ends(p, 1000)
		gate, other := rt.NewUserEvent(""), j.ranks[(p.requester+1)%3]
		e := c.submit(rt, dst, src, After(gate.Event()))
		check(t, other.Wait(bg, other.Cancel(e)))
		check(t, rt.Wait(bg, rt.Trigger(bg, gate)))
		if err := rt.Wait(bg, e); !errors.Is(err, ErrCanceled) || MemorySafe(err) != (Event{}) {
			t.Errorf("got %v", err)
		}
		j.drain(p)
		j.want(dst, make([]byte, 1000))
	})
}

// halfCanceledProduct starts to multiply an array of fives by -3, and cancels that when part of a number has arrived.
// It then calls meanwhile, and returns what the destination holds once it is safe.
func halfCanceledProduct(t *testing.T, j *job, p placement, columns int, meanwhile func(src dma.Region)) []int64 {
	t.Helper()
	const n, passedBytes = 150_000, 10_001
	rt := j.ranks[p.requester]
	src := newModel(j, p.src, func(int) int64 { return -3 }, n, columns).sub([]int{0, 0}, []int{n, 1})
	dst := newModel(j, p.dst, func(int) int64 { return 5 }, n)
	j.drain(p)
	before := j.ranks[1].core.Ledger.View(0).Received
	j.data[1].LimitReads(passedBytes)
	reduced := Reduce[int64](bg, rt, dst.Region, src.Region, Product)
	eventually(t, "the first bytes arriving", func() bool { return j.ranks[1].core.Ledger.View(0).Received == before+passedBytes })
	safe := rt.Cancel(reduced)
	if p.requester == 2 {
		// This fill follows the cancel request on the link, so once it completes the request has arrived.
		check(t, rt.Wait(bg, Fill(bg, rt, j.zeros(0, 1), uint8(1))))
	}
	meanwhile(src.Region)
	j.data[1].LimitReads(-1)
	check(t, rt.Wait(bg, safe))
	got := make([]int64, n)
	copy(bytesOf(got), j.load(dst.Region))
	if got[0] != -15 || got[n-1] != 5 {
		t.Errorf("the reduction was not stopped halfway: it left %d ... %d", got[0], got[n-1])
	}
	return got
}

// The destination may hold other ranks' contributions, so a canceled reduction must not apply padding or part of a
// number.
func TestCanceledReductionAppliesWholeOperandsOrNone(t *testing.T) {
	for _, storage := range []storage{allocated, onDevice} {
		t.Run(string(storage), func(t *testing.T) {
			s := spec{ranks: 3, nodes: 3, simBytes: 50_003, args: "-gex:obsize 64k"}
			if storage == onDevice {
				s.cuda = gputest.Library(t)
			}
			j := newJob(t, s)
			for requester := range 3 {
				for columns := 1; columns <= 2; columns++ {
					p := placement{"sim", location{0, storage}, location{1, allocated}, requester}
					got := halfCanceledProduct(t, j, p, columns, func(dma.Region) {})
					if at := slices.IndexFunc(got, func(v int64) bool { return v != 5 && v != -15 }); at >= 0 {
						t.Errorf("%v: element %d is %d, which is neither 5 nor 5 * -3", p, at, got[at])
					}
				}
			}
		})
	}
}

func TestCanceledReductionEndsThoughItsGPUThenFails(t *testing.T) {
	t.Parallel()
	cuda := gputest.Library(t)
	j := newJob(t, spec{ranks: 2, nodes: 2, simBytes: 50_003, args: "-gex:obsize 64k -wd:action error", cuda: cuda})
	halfCanceledProduct(t, j, placement{"sim", location{0, onDevice}, location{1, allocated}, 0}, 1, func(src dma.Region) {
		ordinal, _ := src.Memory().GPU()
		gputest.Attach(t, cuda).Fail(ordinal)
	})
	j.drain(placement{"sim", location{0, allocated}, location{1, allocated}, 0})
	wantError(t, j.close()[0], ErrGPU)
}
