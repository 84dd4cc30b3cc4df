package runtime

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// Each operation gets a new job, because only the first operation to meet the segment tries to map it.
func TestCopiesFallBackToTheLinkWhileASegmentCannotBeMapped(t *testing.T) {
	const n, largeBytes = 8, 48 << 20
	data := testenv.Noise(1, n)
	type ends struct{ own, far, third, index dma.Region }
	for name, operate := range map[string]func(j *job, rt *Runtime, e ends) (dst dma.Region, done Event){
		"push": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			return e.far, rt.Copy(bg, e.far, j.store(e.own, data))
		},
		"pull": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			return e.own, rt.Copy(bg, e.own, j.store(e.far, data))
		},
		"third party": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			return e.far, rt.Copy(bg, e.far, j.store(e.third, data))
		},
		"after an event": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			gate := rt.NewUserEvent("")
			defer rt.Trigger(bg, gate)
			return e.far, rt.Copy(bg, e.far, j.store(e.own, data), After(gate.Event()))
		},
		"planned": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			return e.far, must(rt.PlanCopy(e.far, j.store(e.own, data))).Start(bg)
		},
		"reduction": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			return e.own, Reduce[uint8](bg, rt, e.own, j.store(e.far, data), Sum)
		},
		"fill": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			j.store(span(e.far, 1, n), data[1:])
			return e.far, Fill(bg, rt, span(e.far, 0, 1), data[0])
		},
		"blocks": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			return e.far, rt.CopyBlocks(bg, e.far, j.store(e.own, data), []dma.Block{{Dst: 4, Src: 4, Count: 4}, {Count: 4}})
		},
		"index": func(j *job, rt *Runtime, e ends) (dma.Region, Event) {
			return e.own, rt.Gather(bg, e.own, j.store(e.third, data), e.index)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var enough atomic.Bool
			s := spec{ranks: 3, nodes: 1, adjust: func(_ int, env *environment) {
				env.memory.CheckAddressRoom = func(bytes int64) error {
					if bytes >= largeBytes && !enough.Load() {
						return syscall.ENOMEM
					}
					return nil
				}
			}}
			simulate(t, s, func(t *testing.T, j *job) {
				rt, index := j.ranks[0], span(must(Alloc[int64](j.ranks[1], j.ranks[1].HostMemory(), largeBytes/8)), 0, n)
				copy(must(Slice[int64](j.ranks[1], index)), []int64{0, 1, 2, 3, 4, 5, 6, 7})
				e := ends{own: j.zeros(0, n), far: span(j.zeros(1, largeBytes), 0, n), third: j.zeros(2, n), index: index}
				dst, done := operate(j, rt, e)
				check(t, rt.Wait(bg, done))
				j.want(dst, data)

				isMapped := func(dst dma.Region) bool { return j.pathOf(0, dst, e.own) == "mapped" }
				if isMapped(e.far) || !isMapped(j.zeros(1, n)) {
					t.Error("the large region was mapped, or a small one of the same rank was not")
				}
				enough.Store(true)
				time.Sleep(time.Second)
				synctest.Wait()
				if !isMapped(e.far) {
					t.Error("the fallback outlasted its cause")
				}
				check(t, errors.Join(j.close()...))
				notices := 1
				if name == "third party" {
					notices++ // The source also tries to map it.
				}
				if printed := j.stderr.String(); strings.Count(printed, "slower path") != notices {
					t.Errorf("want one notice from each of %d ranks, got:\n%s", notices, printed)
				}
			})
		})
	}
}

func TestAMemoryCapFailsAlloc(t *testing.T) {
	j := newJob(t, spec{ranks: 1, adjust: func(_ int, env *environment) {
		env.memory.Caps = func() []cgroup.Cap { return []cgroup.Cap{{Dir: "/job", LimitBytes: 1 << 30, RoomBytes: 100 << 20}} }
	}})
	rt := j.ranks[0]
	j.zeros(0, 1<<20)
	_, err := Alloc[byte](rt, rt.HostMemory(), 100<<20)
	wantError(t, err, ErrOutOfMemory, "control group /job", "--mem")
}

func TestLostRanksMemoryIsUnmapped(t *testing.T) {
	simulate(t, spec{ranks: 2, nodes: 1, args: "-wd:action error"}, func(t *testing.T, j *job) {
		defer j.abandon()
		rt, dst, src := j.ranks[0], j.zeros(1, 8), j.zeros(0, 8)
		mappings := func() int { return bytes.Count(must(os.ReadFile("/proc/self/maps")), []byte("sluice-memory")) }
		before := mappings()
		check(t, rt.Wait(bg, rt.Copy(bg, dst, src)))
		during := mappings()
		rt.core.ApplyVerdict(&watchdog.Report{Cause: watchdog.PeerLost, Culprits: []int{1}}, false)
		synctest.Wait()
		if after := mappings(); during <= before || after != before {
			t.Errorf("the mappings went from %d to %d, and then to %d", before, during, after)
		}
		verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.PeerLost)
	})
}
