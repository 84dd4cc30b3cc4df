package runtime

import (
	"fmt"
	"slices"
	"testing"
)

func TestSmoke(t *testing.T) {
	for _, n := range []int{1, 2, 3, 4, 5} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			onEveryNetwork(t, spec{ranks: n}, func(t *testing.T, j *job) {
				for _, count := range []int{0, 3, 3000, 300_001} {
					for _, st := range []storage{allocated, attached} {
						j.all(func(rt *Runtime) error {
							g, me := rt.World(), rt.Rank()
							dst, src := regionAt[int32](j, location{me, st}, n*count), regionAt[int32](j, location{me, st}, n*count)
							d, s := must(Slice[int32](rt, dst)), must(Slice[int32](rt, src))
							v := func(r, i int) int32 { return int32(r*1000003 + i) }
							sum := func(i int) int32 { return int32(n*(n-1)/2*1000003 + n*i) }
							try := func(name string, start func() Event, m int, want func(i int) int32) {
								for i := range s {
									s[i], d[i] = v(me, i), -1
								}
								check(t, rt.Wait(bg, start()))
								for i := range m {
									if d[i] != want(i) {
										t.Errorf("%s %d %s: rank %d [%d] = %d, want %d", name, count, st, me, i, d[i], want(i))
										break
									}
								}
							}
							root, all := n-1, n*count
							atRoot := all * (me / max(root, 1))
							one := func(r int) []int { return slices.Repeat([]int{r}, n) }
							try("allreduce", func() Event { return g.AllReduce(bg, dst, src, Sum) }, all, sum)
							try("reduce", func() Event { return g.Reduce(bg, root, dst, src, Sum) }, atRoot, sum)
							try("rs", func() Event { return g.ReduceScatter(bg, dst.Rows(0, count), src, Sum) }, count, func(i int) int32 { return sum(me*count + i) })
							try("bcast", func() Event { return g.Broadcast(bg, root, dst, After(rt.Copy(bg, dst, src))) }, all, func(i int) int32 { return v(root, i) })
							ga := func(i int) int32 { return v(i/count, i%count) }
							try("ag", func() Event { return g.AllGather(bg, dst, src.Rows(0, count)) }, all, ga)
							try("g", func() Event { return g.Gather(bg, root, dst, src.Rows(0, count)) }, atRoot, ga)
							try("s", func() Event { return g.Scatter(bg, root, dst.Rows(0, count), src) }, count, func(i int) int32 { return v(root, me*count+i) })
							aa := func(i int) int32 { return v(i/count, me*count+i%count) }
							try("a2a", func() Event { return g.AllToAll(bg, dst, src) }, all, aa)
							try("a2a in place", func() Event { return g.AllToAll(bg, dst, dst, After(rt.Copy(bg, dst, src))) }, all, aa)
							try("a2av", func() Event { return g.AllToAllV(bg, dst, one(count), src, one(count)) }, all, aa)
							return rt.Wait(bg, g.StartBarrier(bg))
						})
					}
				}
			})
		})
	}
}
