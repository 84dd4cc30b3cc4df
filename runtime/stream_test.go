package runtime

import (
	"fmt"
	"testing"
)

// The length of its runs decides how each end treats a stream.
func TestStreamsOfShortAndLongRuns(t *testing.T) {
	// Each run divides the size, which is more than a fragment, and none divides a fragment.
	const size = 3 << 19
	j, data := newJob(t, spec{ranks: 2, nodes: 2}), noise(1, size)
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
