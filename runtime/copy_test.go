package runtime

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// onEachPath runs a test once for each path between ranks, on a job of three ranks.
func onEachPath(t *testing.T, args string, test func(t *testing.T, j *job, onGPU bool)) {
	for name, s := range map[string]spec{
		"mapped": {nodes: 1}, "tcp": {nodes: 3}, "shm": {nodes: 1, args: "-level net=error", adjust: unmappable},
		"staged-tcp": {nodes: 3}, "staged-shm": {nodes: 1, args: "-level gpudma=error"}, "gpu-ipc": {nodes: 1},
	} {
		t.Run(name, func(t *testing.T) {
			s.ranks, s.args = 3, s.args+" "+args
			onGPU := strings.HasPrefix(name, "staged") || name == "gpu-ipc"
			if onGPU {
				libraries := []string{gputest.Library(t), gputest.Library(t), gputest.Library(t)}
				s.cuda, s.adjust = libraries[0], func(rank int, env *environment) { env.cuda = libraries[rank] }
				for _, library := range libraries {
					if name == "staged-shm" {
						gputest.Attach(t, library).RefuseIPC()
					}
				}
			}
			test(t, newJob(t, s), onGPU)
		})
	}
}

func TestEveryRequesterReportsThePath(t *testing.T) {
	onEachPath(t, "", func(t *testing.T, j *job, onGPU bool) {
		want := t.Name()[strings.LastIndex(t.Name(), "/")+1:]
		for _, size := range []int{7200, 3<<20 + 5} {
			data := testenv.Noise(1, size)
			src := j.store(must(Alloc[byte](j.ranks[0], memoryOf(j.ranks[0], onGPU), size)), data)
			for _, rt := range j.ranks {
				dst := must(Alloc[byte](j.ranks[1], memoryOf(j.ranks[1], onGPU), size))
				var path dma.Path
				before := rt.Stats().Paths[want]
				check(t, rt.Wait(bg, rt.Copy(bg, dst, src, RecordPath(&path))))
				if counted := rt.Stats().Paths[want] - before; path.String() != want || counted != 1 {
					t.Errorf("rank %d, %d B: took %v, and %d were counted as %s", rt.Rank(), size, path, counted, want)
				}
				j.want(dst, data)
			}
		}
	})
}

func TestThirdPartyCopyBypassesItsRequester(t *testing.T) {
	j := newJob(t, spec{ranks: 3, nodes: 3})
	dst, rt := j.zeros(1, 1<<20), j.ranks[2]
	check(t, rt.Wait(bg, rt.Copy(bg, dst, j.filled(0, 1, 1<<20))))
	j.want(dst, testenv.Noise(1, 1<<20))
	for peer := range 2 {
		if link := rt.core.Ledger.View(peer); link.Sent+link.Received > 1000 {
			t.Errorf("the requester exchanged %+v", link)
		}
	}
}

func TestRequesterOnAnotherHostStillGetsTheMappedPath(t *testing.T) {
	j := newJob(t, spec{ranks: 4, nodes: 2})
	dst := j.zeros(1, 100)
	j.copyBy("mapped", 3, dst, j.filled(0, 1, 100))
	j.want(dst, testenv.Noise(1, 100))
}

func TestUnmappableMemoryFallsBackWithOneNotice(t *testing.T) {
	j := newJob(t, spec{ranks: 3, adjust: unmappable})
	rt, src := j.ranks[0], j.filled(0, 1, 100)
	for _, rank := range []int{1, 2, 1} {
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(rank, 100), src)))
	}
	j.closeCleanly("slower path", "another process's file")
}

func TestElementsMayStraddleOutputBuffers(t *testing.T) {
	type particle struct{ X, Y, Z float64 }
	onEachPath(t, "-gex:obsize 4k -gex:obcount 2", func(t *testing.T, j *job, onGPU bool) {
		const n = 5000
		data := testenv.Noise(2, n*2*24)
		src := j.store(must(Alloc[particle](j.ranks[0], memoryOf(j.ranks[0], onGPU), n, 2)), data)
		dst := must(Alloc[particle](j.ranks[1], memoryOf(j.ranks[1], onGPU), n, 3))
		rt := j.ranks[2]
		check(t, rt.Wait(bg, rt.Copy(bg, must(dst.Sub([]int{0, 2}, []int{n, 3})), must(src.Sub([]int{0, 1}, []int{n, 2})))))
		want := make([]byte, n*3*24)
		for i := range n {
			copy(want[(3*i+2)*24:], data[(2*i+1)*24:][:24])
		}
		j.want(dst, want)
	})
}

func TestCopyReachesOffsetsPast4GiB(t *testing.T) {
	onEachPath(t, "", func(t *testing.T, j *job, onGPU bool) {
		// The regions are sparse, and only a few of their pages are touched.
		const rows, columns, width = 3, 1<<31 + 100, 50
		var parts [2]dma.Region
		for rank := range parts {
			whole, err := Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], onGPU), rows, columns)
			if errors.Is(err, ErrOutOfMemory) {
				testenv.Missing(t, "this test needs a machine with 7 GiB of memory: %v", err)
			}
			parts[rank] = must(whole.Sub([]int{1, columns - width}, []int{rows, columns}))
		}
		row := func(rank, i int) dma.Region { return must(parts[rank].Sub([]int{i, 0}, []int{i + 1, width})) }
		j.store(row(0, 0), testenv.Noise(1, width))
		j.store(row(0, 1), testenv.Noise(2, width))
		check(t, j.ranks[2].Wait(bg, j.ranks[2].Copy(bg, parts[1], parts[0])))
		j.want(row(1, 0), testenv.Noise(1, width))
		j.want(row(1, 1), testenv.Noise(2, width))
	})
}

func TestEmptyCopiesDoNotDisturbOthers(t *testing.T) {
	onEachPath(t, "", func(t *testing.T, j *job, onGPU bool) {
		alloc := func(rank, n int) dma.Region {
			return must(Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], onGPU), n))
		}
		data := testenv.Noise(3, 200)
		src, dst := j.store(alloc(0, 200), data), alloc(1, 200)
		for _, rt := range j.ranks {
			check(t, rt.Wait(bg,
				rt.Copy(bg, span(dst, 0, 50), span(src, 0, 50)),
				rt.Copy(bg, alloc(1, 0), alloc(0, 0)),
				rt.Copy(bg, span(dst, 70, 70), span(src, 200, 200)),
				rt.Copy(bg, span(dst, 150, 200), span(src, 150, 200)),
			))
		}
		clear(data[50:150])
		j.want(dst, data)
	})
}

func TestFreedHandlesMoveNoByte(t *testing.T) {
	onEachPath(t, "", func(t *testing.T, j *job, onGPU bool) {
		alloc := func(rank int, seed uint64) dma.Region {
			return j.store(must(Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], onGPU), 2<<20)), testenv.Noise(seed, 2<<20))
		}
		freedSrc, freedDst := alloc(0, 1), alloc(1, 2)
		check(t, errors.Join(j.ranks[0].Free(freedSrc), j.ranks[1].Free(freedDst)))
		// These regions reuse the memory of the freed ones.
		src, dst := alloc(0, 3), alloc(1, 4)
		for _, rt := range j.ranks {
			wantError(t, rt.Wait(bg, rt.Copy(bg, freedDst, src, Label("halo"))), ErrHandle,
				fmt.Sprintf(`"halo" (requested by rank %d), rank 0 `, rt.Rank()), "destination: rank 1 has freed the region")
			wantError(t, rt.Wait(bg, rt.Copy(bg, dst, freedSrc)), ErrHandle, "source: rank 0 has freed the region")
		}
		j.want(dst, testenv.Noise(4, 2<<20))
		wantError(t, j.ranks[0].Free(freedSrc), ErrHandle)
		// The link still works after a rejected copy.
		check(t, j.ranks[0].Wait(bg, j.ranks[0].Copy(bg, dst, src)))
		j.want(dst, testenv.Noise(3, 2<<20))
	})
}

func TestFreeDuringACopyFailsIt(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, src := j.ranks[0], j.filled(0, 1, 1<<20)
		check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 1<<20), src)))
		j.hold(1, true)
		copied := rt.Copy(bg, j.zeros(1, 1<<20), src)
		check(t, rt.Free(src))
		j.hold(1, false)
		wantError(t, rt.Wait(bg, copied), ErrHandle, "source")
	})
}

func TestSubmittedCopiesAreSentWithoutAWait(t *testing.T) {
	simulate(t, spec{ranks: 2}, func(t *testing.T, j *job) {
		rt, src, dst := j.ranks[0], j.filled(0, 1, 100), j.zeros(1, 100)
		check(t, rt.Wait(bg, rt.Copy(bg, span(dst, 0, 1), span(src, 0, 1))))
		time.Sleep(time.Second)
		// Rank 1 is held, so no acknowledgement arrives to cause a flush of the batch.
		j.hold(1, true)
		sent := func() uint64 { return rt.core.Ledger.View(1).Sent }
		idle := sent()
		rt.Copy(bg, span(dst, 1, 2), span(src, 1, 2))
		first := sent() - idle
		for i := 2; i < 100; i++ {
			rt.Copy(bg, span(dst, i, i+1), span(src, i, i+1))
		}
		time.Sleep(time.Millisecond)
		if all := sent() - idle; first == 0 || all != 99*first {
			t.Errorf("the first copy sent %d B at once, and all 99 sent %d B within 1 ms", first, all)
		}
		j.hold(1, false)
	})
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	for name, c := range map[string]struct{ nodes, requester, size int }{
		"mapped": {1, 0, 7200}, "mapped by threads": {1, 0, 300 << 10},
		"packed": {3, 0, 7200}, "direct": {3, 0, 64 << 10}, "get": {3, 1, 8}, "third party": {3, 2, 7200},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, spec{ranks: 3, nodes: c.nodes})
			rt, src, dst := j.ranks[c.requester], j.zeros(0, c.size), j.zeros(1, 16*c.size)
			events, parts := make([]Event, 16), make([]dma.Region, 16)
			for i := range parts {
				parts[i] = span(dst, i*c.size, (i+1)*c.size)
			}
			window := func() {
				for i := range events {
					events[i] = rt.Copy(bg, parts[i], src, Label("halo"), After(events[i/2]))
				}
				if err := rt.Wait(bg, rt.Merge(bg, events...)); err != nil {
					t.Error(err)
				}
			}
			// The watchdog also allocates at its ticks, but only in some windows. An allocation by a copy would show in
			// every window.
			least := math.Inf(1)
			for range 100 {
				least = min(least, testing.AllocsPerRun(1, window))
			}
			if least != 0 {
				t.Errorf("%v allocations for each window", least)
			}
		})
	}
}

func TestCopiesAreLogged(t *testing.T) {
	j := newJob(t, spec{ranks: 2, args: "-level dma=1,xplan=1"})
	rt := j.ranks[0]
	check(t, rt.Wait(bg, rt.Copy(bg, j.zeros(1, 8), j.zeros(0, 8), Label("halo"))))
	check(t, errors.Join(j.close()...))
	wantPhrases(t, j.stderr.String(), "dma request 0:1 started ", "label=halo", "plan for dma request 0:1", "dma request 0:1 completed - path=mapped")
}

// Each end of a stream chooses how to pack or unpack it by the length of its runs.
func TestStridedCopiesOfShortAndLongRunsArriveOverTCP(t *testing.T) {
	// The size is more than a fragment. Each run length divides the size, and none divides a fragment.
	const size = 3 << 19
	j, data := newJob(t, spec{ranks: 2, nodes: 2}), testenv.Noise(1, size)
	rt := j.ranks[0]
	for _, run := range []int{24, 96, 3 << 10, 48 << 10} {
		rows := size / run
		spread := func(gap int) []byte {
			padded := make([]byte, rows*(run+gap))
			for row := range rows {
				copy(padded[row*(run+gap):], data[row*run:][:run])
			}
			return padded
		}
		for _, gap := range []struct{ src, dst int }{{5, 0}, {0, 5}, {5, 7}} {
			t.Run(fmt.Sprintf("run %d, gaps %v", run, gap), func(t *testing.T) {
				src := j.store(must(Alloc[byte](rt, rt.HostMemory(), rows, run+gap.src)), spread(gap.src))
				dst := must(Alloc[byte](j.ranks[1], j.ranks[1].HostMemory(), rows, run+gap.dst))
				lo, hi := []int{0, 0}, []int{rows, run}
				check(t, rt.Wait(bg, rt.Copy(bg, must(dst.Sub(lo, hi)), must(src.Sub(lo, hi)))))
				j.want(dst, spread(gap.dst))
			})
		}
	}
}

func TestCopyInASocketBufferIsNotComplete(t *testing.T) {
	j := newJob(t, spec{ranks: 3, nodes: 3})
	check(t, errors.Join(j.allToAll(8, false)...))
	for _, rt := range []*Runtime{j.ranks[0], j.ranks[2]} {
		src, dst, sent := j.filled(0, 1, 7200), j.zeros(1, 7200), j.ranks[0].core.Ledger.View(1).Sent
		thaw := j.freeze(1)
		copied := rt.Copy(bg, dst, src)
		eventually(t, "the kernel taking the whole copy", func() bool { return j.ranks[0].core.Ledger.View(1).Sent > sent+7200 })
		if !pending(rt, copied, 20*time.Millisecond) {
			t.Error("the copy completed while its receiver was stopped")
		}
		thaw()
		check(t, rt.Wait(bg, copied))
		j.want(dst, testenv.Noise(1, 7200))
	}
}
