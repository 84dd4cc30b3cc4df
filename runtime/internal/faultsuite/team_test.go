//go:build cgo

package faultsuite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/watchdog"
)

const (
	// reductionsPerStep all-reduces are chained in each step, so that most faults occur inside one.
	reductionsPerStep = 3
	// lastTeamSteps is how many steps the team after the last fault takes.
	lastTeamSteps = 3
)

// A team is the ranks that none of the first few faults has hit. They work in steps, beside their workers, until the next
// fault. In each step they have large all-reduces, and each sends a message and a signaled copy to the next member.
type team struct {
	*Rank
	// faults counts the faults before the team, and index is this rank's place among the members.
	faults, index int
	members       []int
	group         *runtime.Group
	// random gives the same numbers on all members.
	random *rand.Rand
	// sources holds each member's source, in two arrangements: all in allocated memory, and in any memory.
	sources [2][]end
	sums    [2][]byte
	// results, by kind of memory, and message are this rank's destinations.
	results [kinds]dma.Region
	message dma.Region
}

// An inbox is where a member of a team gets its signaled copies.
type inbox struct {
	Region   dma.Region
	Arrivals runtime.Counter
}

func (s scenario) teamAfter(faults int) (members []int) {
	for rank := range s.Ranks {
		if !slices.ContainsFunc(s.Faults[:faults], func(f fault) bool { return f.Victim == rank }) {
			members = append(members, rank)
		}
	}
	return members
}

// newInboxes returns this rank's inbox for each team that it may be a member of.
func (r *Rank) newInboxes() (inboxes []inbox) {
	for faults := range len(r.Faults) + 1 {
		members := r.teamAfter(faults)
		if at := slices.Index(members, r.rt.Rank()); at >= 0 {
			feeder := members[(at+len(members)-1)%len(members)]
			inboxes = append(inboxes, inbox{r.newRegion(allocated, slotBytes), testenv.Must(r.rt.NewCounter("inbox", feeder))})
		}
	}
	return inboxes
}

// StartTeam waits for the previous team to end, and then for the first step of the team that follows some faults.
func (r *Rank) StartTeam(faults int, _ *bool) error {
	err := r.await(func() string {
		if r.working > workers {
			return "the previous team to end"
		}
		return ""
	})
	members := r.teamAfter(faults)
	if err != nil || !slices.Contains(members, r.rt.Rank()) {
		return err
	}
	t := r.newTeam(faults, members)
	succeeded := t.step(1)
	if !succeeded {
		return fmt.Errorf("the team %v has failed without a fault", members)
	}
	r.locked(func() { r.working++ })
	go t.run()
	return nil
}

func (r *Rank) newTeam(faults int, members []int) *team {
	t := &team{
		Rank: r, faults: faults, index: slices.Index(members, r.rt.Rank()), members: members,
		group: testenv.Must(r.rt.Group("team", members...)), random: rand.New(rand.NewPCG(r.Seed, uint64(1000+faults))),
	}
	// A GPU's error takes no rank out of the job, so nothing would end the waits for a member that had left the team.
	usable := kinds
	if slices.ContainsFunc(r.Faults[faults:], func(f fault) bool { return f.Cause == watchdog.GPUError }) {
		usable = onGPU
	}
	for i := range t.sources {
		t.sums[i] = make([]byte, slotBytes)
		for _, rank := range members {
			source := end{rank, kind(i * t.random.IntN(int(usable)))}
			t.sources[i] = append(t.sources[i], source)
			for at, b := range source.contents() {
				t.sums[i][at] += b
			}
		}
	}
	for _, k := range []kind{allocated, t.sources[1][t.index].kind} {
		t.results[k] = r.newRegion(k, slotBytes)
	}
	t.message = r.newRegion(allocated, slotBytes)
	return t
}

// run takes steps until one fails, or the members agree that the next fault's burst is over.
func (t *team) run() {
	defer t.locked(func() { t.working-- })
	for number := 2; ; number++ {
		var done int
		t.locked(func() {
			if t.expected > t.faults && time.Now().After(t.burstUntil) || t.faults == len(t.Faults) && number > lastTeamSteps {
				done = 1
			}
		})
		// This also keeps a member from writing an inbox before its owner has checked it.
		done, err := runtime.AllReduce(bg, t.group, done, runtime.Min)
		if err != nil {
			t.checkFailure(&operation{name: "the team's vote", team: t.sources[0]}, err)
		}
		if err != nil || done == 1 {
			return
		}
		succeeded := t.step(number)
		if !succeeded {
			return
		}
	}
}

// A teamCall is one call of a step. If it has a destination, that must hold want afterwards.
type teamCall struct {
	*operation
	event         runtime.Event
	dst           dma.Region
	want          []byte
	isCounterWait bool
}

// step reports whether all its calls succeeded.
func (t *team) step(number int) bool {
	ctx, cancel := context.WithTimeout(bg, timeLimit)
	defer cancel()
	calls := t.submitStep(ctx, number)
	succeeded := true
	for i, c := range calls {
		var safe runtime.Event
		// A member that has left the team will not match a call. It has left only if the all-reduces fail here.
		if !succeeded && i >= reductionsPerStep {
			safe = t.rt.Cancel(c.event)
		}
		err := t.rt.Wait(ctx, c.event)
		if err == nil {
			t.checkData(ctx, c)
			continue
		}
		succeeded = false
		// The other end may have canceled its call first.
		if !errors.Is(err, runtime.ErrCanceled) || i < reductionsPerStep || !t.hasBurstBegun() {
			t.checkFailure(c.operation, err)
		}
		t.watchSafety(c.operation, func() { t.keepUntouched(c) }, safe, runtime.MemorySafe(err))
	}
	return succeeded
}

func (t *team) hasBurstBegun() (begun bool) {
	t.locked(func() { begun = t.expected > t.faults })
	return begun
}

func (t *team) submitStep(ctx context.Context, number int) (calls []teamCall) {
	arrangement, size := t.random.IntN(len(t.sources)), len(t.members)
	sources := t.sources[arrangement]
	own, left, right := sources[t.index], sources[(t.index+size-1)%size], sources[(t.index+1)%size]
	part := func(n int) (src dma.Region, at int) {
		at = t.random.IntN(slotBytes - n + 1)
		return span(t.memories[own.rank].Sources[own.kind], at, n), at
	}
	add := func(name string, needs []end, e runtime.Event, dst dma.Region, want []byte) {
		name = fmt.Sprintf("%s in step %d of the team with %v", name, number, sources)
		calls = append(calls, teamCall{operation: &operation{name: name, team: needs}, event: e, dst: dst, want: want})
	}

	var reduced runtime.Event
	for i := range reductionsPerStep {
		n := slotBytes - t.random.IntN(slotBytes/2)
		src, at := part(n)
		dst := span(t.results[own.kind], 0, n)
		reduced = t.group.AllReduce(ctx, dst, src, runtime.Sum, runtime.After(reduced))
		if i < reductionsPerStep-1 {
			dst = dma.Region{} // The next all-reduce overwrites it.
		}
		add("an all-reduce", sources, reduced, dst, t.sums[arrangement][at:][:n])
	}

	n := 1 + t.random.IntN(pick(t.random, 64, 20<<10, slotBytes))
	src, at := part(n)
	want, message := left.contents()[at:][:n], span(t.message, 0, n)
	in, out := t.memories[own.rank].Inboxes[t.faults], t.memories[right.rank].Inboxes[t.faults]
	add("the receive", []end{left, own}, t.rt.Receive(ctx, left.rank, t.faults, message), message, want)
	add("the send", []end{own, right}, t.rt.Send(ctx, right.rank, t.faults, src), dma.Region{}, nil)
	add("the signaled copy", []end{own, right}, t.rt.Copy(ctx, span(out.Region, 0, n), src, runtime.Signal(out.Arrivals)), dma.Region{}, nil)
	add("the wait for the counter", []end{left, own}, t.rt.Reached(ctx, in.Arrivals, uint64(number)), span(in.Region, 0, n), want)
	calls[len(calls)-1].isCounterWait = true
	return calls
}

func (t *team) checkData(ctx context.Context, c teamCall) {
	if c.dst == (dma.Region{}) {
		return
	}
	got, err := runtime.Slice[byte](t.rt, c.dst)
	if err != nil {
		// The region is on the GPU.
		got = make([]byte, len(c.want))
		buffer := testenv.Must(runtime.Attach(t.rt, got))
		err = errors.Join(t.rt.Wait(ctx, t.rt.Copy(ctx, buffer, c.dst)), t.rt.Detach(ctx, buffer))
	}
	if err != nil {
		t.checkFailure(&operation{name: "reading the result of " + c.name, team: []end{{t.rt.Rank(), onGPU}}}, err)
	} else if !bytes.Equal(got, c.want) {
		t.problem("%v succeeded with wrong bytes", c)
	}
}

// keepUntouched clears the host memory of a failed call, which has been declared safe. Close checks that it stays clear.
// A wait for a counter is left out, because canceling it does not stop the feeder.
func (t *team) keepUntouched(c teamCall) {
	t.locked(func() {
		if t.isEvicted() || t.closing || c.isCounterWait {
			return
		}
		if memory, err := runtime.Slice[byte](t.rt, c.dst); err == nil {
			clear(memory)
			t.untouched[c.operation] = memory
		}
	})
}
