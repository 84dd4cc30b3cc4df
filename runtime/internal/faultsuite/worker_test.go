//go:build cgo

package faultsuite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

const (
	workers = 3
	// slotBytes is more than a fragment, and more than a socket or a ring holds.
	slotBytes = 1280 << 10
	// maxDetached limits the detached buffers that a rank keeps to check that nothing writes them.
	maxDetached = 32
)

// A kind is a kind of memory.
type kind int

const (
	allocated kind = iota
	attached
	onGPU
	kinds
)

// An end is one rank's memory of a kind.
type end struct {
	rank int
	kind kind
}

func (e end) String() string {
	return fmt.Sprintf("rank %d's %s memory", e.rank, [...]string{"allocated", "attached", "GPU"}[e.kind])
}

// A rankMemory has the regions that a rank shares with the others. Its sources never change, and each of its
// destinations has a slot for every worker of the job.
type rankMemory struct {
	Node                  string
	Sources, Destinations [kinds]dma.Region
	// Inboxes is indexed by the number of faults before a team.
	Inboxes []inbox
}

// noise is the data of the sources. Each source starts at a different offset in it.
var noise = func() []byte {
	data := make([]byte, slotBytes+1024)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

func (e end) contents() []byte { return noise[e.rank*int(kinds)+int(e.kind):][:slotBytes] }

func (r *Rank) newRegion(k kind, n int) dma.Region {
	if k == attached {
		return testenv.Must(runtime.Attach(r.rt, make([]byte, n)))
	}
	memory := r.rt.HostMemory()
	if k == onGPU {
		memory = testenv.Must(r.rt.GPUMemories())[0]
	}
	return testenv.Must(runtime.Alloc[byte](r.rt, memory, n))
}

func (r *Rank) newMemory() rankMemory {
	p := rankMemory{Node: os.Getenv("SLUICE_NODE"), Inboxes: r.newInboxes()}
	for k := range kinds {
		p.Sources[k], p.Destinations[k] = r.newRegion(k, slotBytes), r.newRegion(k, r.Ranks*workers*slotBytes)
		contents := testenv.Must(runtime.Attach(r.rt, bytes.Clone(end{r.rt.Rank(), k}.contents())))
		testenv.Must(0, errors.Join(r.rt.Wait(bg, r.rt.Copy(bg, p.Sources[k], contents)), r.rt.Detach(bg, contents)))
	}
	return p
}

// An operation is what the oracle knows of a copy, or of a team's call.
type operation struct {
	src, dst           end
	bytes              int
	canceled, detached bool
	// A team's call has only a name, and the ends that it needs.
	name string
	team []end
}

func (c *operation) String() string {
	if c.team != nil {
		return c.name
	}
	return fmt.Sprintf("the copy of %d B from %v to %v (canceled: %v, detached: %v)", c.bytes, c.src, c.dst, c.canceled, c.detached)
}

// A worker copies at random, before the faults and after them.
type worker struct {
	*Rank
	number int
	random *rand.Rand
	// unusable is set for each of the worker's slots that a failed copy may still write.
	unusable [][kinds]atomic.Bool
}

func newWorker(r *Rank, seed uint64, number int) *worker {
	random := rand.New(rand.NewPCG(seed, uint64(1+r.rt.Rank()*workers+number)))
	return &worker{Rank: r, number: number, random: random, unusable: make([][kinds]atomic.Bool, r.Ranks)}
}

func (w *worker) run() {
	defer w.locked(func() { w.working-- })
	for stopping, inBurst := false, false; !stopping; {
		if !inBurst {
			// The pauses leave the cores to the watchdogs of several jobs.
			time.Sleep(time.Duration(w.random.IntN(20)) * time.Millisecond)
		}
		w.round()
		w.locked(func() {
			w.rounds[w.number]++
			stopping, inBurst = w.stopping, time.Now().Before(w.burstUntil)
		})
	}
}

func (w *worker) anyEnd() end { return end{w.random.IntN(w.Ranks), kind(w.random.IntN(int(kinds)))} }

func span(r dma.Region, at, n int) dma.Region { return testenv.Must(r.Sub([]int{at}, []int{at + n})) }

// round copies part of any source to any of the worker's slots, and reads it back.
func (w *worker) round() {
	n := 1 + w.random.IntN(pick(w.random, 64, 20<<10, 300<<10, slotBytes))
	c, at := &operation{src: w.anyEnd(), dst: w.anyEnd(), bytes: n}, w.random.IntN(slotBytes-n+1)
	src, want := span(w.memories[c.src.rank].Sources[c.src.kind], at, n), c.src.contents()[at:][:n]
	unusable := &w.unusable[c.dst.rank][c.dst.kind]
	if unusable.Load() {
		w.fetch(c.src, src, want)
		return
	}
	slot := span(w.memories[c.dst.rank].Destinations[c.dst.kind], (w.rt.Rank()*workers+w.number)*slotBytes, n)
	copied, safe := w.submit(c, slot, src)
	succeeded := w.wait(c, copied, safe, unusable)
	if succeeded {
		w.fetch(c.dst, slot, want)
	}
}

// fetch copies a region to a buffer that is attached only for that, and compares it. Sometimes it detaches the buffer
// without waiting for the copy.
func (w *worker) fetch(from end, src dma.Region, want []byte) {
	c := &operation{src: from, dst: end{w.rt.Rank(), attached}, bytes: len(want), detached: w.random.IntN(6) == 0}
	buffer := make([]byte, len(want))
	dst := testenv.Must(runtime.Attach(w.rt, buffer))
	copied, safe := w.submit(c, dst, src)
	var got []byte
	if c.detached {
		got = w.detach(c, dst, buffer)
	}
	succeeded := w.wait(c, copied, safe, new(atomic.Bool))
	if !c.detached {
		got = w.detach(c, dst, buffer)
	}
	switch {
	case got == nil:
	case succeeded && !bytes.Equal(got, want):
		w.problem("%v succeeded with wrong bytes", c)
	case !succeeded:
		w.locked(func() { w.detached = append(w.detached[max(len(w.detached)-maxDetached, 0):], buffer) })
	}
}

// submit starts a copy, and sometimes cancels it. safe is then the event that Cancel returned.
func (w *worker) submit(c *operation, dst, src dma.Region) (copied, safe runtime.Event) {
	ctx, cancel := context.WithTimeout(bg, timeLimit)
	defer cancel()
	copied = w.rt.Copy(ctx, dst, src)
	c.canceled = w.random.IntN(6) == 0
	if c.canceled {
		time.Sleep(time.Duration(w.random.IntN(300)) * time.Microsecond)
		safe = w.rt.Cancel(copied)
	}
	return copied, safe
}

// wait reports whether a copy succeeded. If it failed, wait sets unusable until the copy's memory is safe.
func (w *worker) wait(c *operation, copied, safe runtime.Event, unusable *atomic.Bool) bool {
	ctx, cancel := context.WithTimeout(bg, timeLimit)
	defer cancel()
	err := w.rt.Wait(ctx, copied)
	switch {
	case err == nil:
		return true
	case c.canceled && errors.Is(err, runtime.ErrCanceled), c.detached && errors.Is(err, runtime.ErrHandle):
	default:
		w.checkFailure(c, err)
	}
	unusable.Store(true)
	w.watchSafety(c, func() { unusable.Store(false) }, safe, runtime.MemorySafe(err))
	return false
}

// watchSafety lists a failed operation as unsafe until some events have succeeded, and calls then when they have.
func (r *Rank) watchSafety(c *operation, then func(), events ...runtime.Event) {
	r.locked(func() { r.unsafe[c] = true })
	go func() {
		// If a frozen victim keeps the memory unsafe until Close, then Close fails this wait.
		if r.rt.Wait(bg, events...) == nil {
			then()
			r.locked(func() { delete(r.unsafe, c) })
		}
	}()
}

// detach detaches a buffer, returns what it held at that moment, and clears it. Detach may fail only if this rank's own
// hung GPU can still write the buffer, and the result is then nil.
func (w *worker) detach(c *operation, region dma.Region, buffer []byte) []byte {
	ctx, cancel := context.WithTimeout(bg, timeLimit)
	defer cancel()
	err := w.rt.Detach(ctx, region)
	if err == nil {
		defer clear(buffer)
		return bytes.Clone(buffer)
	}
	w.locked(func() {
		if !w.isEvicted() || c.src != (end{w.rt.Rank(), onGPU}) || errors.Is(err, context.DeadlineExceeded) {
			w.problem("Detach after %v failed with: %v", c, err)
		}
	})
	return nil
}
