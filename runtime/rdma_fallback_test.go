package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// simulateFallback is like simulateRDMA, for ranks that can reconnect over another network (see withFallback).
func simulateFallback(t *testing.T, puts bool, test func(t *testing.T, j *job, f *fakeRDMA, cut func(rank int))) {
	t.Helper()
	f := newFakeRDMA()
	adjust, cut := f.withFallback(puts)
	simulate(t, spec{ranks: 3, simBytes: 1 << 20, adjust: adjust}, func(t *testing.T, j *job) {
		test(t, j, f, cut)
		if !j.closed {
			j.closeAfterOutages()
		}
	})
	if left := f.ranksWithMemory(); left != nil {
		t.Errorf("after Close, ranks %v have memory registered", left)
	}
}

// closeAfterOutages closes the job, and checks that it has printed nothing but notices.
func (j *job) closeAfterOutages() {
	j.t.Helper()
	check(j.t, errors.Join(j.close()...))
	if printed := j.stderr.String(); strings.Count(printed, "sluice: notice: ") != strings.Count(printed, "\n") {
		j.t.Errorf("want only notices, but the job printed:\n%s", printed)
	}
}

func (j *job) linkOf(rank, peer int) snapshot.Link { return j.ranks[rank].core.Ledger.View(peer) }

// A signaledCopy is a copy of testenv.Noise(seed, n) from rank 0 that is under way.
type signaledCopy struct {
	dst  dma.Region
	seed uint64
	path dma.Path
	done Event
}

func (j *job) startSignaled(requester int, c Counter, dst, src dma.Region, seed uint64) *signaledCopy {
	s := &signaledCopy{dst: dst, seed: seed}
	s.done = j.ranks[requester].Copy(bg, dst, j.store(src, testenv.Noise(seed, int(src.Bytes()))), Signal(c), RecordPath(&s.path))
	return s
}

// finishSignaled checks that the copies deliver their bytes, and signal once each.
func (j *job) finishSignaled(requester int, c Counter, copies []*signaledCopy) {
	j.t.Helper()
	check(j.t, j.reached(c, uint64(len(copies))))
	for _, s := range copies {
		j.want(s.dst, testenv.Noise(s.seed, int(s.dst.Bytes())))
		check(j.t, j.ranks[requester].Wait(bg, s.done))
	}
	j.wantExactly(c, requester, uint64(len(copies)))
}

func TestWritesOutliveTheirConnection(t *testing.T) {
	for name, fault := range map[string]func(f *fakeRDMA, cut func(int)){
		"reset":      func(_ *fakeRDMA, cut func(int)) { cut(1) },
		"failed put": func(f *fakeRDMA, _ func(int)) { f.with(func() { f.failPuts(func(*rdmaConn) bool { return true }) }) },
	} {
		for round := range 4 {
			requester, delivered := round%3, 2*round
			t.Run(fmt.Sprintf("%s after %d puts for rank %d", name, delivered, requester), func(t *testing.T) {
				simulateFallback(t, false, func(t *testing.T, j *job, f *fakeRDMA, cut func(int)) {
					c := j.counter(1, requester)
					f.hold(true)
					var copies []*signaledCopy
					for seed, size := range []int{writeBytes, writeBytes, 300_000, writeBytes} {
						copies = append(copies, j.startSignaled(requester, c, j.zeros(1, size), j.zeros(0, size), uint64(seed)))
					}
					for range delivered {
						synctest.Wait()
						f.with(f.deliverOne)
					}
					synctest.Wait()
					fault(f, cut)
					j.finishSignaled(requester, c, copies)
					if path := copies[3].path.String(); path != "sim" {
						t.Errorf("the last copy took %s", path)
					}

					// The puts that the network still has must not land on what comes next.
					for _, s := range copies {
						j.store(s.dst, make([]byte, s.dst.Bytes()))
					}
					f.hold(false)
					for _, s := range copies {
						j.want(s.dst, make([]byte, s.dst.Bytes()))
					}
				})
			})
		}
	}
}

func TestAfterAFallbackLargeCopiesUseABulkLane(t *testing.T) {
	simulateFallback(t, false, func(t *testing.T, j *job, f *fakeRDMA, cut func(int)) {
		dst, src := j.zeros(1, writeBytes), j.filled(0, 1, writeBytes)
		// This copy finds that UCX has no bulk lanes.
		j.copyBy("ucx", 0, span(dst, 0, 100_000), span(src, 0, 100_000))
		time.Sleep(time.Second)
		cut(0)
		j.copyBy("sim", 0, span(dst, 0, 8), span(src, 0, 8))
		j.copyBy("sim", 0, dst, src)
		j.want(dst, testenv.Noise(1, writeBytes))
		if bytes := j.linkOf(0, 1).Lane(1).Acknowledged; bytes != writeBytes || f.registrations != 0 {
			t.Errorf("the bulk lane has carried %d B, and there were %d registrations", bytes, f.registrations)
		}
		time.Sleep(5 * time.Second)
		wantPhrases(t, j.stderr.String(), "sim in place of ucx for the rest of the job")
	})
}

func TestAnInterruptedWriteKeepsItsSourceUntilItsPutsEnd(t *testing.T) {
	simulateFallback(t, false, func(t *testing.T, j *job, f *fakeRDMA, cut func(int)) {
		rt, dst := j.ranks[0], j.zeros(1, writeBytes)
		f.with(func() { f.slowToClose = true })
		e := heldWrite(j, f, 0, dst)
		cut(1)
		j.copyBy("sim", 0, j.zeros(1, 8), j.zeros(0, 8))
		safe := rt.Cancel(e)
		if !pending(rt, safe, time.Second) {
			t.Error("the source was called safe while the NIC could still read it")
		}
		f.with(func() { f.failPuts(func(*rdmaConn) bool { return true }) })
		check(t, rt.Wait(bg, safe))
		wantError(t, rt.Wait(bg, e), ErrCanceled)
		f.hold(false)
		j.want(dst, make([]byte, writeBytes))
		synctest.Wait()
		if ranks := f.ranksWithMemory(); !slices.Equal(ranks, []int{0}) {
			t.Errorf("ranks %v have memory registered, but the destination should have given up its key", ranks)
		}
	})
}

// The links reconnect again and again over a network that has RDMA writes too. Resets come at every stage of a write.
func TestWritesSurviveResetsAtEveryStage(t *testing.T) {
	simulateFallback(t, true, func(t *testing.T, j *job, f *fakeRDMA, cut func(int)) {
		const size = 2<<20 + 1
		dsts, srcs := []dma.Region{j.zeros(1, size), j.zeros(1, size)}, []dma.Region{j.zeros(0, size), j.zeros(0, size)}
		j.copyBy("ucx-put", 0, dsts[0], srcs[0])
		cut(0)
		paths := map[string]int{}
		for round := range 60 {
			requester := round % 3
			c := j.counter(1, requester)
			j.copyBy("sim", 0, span(dsts[0], 0, 8), span(srcs[0], 0, 8))
			f.hold(true)
			f.afterWrites(round/3, func() { j.data[round%2].Cut() })
			var copies []*signaledCopy
			for i := range dsts {
				copies = append(copies, j.startSignaled(requester, c, dsts[i], srcs[i], uint64(2*round+i)))
			}
			for more := true; more; {
				synctest.Wait()
				f.with(func() {
					if more = len(f.inFlight) > 0; more {
						f.deliverOne()
					}
				})
			}
			f.hold(false)
			j.finishSignaled(requester, c, copies)
			f.afterWrites(0, nil)
			paths[copies[1].path.String()]++
			time.Sleep(time.Second)
			if near, far := j.linkOf(0, 1), j.linkOf(1, 0); near.Lanes[0].Sent != far.Lanes[0].Received {
				t.Fatalf("in round %d, rank 0 counts %d B sent, and rank 1 %d B received", round, near.Lanes[0].Sent, far.Lanes[0].Received)
			}
		}
		if paths["sim"] == 0 || paths["ucx-put"] == 0 {
			t.Errorf("want both writes that were interrupted and writes that were not, but the paths were %v", paths)
		}
	})
}

func TestAFailedPutFailsALinkThatHasNoOtherNetwork(t *testing.T) {
	simulateRDMA(t, "-wd:action error", nil, func(t *testing.T, j *job, f *fakeRDMA) {
		defer j.abandon()
		rt, dst := j.ranks[0], j.zeros(1, writeBytes)
		e := heldWrite(j, f, 0, dst)
		f.with(func() { f.failPuts(func(*rdmaConn) bool { return true }) })
		err := rt.Wait(bg, e)
		wantPhrases(t, verdictOf(t, err, watchdog.LinkFailed).String(), "an RDMA write failed")
		check(t, rt.Wait(bg, MemorySafe(err)))
		f.hold(false)
		j.want(dst, make([]byte, writeBytes))
	})
}

func TestGPUDirectCopiesOutliveTheirConnection(t *testing.T) {
	const size = 3 << 20
	f := newFakeRDMA()
	adjust, cut := f.withFallback(false)
	j, gpus := gpuJobOf(t, spec{ranks: 2, nodes: 2, simBytes: 1 << 20, adjust: adjust})
	f.with(func() { f.gpus = gpus })
	j.relay("gpudirect")
	c := j.counter(1, 0)
	f.hold(true)
	copies := []*signaledCopy{
		j.startSignaled(0, c, j.onGPU(1, size), j.onGPU(0, size), 1),
		j.startSignaled(0, c, j.onGPU(1, size), j.zeros(0, size), 2),
		j.startSignaled(0, c, j.zeros(1, size), j.onGPU(0, size), 3),
	}
	eventually(t, "a put", func() (some bool) {
		f.with(func() { some = len(f.inFlight) > 0 })
		return some
	})
	cut(1)
	j.finishSignaled(0, c, copies)
	for _, s := range copies {
		if s.path.String() != "staged-sim" {
			t.Errorf("the copy to %v took %v", s.dst, s.path)
		}
	}
	j.relay("staged-sim")
	j.closeAfterOutages()
}
