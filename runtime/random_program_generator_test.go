package runtime

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/dma"
)

// A program is a random but correct program. Each rank's main function and each task is a thread, which derives new
// values from the values that it can see, and knows what they must hold.
type program struct {
	j *job
	// If gates is set, threads may submit operations before the trigger that those operations wait for.
	gates bool
	// If mistake is set, the culprit's main function calls it before the collectives of faultPhase.
	mistake             func(*thread) (leaves bool)
	culprit, faultPhase int

	mu     sync.Mutex
	values []value
	errs   []error
	// sleeps holds the start and the end of each sleep. firstRefusal is when a submit first failed with ErrLimit.
	// provedAt is when a submit first failed that provably could never have been admitted.
	sleeps                 [][2]time.Time
	firstRefusal, provedAt time.Time
}

const (
	programPhases = 3
	// longestSleep is more than the watchdog waits before it refuses a submit.
	longestSleep = 8 * time.Second
)

// A value is a region of 2 x 2 numbers, which holds Want once Ready has fired.
type value struct {
	Region dma.Region
	Ready  Event
	Want   [4]int64
}

type thread struct {
	*program
	ctx   context.Context
	rt    *Runtime
	rng   *rand.Rand
	depth int
	seen  []value
	// gated counts the thread's operations that wait for a trigger which the thread has yet to submit.
	gated int
}

func (p *program) note(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.errs = append(p.errs, err)
	}
}

func (s *thread) anyRank() *Runtime { return s.j.ranks[s.rng.IntN(len(s.j.ranks))] }
func (s *thread) pick() value       { return s.seen[s.rng.IntN(len(s.seen))] }

// region allocates on a random rank. That fails only after a verdict has ended the job, and operations then refuse the
// zero region that it returns.
func (s *thread) region(shape ...int) dma.Region {
	owner := s.anyRank()
	r, err := Alloc[int64](owner, owner.HostMemory(), shape...)
	s.note(err)
	return r
}

// submit calls f, and records whether the submit was refused and whether that was unavoidable. A refusal is unavoidable
// if the submit waited behind its own thread's gate, and no other thread had anything left to do.
func (s *thread) submit(f func() Event) Event {
	began := time.Now()
	e := f()
	if time.Since(began) == 0 {
		return e
	}
	ended, cancel := context.WithCancel(bg)
	cancel()
	if !errors.Is(s.rt.Wait(ended, e), ErrLimit) {
		return e
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.firstRefusal.IsZero() {
		s.firstRefusal = time.Now()
	}
	slept := slices.ContainsFunc(s.sleeps, func(sleep [2]time.Time) bool { return time.Since(sleep[0]) > 0 && time.Since(sleep[1]) < time.Second })
	if s.provedAt.IsZero() && s.gated > 0 && !slept {
		s.provedAt = time.Now()
	}
	return e
}

func (s *thread) add(v value) value {
	s.seen = append(s.seen, v)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values = append(s.values, v)
	return v
}

func (s *thread) fill(after ...Event) {
	n, dst := s.rng.Int64N(1000), s.region(2, 2)
	s.add(value{dst, s.submit(func() Event { return Fill(s.ctx, s.rt, dst, n, After(after...)) }), [4]int64{n, n, n, n}})
}

// derive submits one of the kinds of copy from src.
func (s *thread) derive(src value, after ...Event) value {
	ctx, rt, dst, w := s.ctx, s.rt, s.region(2, 2), src.Want
	swapped, ready := [4]int64{w[2], w[3], w[0], w[1]}, After(append(after, src.Ready)...)
	made := func(want [4]int64, f func() Event) value { return s.add(value{dst, s.submit(f), want}) }
	switch kind := s.rng.IntN(8); kind {
	case 0:
		transposed, err := src.Region.Transpose()
		s.note(err)
		return made([4]int64{w[0], w[2], w[1], w[3]}, func() Event { return rt.Copy(ctx, dst, transposed, ready) })
	case 1:
		return made(swapped, func() Event {
			return rt.CopyBlocks(ctx, dst, src.Region, []dma.Block{{Dst: 0, Src: 1, Count: 1}, {Dst: 1, Src: 0, Count: 1}}, ready)
		})
	case 2:
		return made(w, func() Event { return rt.CopyFields(ctx, []dma.Region{dst}, []dma.Region{src.Region}, ready) })
	case 3, 4:
		index, err := Attach(rt, []int64{1, 0})
		s.note(err)
		if kind == 3 {
			return made(swapped, func() Event { return rt.Gather(ctx, dst, src.Region, index, ready) })
		}
		return made(swapped, func() Event { return rt.Scatter(ctx, dst, src.Region, index, ready) })
	case 5:
		return made(w, func() Event { return Reduce[int64](ctx, rt, dst, src.Region, Sum, ready) })
	case 6:
		if plan, err := rt.PlanCopy(dst, src.Region); err == nil {
			return made(w, func() Event { return plan.Start(ctx, ready) })
		}
	}
	return made(w, func() Event { return rt.Copy(ctx, dst, src.Region, ready) })
}

// spawn runs body as a task on a random rank. The new thread sees the values that this one has seen so far.
func (s *thread) spawn(body func(*thread) error, after ...Event) Event {
	child := &thread{program: s.program, rng: rand.New(rand.NewPCG(s.rng.Uint64(), 0)), depth: s.depth + 1, seen: slices.Clone(s.seen)}
	rank := s.anyRank().Rank()
	return s.submit(func() Event {
		return spawnFunc(s.ctx, s.rt, rank, func(ctx context.Context, rt *Runtime) error {
			child.ctx, child.rt = ctx, rt
			return body(child)
		}, After(after...))
	})
}

// relay spawns a task that takes some random steps, and then copies src.
func (s *thread) relay(src value, after ...Event) {
	dst, steps := s.region(2, 2), s.rng.IntN(5)
	s.add(value{dst, s.spawn(func(task *thread) error {
		task.steps(steps)
		return task.rt.Wait(task.ctx, task.submit(func() Event { return task.rt.Copy(task.ctx, dst, src.Region, After(src.Ready)) }))
	}, after...), src.Want})
}

func (s *thread) sleep() {
	d := time.Duration(s.rng.Int64N(int64(longestSleep))) >> (3 * s.rng.IntN(4))
	s.mu.Lock()
	s.sleeps = append(s.sleeps, [2]time.Time{time.Now(), time.Now().Add(d)})
	s.mu.Unlock()
	time.Sleep(d)
}

func (s *thread) verify(v value) {
	err := s.rt.Wait(s.ctx, v.Ready)
	if err == nil && s.mistake == nil {
		if got := s.j.load(v.Region); !slices.Equal(got, bytesOf(v.Want[:])) {
			err = fmt.Errorf("%v holds %v, not %v", v.Region, got, v.Want)
		}
	}
	s.note(err)
}

func (s *thread) steps(n int) {
	for range n {
		kind, src := s.rng.IntN(12), s.pick()
		switch {
		case kind == 0:
			s.fill(src.Ready)
		case kind == 1:
			s.verify(src)
		case kind == 2:
			s.sleep()
		case kind == 3:
			other := s.pick()
			s.derive(src, s.submit(func() Event { return s.rt.Merge(s.ctx, src.Ready, other.Ready) }))
		case kind == 4:
			u := s.anyRank().NewUserEvent("")
			s.rt.Trigger(s.ctx, u, After(src.Ready))
			s.add(value{src.Region, u.Event(), src.Want})
		case kind == 5 && s.depth < 3:
			s.triggerInTask(src)
		case kind == 6 && s.gates:
			s.gate(src)
		case kind <= 8 && s.depth < 3:
			s.relay(src, s.pick().Ready)
		default:
			s.derive(src)
		}
	}
}

// triggerInTask adds a value whose user event is triggered by a task that has been submitted but may not have run.
func (s *thread) triggerInTask(src value) {
	u := s.rt.NewUserEvent("")
	ended, cancel := context.WithCancel(bg)
	cancel()
	task := s.spawn(func(task *thread) error {
		task.steps(2)
		task.rt.Trigger(task.ctx, u, After(src.Ready))
		return nil
	})
	if errors.Is(s.rt.Wait(ended, task), ErrLimit) {
		s.rt.Trigger(s.ctx, u, After(task))
	}
	s.add(value{src.Region, u.Event(), src.Want})
}

// gate submits operations before the trigger that they depend on, so all of them must fit within the limit.
func (s *thread) gate(src value) {
	u := s.rt.NewUserEvent("gate")
	for range 1 + s.rng.IntN(6) {
		s.fill(u.Event(), src.Ready)
		s.gated++
	}
	s.gated = 0
	s.rt.Trigger(s.ctx, u)
}

// main is a rank's main function. Each phase ends with a barrier among tasks, and an all-gather that shares values.
func (s *thread) main() {
	s.fill()
	for phase := range programPhases {
		s.steps(s.rng.IntN(10))
		if s.mistake != nil && phase == s.faultPhase && s.rt.Rank() == s.culprit {
			leaves := s.mistake(s)
			if leaves {
				return
			}
		}
		meet := func(ctx context.Context, rt *Runtime) error {
			return must(rt.Group(fmt.Sprint("phase ", phase), rt.World().Ranks()...)).Barrier(ctx)
		}
		err := s.rt.Wait(s.ctx, s.submit(func() Event { return spawnFunc(s.ctx, s.rt, s.rt.Rank(), meet) }))
		if errors.Is(err, ErrLimit) {
			// The task was refused, but the other ranks still wait in the barrier.
			s.note(meet(s.ctx, s.rt))
		}
		s.note(err)
		shared, err := AllGather(s.ctx, s.rt.World(), s.pick())
		s.note(err)
		s.seen = append(s.seen, shared...)
	}
	s.verify(s.pick())
	sum, err := AllReduce(s.ctx, s.rt.World(), 1, Sum)
	if err == nil && sum != s.rt.Size() {
		err = fmt.Errorf("%d ranks count %d", s.rt.Size(), sum)
	}
	s.note(err)
}
