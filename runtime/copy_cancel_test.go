package runtime

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
)

// reuseAndResume checks that new contents stay once a failed chore's memory is safe,
// and that the chore can then be done again.
func (j *job) reuseAndResume(c chore, r route, dst, src dma.Region) {
	j.t.Helper()
	rt, n := j.ranks[r.requester], int(src.Bytes())
	fresh := make([]byte, n)
	j.store(dst, fresh)
	j.drain(r)
	j.want(dst, fresh)
	check(j.t, rt.Wait(bg, c.submit(rt, dst, src)))
	j.want(dst, noise(1, n))
}

func TestCancelWhileBytesAreHeldUp(t *testing.T) {
	eachChore(t, streamedRoutes(allocated), func(t *testing.T, c chore, r route) {
		// The link holds all of the first size, and stops the second in mid-fragment.
		for _, n := range []int{1000, 1<<20 + 5000} {
			simulate(t, spec{ranks: 3, simBytes: 128 << 10}, func(t *testing.T, j *job) {
				rt := j.ranks[r.requester]
				dst, src := j.ends(r, n)
				j.drain(r)
				j.data[1].Ration(500)
				held := c.submit(rt, dst, src, Label("halo"))
				dependent := rt.Merge(bg, held)
				time.Sleep(time.Second)

				safe, began := rt.Cancel(held), time.Now()
				err := rt.Wait(bg, held)
				wantError(t, err, ErrCanceled, `"halo"`)
				wantError(t, rt.Wait(bg, dependent), ErrCanceled)
				// Only the destination can refuse the bytes without a word from anyone.
				if unsafe := r.requester != 1; pending(rt, safe, time.Second) != unsafe || pending(rt, MemorySafe(err), time.Second) != unsafe {
					t.Errorf("with bytes on their way, the memory is safe: want %v, after %v", !unsafe, err)
				}
				if r.requester == 1 {
					j.store(dst, noise(2, n))
				}
				j.data[1].Ration(-1)
				check(t, rt.Wait(bg, safe, MemorySafe(err)))
				if j.drain(r); r.requester == 1 {
					j.want(dst, noise(2, n))
				}
				if took := time.Since(began); took > 3*time.Second {
					t.Errorf("the cancel took %v", took)
				}
				j.reuseAndResume(c, r, dst, src)
			})
		}
	})
}

func TestCancelWhileTheSourceIsStopped(t *testing.T) {
	routes := []route{
		{"tcp", site{0, allocated}, site{1, attached}, 1}, {"tcp", site{0, allocated}, site{1, allocated}, 2},
		{"mapped", site{0, attached}, site{1, attached}, 1},
	}
	eachChore(t, routes, func(t *testing.T, c chore, r route) {
		simulate(t, spec{ranks: 3, nodes: map[string]int{"tcp": 3, "mapped": 1}[r.network]}, func(t *testing.T, j *job) {
			rt := j.ranks[r.requester]
			dst, src := j.ends(r, 5000)
			j.drain(r)
			j.hold(0, true)
			// The last of these have no credit, and have not been asked for.
			events := make([]Event, 600/c.pieces+1)
			for i := range events {
				events[i] = c.submit(rt, dst, src)
			}
			time.Sleep(time.Second)
			safe := rt.Cancel(events...)
			for _, e := range events {
				wantError(t, rt.Wait(bg, e), ErrCanceled)
			}
			if pending(rt, safe, time.Second) != (r.requester == 2) {
				t.Error("the destination, and only it, can vouch for the memory without the source")
			}
			j.hold(0, false)
			check(t, rt.Wait(bg, safe))
			j.reuseAndResume(c, r, dst, src)
		})
	})
}

func TestCancelOnEveryPath(t *testing.T) {
	onEachNetwork(t, "", func(t *testing.T, shared *job, routes []route) {
		eachChore(t, routes, func(t *testing.T, c chore, r route) {
			j, rt, n := shared.under(t), shared.ranks[r.requester], r.lastingBytes()
			dst, src := j.ends(r, n)
			j.drain(r)
			thaw := func() {}
			if r.dst.rank != r.requester {
				thaw = j.freeze(r.dst.rank)
			}
			e := c.submit(rt, dst, src)
			safe := rt.Cancel(e)
			err := rt.Wait(bg, e)
			thaw()
			check(t, rt.Wait(bg, safe))
			// A path that needs nothing from the destination may have got there first.
			if err == nil {
				j.want(dst, noise(1, n))
			} else {
				wantError(t, err, ErrCanceled)
			}
			j.reuseAndResume(c, r, dst, src)
			check(t, errors.Join(j.end(dst, r.dst.storage), j.end(src, r.src.storage)))
		})
	})
}

func TestCancelWhileAGPUIsStopped(t *testing.T) {
	shared, gpus := gpuJob(t, 3, "")
	var routes []route
	for _, r := range routesOver("tcp", allocated, onDevice) {
		// A destination on the host that asked for the bytes can refuse them.
		if r.usesGPU() && (r.requester != 1 || r.dst.storage == onDevice) {
			routes = append(routes, r)
		}
	}
	eachChore(t, routes, func(t *testing.T, c chore, r route) {
		j, rt, stopped := shared.under(t), shared.ranks[r.requester], gpus[r.src.rank]
		if r.dst.storage == onDevice {
			stopped = gpus[r.dst.rank]
		}
		dst, src := j.ends(r, 300_000)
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
		j.reuseAndResume(c, r, dst, src)
	})
}

func TestCancelOfAFill(t *testing.T) {
	j, gpus := gpuJob(t, 2, "")
	const n = 16 << 10
	// The driver sets the first at once. The second is too long for that, and goes in chunks.
	plain, odd := [128]byte(bytes.Repeat([]byte{7}, 128)), [128]byte(noise(1, 128))
	for i, value := range [][128]byte{plain, plain, odd, odd} {
		rt, dst := j.ranks[i%2], must(Alloc[[128]byte](j.ranks[1], memoryOf(j.ranks[1], true), n))
		gpus[1].Pause()
		filled := Fill(bg, rt, dst, value)
		eventually(t, "work on the GPU's stream", func() bool { return gpus[1].Counts().Queued > 0 })
		safe := rt.Cancel(filled)
		wantError(t, rt.Wait(bg, filled), ErrCanceled, "fill ", "MemorySafe")
		// The request to stop is ahead of this on the link.
		check(t, rt.Wait(bg, Fill(bg, rt, j.zeros(1, 1), uint8(7))))
		if !pending(rt, safe, 2*time.Millisecond) {
			t.Error("memory was called safe while a GPU could still fill it")
		}
		gpus[1].Resume()
		if check(t, rt.Wait(bg, safe)); value == odd {
			j.want(span(dst, n/2, n), make([]byte, n/2*len(odd)))
		}
	}
}

func TestCancelBeforeTheStartMovesNoByte(t *testing.T) {
	shared := newJob(t, spec{ranks: 3, nodes: 3})
	eachChore(t, streamedRoutes(allocated), func(t *testing.T, c chore, r route) {
		j, rt := shared.under(t), shared.ranks[r.requester]
		dst, src := j.ends(r, 1000)
		gate, other := rt.NewUserEvent(""), j.ranks[(r.requester+1)%3]
		e := c.submit(rt, dst, src, After(gate.Event()))
		check(t, other.Wait(bg, other.Cancel(e)))
		check(t, rt.Wait(bg, rt.Trigger(bg, gate)))
		if err := rt.Wait(bg, e); !errors.Is(err, ErrCanceled) || MemorySafe(err) != (Event{}) {
			t.Errorf("got %v", err)
		}
		j.drain(r)
		j.want(dst, make([]byte, 1000))
	})
}

// halfCanceledProduct cancels the product of fives and -3 in the middle of a number,
// calls meanwhile, and returns what the destination holds once it is safe.
func halfCanceledProduct(t *testing.T, j *job, r route, columns int, meanwhile func(src dma.Region)) []int64 {
	t.Helper()
	const n, passedBytes = 150_000, 10_001
	rt := j.ranks[r.requester]
	src := newModel(j, r.src, func(int) int64 { return -3 }, n, columns).sub([]int{0, 0}, []int{n, 1})
	dst := newModel(j, r.dst, func(int) int64 { return 5 }, n)
	j.drain(r)
	before := j.ranks[1].core.Ledger.View(0).Received
	j.data[1].Ration(passedBytes)
	reduced := Reduce[int64](bg, rt, dst.Region, src.Region, Product)
	eventually(t, "the first bytes arriving", func() bool { return j.ranks[1].core.Ledger.View(0).Received == before+passedBytes })
	safe := rt.Cancel(reduced)
	if r.requester == 2 {
		// The request to stop is ahead of this on the link.
		check(t, rt.Wait(bg, Fill(bg, rt, j.zeros(0, 1), uint8(1))))
	}
	meanwhile(src.Region)
	j.data[1].Ration(-1)
	check(t, rt.Wait(bg, safe))
	got := make([]int64, n)
	copy(bytesOf(got), j.load(dst.Region))
	if got[0] != -15 || got[n-1] != 5 {
		t.Errorf("the reduction was not stopped halfway: it left %d ... %d", got[0], got[n-1])
	}
	return got
}

// Other ranks' operands are in the destination, so it must get nothing but ours.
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
					r := route{"sim", site{0, storage}, site{1, allocated}, requester}
					got := halfCanceledProduct(t, j, r, columns, func(dma.Region) {})
					if at := slices.IndexFunc(got, func(v int64) bool { return v != 5 && v != -15 }); at >= 0 {
						t.Errorf("%v: element %d is %d, which is neither 5 nor 5 * -3", r, at, got[at])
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
	halfCanceledProduct(t, j, route{"sim", site{0, onDevice}, site{1, allocated}, 0}, 1, func(src dma.Region) {
		ordinal, _ := src.Memory().GPU()
		gputest.Attach(t, cuda).Fail(ordinal)
	})
	j.drain(route{"sim", site{0, allocated}, site{1, allocated}, 0})
	wantError(t, j.close()[0], ErrGPU)
}
