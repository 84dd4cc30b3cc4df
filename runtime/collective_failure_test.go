package runtime

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// onEachCollective runs a test for each kind of collective, eager and large, on ranks that share a host and on ranks
// that do not. After each, the group must still work.
func onEachCollective(t *testing.T, test func(t *testing.T, j *job, c *collectiveCall, large bool)) {
	shareCores(t)
	const ranks = 5
	for _, nodes := range []int{1, ranks} {
		for _, kind := range collectiveKinds {
			t.Run(fmt.Sprintf("%s on %d hosts", kind, nodes), func(t *testing.T) {
				simulate(t, spec{ranks: ranks, nodes: nodes, simBytes: 1 << 20, adjust: withCores(ranks)}, func(t *testing.T, j *job) {
					check(t, errors.Join(j.allToAll(8, false)...))
					for _, elements := range []int{eagerElements, largeElements} {
						test(t, j, j.plainCall(kind, allocated, elements), elements == largeElements && kind != "StartBarrier")
						j.plainCall(kind, allocated, elements).run(j)
					}
				})
			})
		}
	}
}

// startAll makes a call on all ranks. Only one of them passes the options.
func (c *collectiveCall) startAll(j *job, rank int, options ...OpOption) (events []Event) {
	for _, rt := range j.ranks {
		if rt.Rank() == rank {
			events = append(events, c.start(rt, options...))
		} else {
			events = append(events, c.start(rt))
		}
	}
	return events
}

// waitEach returns the result of each rank's event.
func (j *job) waitEach(events []Event) []error {
	return j.each(func(rank int) error { return j.ranks[rank].Wait(bg, events[rank]) })
}

// limitReads lets each simulated link deliver only some more bytes. A negative number removes the limit.
func (j *job) limitReads(bytes int) {
	for _, endpoint := range j.data {
		endpoint.LimitReads(bytes)
	}
}

// overwrite gives a member's allocations new contents, as an application that reuses them would.
func (m *collectiveMember) overwrite(j *job) {
	for _, o := range m.allocations() {
		o.cells = testenv.Noise(7, len(o.cells))
		j.store(o.whole, o.cells)
	}
}

func (m *collectiveMember) verify(j *job) {
	j.t.Helper()
	for _, o := range m.allocations() {
		j.want(o.whole, o.cells)
	}
}

func TestNoCollectiveStartsBeforeEveryPreconditionHasFired(t *testing.T) {
	onEachCollective(t, func(t *testing.T, j *job, c *collectiveCall, _ bool) {
		gate := j.ranks[0].NewUserEvent("gate")
		events := c.startAll(j, 2, After(gate.Event()))
		// A later call does not wait for it.
		j.plainCall("AllReduce", allocated, largeElements).run(j)
		for rank, rt := range j.ranks {
			if !pending(rt, events[rank], time.Millisecond) {
				t.Errorf("the call has ended on rank %d", rank)
			}
		}
		c.verify(j)
		j.ranks[0].Trigger(bg, gate)
		check(t, errors.Join(j.waitEach(events)...))
		c.apply()
		c.verify(j)
	})
}

func TestFailedPreconditionFailsACollectiveEverywhere(t *testing.T) {
	onEachCollective(t, func(t *testing.T, j *job, c *collectiveCall, _ bool) {
		for rank, early := range []bool{true, false} {
			rt := j.ranks[rank]
			failed, gate := rt.Copy(bg, j.zeros(0, 1), j.zeros(0, 2), Label("load")), rt.NewUserEvent("gate")
			if early {
				rt.Trigger(bg, gate, After(failed))
			}
			events := c.startAll(j, rank, After(gate.Event()))
			if !early {
				synctest.Wait()
				rt.Trigger(bg, gate, After(failed))
			}
			for other, err := range j.waitEach(events) {
				wantError(t, err, ErrInvalid, `"load"`)
				if other != rank {
					wantPhrases(t, err.Error(), fmt.Sprintf(": rank %d: ", rank))
				}
			}
			c.verify(j)
		}
	})
}

func TestCancelBeforeTheStartFailsACollectiveEverywhere(t *testing.T) {
	onEachCollective(t, func(t *testing.T, j *job, c *collectiveCall, _ bool) {
		for _, canceler := range []int{3, 0} {
			never := j.ranks[1].NewUserEvent("never")
			events := c.startAll(j, 3, After(never.Event()))
			synctest.Wait()
			check(t, endsSoon(t, j.ranks[canceler], j.ranks[canceler].Cancel(events[3])))
			for rank, rt := range j.ranks {
				wantError(t, endsSoon(t, rt, events[rank]), ErrCanceled)
			}
			c.verify(j)
			j.ranks[1].Cancel(never.Event())
		}
	})
}

// stages are numbers of bytes that each link delivers before something happens to a collective. They stop it in each of
// its exchanges, and early and late in its transfer.
var stages = []int{0, 200, 400, 600, 900, 30_000, 100_000}

func TestCancelAtAnyStageLeavesTheMembersInAgreement(t *testing.T) {
	onEachCollective(t, func(t *testing.T, j *job, c *collectiveCall, large bool) {
		for i, bytes := range stages {
			rank := i % len(j.ranks)
			rt := j.ranks[rank]
			j.limitReads(bytes)
			events := c.startAll(j, -1)
			synctest.Wait()
			safe := rt.Cancel(events[rank])
			result := endsSoon(t, rt, events[rank])
			j.limitReads(-1)
			check(t, rt.Wait(bg, safe))
			c.apply()
			if result != nil {
				wantError(t, result, ErrCanceled)
				c.members[rank].overwrite(j)
			}
			errs := slices.Delete(j.waitEach(events), rank, rank+1)
			for _, err := range errs {
				if errs[0] != nil || large && bytes == 0 {
					wantError(t, err, ErrCanceled, fmt.Sprint("rank ", rank))
				} else {
					check(t, err)
				}
			}
			synctest.Wait()
			c.members[rank].verify(j)
			if errs[0] == nil {
				c.verify(j)
			}
			c.eachAllocation(func(o *operand) { j.store(o.whole, o.cells) })
		}
	})
}

func TestFreedRegionFailsACollectiveEverywhere(t *testing.T) {
	onEachCollective(t, func(t *testing.T, j *job, c *collectiveCall, large bool) {
		elements := eagerElements
		if large {
			elements = largeElements
		}
		for _, rank := range []int{1, c.root} {
			for i := range c.members[rank].allocations() {
				c := j.plainCall(c.kind, allocated, elements)
				check(t, j.ranks[rank].Free(c.members[rank].allocations()[i].whole))
				for _, err := range j.waitEach(c.startAll(j, -1)) {
					wantError(t, err, ErrHandle, fmt.Sprint("rank ", rank))
				}
			}
		}
	})
}

// Some members may have their result by then. None may get a wrong one, or wait for a member that has given up.
func TestSourceThatIsFreedBetweenTwoStepsEndsTheCallEverywhere(t *testing.T) {
	simulate(t, spec{ranks: 4}, func(t *testing.T, j *job) {
		defer j.abandon() // Close would wait for a call that never ends.
		check(t, errors.Join(j.allToAll(8, false)...))
		for _, kind := range []collectiveKind{"AllReduce", "AllGather", "AllToAll", "AllToAllV"} {
			for _, late := range []int{-1, 3} {
				c, gate := j.plainCall(kind, allocated, eagerElements), j.ranks[3].NewUserEvent("gate")
				j.limitReads(0)
				events := c.startAll(j, late, After(gate.Event()))
				synctest.Wait()
				check(t, j.ranks[0].Free(c.members[0].src.whole))
				j.limitReads(-1)
				j.ranks[3].Trigger(bg, gate)
				c.apply()
				for rank, rt := range j.ranks {
					if err := endsSoon(t, rt, events[rank]); err != nil || rank == 0 {
						wantError(t, err, ErrHandle, "source")
					} else {
						c.members[rank].verify(j)
					}
				}
			}
		}
	})
}

func TestRegionThatIsFreedDuringATransferFailsItEverywhere(t *testing.T) {
	for _, kind := range []collectiveKind{"AllReduce", "Broadcast", "AllGather", "AllToAllV"} {
		simulate(t, spec{ranks: 4, simBytes: 1 << 20}, func(t *testing.T, j *job) {
			c := j.plainCall(kind, allocated, 2*largeElements)
			j.limitReads(20_000)
			events := c.startAll(j, -1)
			synctest.Wait()
			freed := c.members[0].dst
			check(t, j.ranks[0].Free(freed.whole))
			next := j.filled(0, 3, len(freed.cells))
			j.limitReads(-1)
			for _, err := range j.waitEach(events) {
				wantError(t, err, ErrHandle, "rank 0")
			}
			j.want(next, testenv.Noise(3, len(freed.cells)))
			j.plainCall(kind, allocated, largeElements).run(j)
		})
	}
}

func TestFaultingMemoryFailsACollective(t *testing.T) {
	onEachCollective(t, func(t *testing.T, j *job, c *collectiveCall, large bool) {
		dst, src := c.members[c.root].dst, c.members[c.root].src
		for _, o := range c.members[c.root].allocations() {
			sound := o.Region
			bad, detach := attachDamagedLike(t, j.ranks[c.root], sound)
			o.Region = bad
			for rank, err := range j.waitEach(c.startAll(j, -1)) {
				// An eager collective writes its destination after its only exchange, so the others cannot learn of a fault.
				if isSource := o == src || src == nil && o == dst; large || isSource || rank == c.root {
					wantError(t, err, ErrInvalid, "the memory that rank 4 attached cannot be")
				}
			}
			detach()
			o.Region = sound
		}
	})
}

func TestLackOfScratchMemoryFailsACollectiveEverywhere(t *testing.T) {
	for _, nodes := range []int{1, 5} {
		var full atomic.Bool
		simulate(t, spec{ranks: 5, nodes: nodes, adjust: func(rank int, env *environment) {
			env.memory.Caps = func() []cgroup.Cap {
				if rank == 2 && full.Load() {
					return []cgroup.Cap{{Dir: "/job", LimitBytes: 1 << 30}}
				}
				return []cgroup.Cap{{Dir: "/job", LimitBytes: 1 << 30, RoomBytes: 100 << 20}}
			}
		}}, func(t *testing.T, j *job) {
			c := j.plainCall("AllReduce", allocated, 10*largeElements)
			full.Store(true)
			for _, err := range j.waitEach(c.startAll(j, -1)) {
				wantError(t, err, ErrOutOfMemory, "scratch memory", "rank 2", "control group /job")
			}
			full.Store(false)
			c.run(j)
		})
	}
}

// attachDamagedLike returns a region of int32 with the size of another. Accesses to its end fault.
func attachDamagedLike(t *testing.T, rt *Runtime, like dma.Region) (r dma.Region, detach func()) {
	n := int(like.Bytes())
	memory := must(unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	r = must(Attach(rt, unsafe.Slice((*int32)(unsafe.Pointer(&memory[0])), n/4)))
	check(t, inaccessible(nil, memory, n/2&^(os.Getpagesize()-1)))
	return r, func() { check(t, errors.Join(rt.Detach(bg, r), unix.Munmap(memory))) }
}

// A program that chains collectives on one region looks only at the error of the last.
func TestCollectiveInheritsTheUnsafeMemoryOfOneThatItDependsOn(t *testing.T) {
	simulate(t, spec{ranks: 3, nodes: 1, args: "-wd:action error -wd:timeout 10", adjust: victim(2)}, func(t *testing.T, j *job) {
		rt, data := j.ranks[0], j.zeros(0, 1<<20)
		j.hold(2, true)
		var last Event
		for range 3 {
			last = rt.World().AllReduce(bg, data, data, Sum, After(last))
		}
		err := rt.Wait(bg, last)
		verdictOf(t, err, watchdog.PeerStalled)
		if !pending(rt, MemorySafe(err), time.Minute) {
			t.Error("the memory is safe while the stopped rank may still write it")
		}
		j.kill(2)
		check(t, rt.Wait(bg, MemorySafe(err)))
		j.abandon()
	})
}
