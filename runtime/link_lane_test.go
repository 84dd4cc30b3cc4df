package runtime

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// workBesides checks that host copies of some sizes, a task and a collective all succeed from rank 0 to rank 1.
func (j *job) workBesides(sizes ...int) {
	j.t.Helper()
	ctx, cancel := context.WithTimeout(bg, 30*time.Second)
	defer cancel()
	rt := j.ranks[0]
	for _, size := range sizes {
		data := testenv.Noise(2, size)
		for _, requester := range j.ranks {
			dst := j.zeros(1, size)
			check(j.t, requester.Wait(ctx, requester.Copy(ctx, dst, j.filled(0, 2, size))))
			j.want(dst, data)
		}
		echo, err := echoTask.Spawn(ctx, rt, 1, data).Wait(ctx)
		check(j.t, err)
		check(j.t, sameBytes(echo, data))
		regions := []dma.Region{j.filled(0, 2, size), j.zeros(1, size)}
		j.all(func(rt *Runtime) error {
			own := regions[rt.Rank()]
			return rt.Wait(ctx, rt.World().AllReduce(ctx, own, own, Sum))
		})
		j.want(regions[1], data)
	}
}

func TestCopiesThatWaitForAGPUHoldUpNothingElseFromThePeer(t *testing.T) { workBesideAPausedGPU(t, "") }

func workBesideAPausedGPU(t *testing.T, networks string) {
	for name, c := range map[string]struct {
		size, count int
		args        string
	}{
		"large":                 {16 << 20, 1, ""},
		"small":                 {16 << 10, 1000, ""},
		"large with one buffer": {16 << 20, 1, "-gex:obcount 1 -gex:cksum true"},
	} {
		t.Run(name, func(t *testing.T) {
			j, gpus := gpuJob(t, 2, networks+" "+c.args)
			total := c.size * c.count
			rt, dst, src := j.ranks[0], j.onGPU(1, total), j.filled(0, 1, total)
			// Until their connection has been made, copies into a GPU may use the main one.
			eventually(t, "a bulk connection for the GPU", func() bool {
				check(t, rt.Wait(bg, rt.Copy(bg, span(dst, 0, 1<<20), span(src, 0, 1<<20))))
				lanes := rt.core.Ledger.View(1).Lanes
				return len(lanes) > 1 && lanes[1].Acknowledged > 0
			})
			gpus[1].Pause()
			defer gpus[1].Resume()
			var copies []Event
			for at := 0; at < total; at += c.size {
				copies = append(copies, rt.Copy(bg, span(dst, at, at+c.size), span(src, at, at+c.size)))
			}
			eventually(t, "back-pressure from the GPU", func() bool { return j.ranks[1].core.Ledger.View(0).Paused })
			j.workBesides(8, 20_000, 2<<20)
			if !pending(rt, copies[0], time.Millisecond) {
				t.Error("a copy completed while the GPU was paused")
			}
			gpus[1].Resume()
			check(t, rt.Wait(bg, copies...))
			j.want(dst, testenv.Noise(1, total))
			check(t, errors.Join(j.close()...))
			wantNoPhrase(t, j.stderr.String(), "lost a connection")
		})
	}
}

func TestSmallOperationsCompleteWhileALargeCopyToThePeerIsHeld(t *testing.T) {
	const size = 4 << 20
	for _, args := range []string{"", "-gex:obcount 1 -gex:cksum true"} {
		simulate(t, spec{ranks: 2, args: args}, func(t *testing.T, j *job) {
			rt, dst := j.ranks[0], j.zeros(1, size)
			// The limit is for each connection, and only the large copy's reaches it.
			j.data[1].LimitReads(500_000)
			large := rt.Copy(bg, dst, j.filled(0, 1, size))
			time.Sleep(100 * time.Millisecond)
			j.workBesides(8, 20_000)
			if !pending(rt, large, time.Millisecond) {
				t.Error("the large copy was not held")
			}
			j.data[1].LimitReads(-1)
			check(t, rt.Wait(bg, large))
			j.want(dst, testenv.Noise(1, size))
		})
	}
}
