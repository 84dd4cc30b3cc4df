package runtime

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/collective/plan"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestScratchMemoryIsNotChargedToTheApplication(t *testing.T) {
	for _, nodes := range []int{1, 4} {
		simulate(t, spec{ranks: 4, nodes: nodes, simBytes: 1 << 20, args: "-ll:csize 2"}, func(t *testing.T, j *job) {
			// The two regions take all that a rank may allocate, before the call and after it.
			for range 2 {
				c := j.plainCall("AllReduce", allocated, 1<<18)
				c.run(j)
				wantError(t, errorOf(Alloc[byte](j.ranks[0], j.ranks[0].HostMemory(), 4096)), ErrOutOfMemory, "-ll:csize")
				c.free(j)
			}
		})
	}
}

// Each round has a group of its own, with calls that succeed, fail and wait. A channel, a pin or a credit that one of
// them kept would show as live memory, as a Detach that does not return, or as a stall.
func TestCollectivesOnRegionsLeaveNothingBehind(t *testing.T) {
	testenv.SkipUnderRace(t)
	for _, nodes := range []int{1, 4} {
		simulate(t, spec{ranks: 4, nodes: nodes, simBytes: 64 << 10, args: "-ll:inflight 16"}, func(t *testing.T, j *job) {
			var calls []*collectiveCall
			for i, kind := range collectiveKinds {
				calls = append(calls, j.plainCall(kind, []storage{allocated, attached}[i%2], 2500))
			}
			calls = append(calls, j.plainCall("AllReduce", attached, largeElements), j.plainCall("Broadcast", allocated, largeElements))
			rounds := func(from, to int, cancel bool) {
				for round := from; round < to; round++ {
					c := calls[round%len(calls)]
					c.group = fmt.Sprint("round ", round)
					gate := j.ranks[0].NewUserEvent("")
					events := c.startAll(j, 0, After(gate.Event()))
					if cancel && round%5 == 0 {
						j.ranks[0].Cancel(gate.Event())
						wantError(t, errors.Join(j.waitEach(events)...), ErrCanceled)
					} else {
						j.ranks[0].Trigger(bg, gate)
						check(t, errors.Join(j.waitEach(events)...))
					}
				}
				synctest.Wait()
			}
			// The first rounds fill the pools. A rank remembers failures, so there are none while memory is measured.
			rounds(0, 720, true)
			// At any time, a rank may add a read buffer for one more thread. It takes many rounds to tell that from a leak.
			const measured, bytesPerRound = 4800, 400
			before := liveBytes()
			rounds(720, 720+measured, false)
			if grown := int64(liveBytes() - before); grown > measured*bytesPerRound {
				t.Errorf("on %d hosts, the live memory grew by %d B", nodes, grown)
			}
			for _, c := range calls {
				c.free(j)
			}
			for _, rt := range j.ranks {
				channels := reflect.ValueOf(rt.world.engine).Elem().FieldByName("channels").Len()
				if left := rt.core.Ledger.Snapshot().Unfinished; left != 0 || channels > 1 {
					t.Errorf("rank %d has %d operations and %d channels left", rt.Rank(), left, channels)
				}
			}
		})
	}
}

// Under a cap, a rank asks how much room is left before it allocates scratch memory.
func TestRepeatedTransfersReuseTheirScratchMemory(t *testing.T) {
	asked := 0
	simulate(t, spec{ranks: 4, simBytes: 1 << 20, adjust: func(rank int, env *environment) {
		if rank == 0 {
			env.memory.Caps = func() []cgroup.Cap {
				asked++
				return []cgroup.Cap{{Dir: "/job", LimitBytes: 1 << 30, RoomBytes: 100 << 20}}
			}
		}
	}}, func(t *testing.T, j *job) {
		c := j.plainCall("AllReduce", attached, 1<<18)
		c.run(j)
		first := asked
		for range 5 {
			c.run(j)
		}
		if first == 0 || asked != first {
			t.Errorf("rank 0 asked for room %d times in the first call, and %d times in five more", first, asked-first)
		}
	})
}

// Every link delivers the same number of bytes at a time, so the test counts bytes and needs no clock.
func TestLargeAllReduceDoesNotHoldUpASmallCopy(t *testing.T) {
	shareCores(t)
	const stepBytes, elements = 64 << 10, 4 << 20
	for _, ranks := range []int{2, 4} {
		simulate(t, spec{ranks: ranks, simBytes: stepBytes, args: noTimeouts}, func(t *testing.T, j *job) {
			rt, dst, src := j.ranks[0], j.zeros(1, 8), j.filled(0, 1, 8)
			check(t, errors.Join(j.allToAll(8, false)...))
			step := func() {
				j.limitReads(stepBytes)
				synctest.Wait()
			}
			received := func() uint64 { return j.ranks[1].core.Ledger.View(0).Received }
			var events []Event
			j.limitReads(0)
			for rank, member := range j.ranks {
				r := regionAt[float32](j, location{rank, allocated}, elements)
				events = append(events, member.World().AllReduce(bg, r, r, Sum))
			}
			copies, untilArrival, untilEvent := 0, uint64(0), uint64(0)
			for ; pending(rt, events[0], 1); copies++ {
				for range 1 + copies%7 {
					step()
				}
				j.store(dst, make([]byte, 8))
				before, copied := received(), rt.Copy(bg, dst, src)
				for slices.Max(j.load(dst)) == 0 {
					step()
				}
				untilArrival = max(untilArrival, received()-before)
				for pending(rt, copied, 1) {
					step()
				}
				untilEvent = max(untilEvent, received()-before)
			}
			j.limitReads(-1)
			check(t, errors.Join(j.waitEach(events)...))
			t.Logf("with %d ranks, at most %d B passed a copy before it arrived, and %d B before its event", ranks, untilArrival, untilEvent)
			// The link's own buffer and the last step add to a chunk. The acknowledgement may wait for one in the other
			// direction.
			if limit := uint64(plan.ChunkBytes + 2*stepBytes); untilArrival > limit || untilEvent > 2*limit || copies < 5 {
				t.Errorf("that is more than a chunk each way, or %d copies are too few to tell", copies)
			}
		})
	}
}

func TestSmallCollectivesAllocateNothing(t *testing.T) {
	testenv.SkipUnderRace(t)
	for _, nodes := range []int{1, 3} {
		j := newJob(t, spec{ranks: 3, nodes: nodes})
		for _, kind := range collectiveKinds {
			c, events, least := j.plainCall(kind, allocated, 2), make([]Event, len(j.ranks)), math.Inf(1)
			if kind == "AllToAllV" {
				continue // It keeps a copy of its counts.
			}
			// The watchdog allocates at its ticks, which fall in only some of the runs.
			for i := 0; i < 100 && least > 0; i++ {
				least = min(least, testing.AllocsPerRun(1, func() {
					for rank, rt := range j.ranks {
						events[rank] = c.start(rt)
					}
					for rank, rt := range j.ranks {
						check(t, rt.Wait(bg, events[rank]))
					}
				}))
			}
			if least != 0 {
				t.Errorf("%s on %d hosts makes %v allocations", kind, nodes, least)
			}
		}
	}
}

// Calls that have waited for their preconditions have their exchanges side by side, and not in the group's order.
func TestCollectivesThatBecomeReadyTogetherHoldLittleMemory(t *testing.T) {
	testenv.SkipUnderRace(t)
	simulate(t, spec{ranks: 2, nodes: 2, simBytes: 1 << 20}, func(t *testing.T, j *job) {
		c, gate := j.plainCall("AllReduce", allocated, 32<<10), j.ranks[0].NewUserEvent("gate")
		var calls [][]Event
		for range 400 {
			calls = append(calls, c.startAll(j, 0, After(gate.Event())))
		}
		synctest.Wait()
		before := liveBytes()
		j.limitReads(0)
		j.ranks[0].Trigger(bg, gate)
		synctest.Wait()
		if grown := int64(liveBytes() - before); grown > 16<<20 {
			t.Errorf("the live memory grew by %d B", grown)
		}
		j.limitReads(-1)
		for _, events := range calls {
			check(t, errors.Join(j.waitEach(events)...))
		}
		c.apply()
		c.verify(j)
	})
}

func TestAllGatherOfSmallBlocksNeedsFewLinks(t *testing.T) {
	const ranks = 24
	simulate(t, spec{ranks: ranks, nodes: ranks, simBytes: 1 << 20}, func(t *testing.T, j *job) {
		j.plainCall("AllGather", allocated, 2000).run(j)
		j.all(func(rt *Runtime) error {
			values, err := AllGather(bg, rt.World(), testenv.Noise(uint64(rt.Rank()), 400*rt.Rank()))
			for rank, value := range values {
				if !slices.Equal(value, testenv.Noise(uint64(rank), 400*rank)) {
					return fmt.Errorf("the value of rank %d is wrong", rank)
				}
			}
			return err
		})
		links := 0
		for rank := range ranks {
			if j.ranks[0].core.Ledger.View(rank).Received > 0 {
				links++
			}
		}
		if links > ranks/2 {
			t.Errorf("rank 0 has links to %d of %d ranks", links, ranks)
		}
	})
}
