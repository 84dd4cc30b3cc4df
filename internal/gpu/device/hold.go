package device

import (
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

const (
	gateBytes = 4
	// The driver's usual number of hardware queues, and its greatest.
	usualQueues, mostQueues = 8, 32
)

// safeGates returns how many streams may wait for copies that the driver has yet to be
// given. It cannot see that order, so it may put a copy behind the wait for it:
//
//   - Loading a kernel, by default at its first launch, waits for every stream, and all
//     later work waits for that.
//   - Streams share hardware queues once each of those has work, whatever their priority.
func safeGates() int {
	if os.Getenv("CUDA_MODULE_LOADING") != "EAGER" {
		return 0
	}
	setting := func(name string, otherwise int) int {
		if count, err := strconv.Atoi(os.Getenv(name)); err == nil && count > 0 {
			return min(count, mostQueues)
		}
		return otherwise
	}
	queues := setting("CUDA_DEVICE_MAX_CONNECTIONS", usualQueues)
	// The rest are for us, and for the application's other streams.
	return min(queues, setting("CUDA_DEVICE_MAX_COPY_CONNECTIONS", queues)) / 4
}

// gates are words of pinned memory that the application's streams wait on. A word
// only counts up, so it can be used again before the stream has seen it.
type gates struct {
	limit int

	// setUp sets the next three.
	setUp  sync.Once
	memory []byte
	mapped gpu.Pointer
	err    error

	// The device's mutex guards the rest. Words from fresh on have never been used.
	free  []int
	fresh int
	// allOpen is closed when the last gate opens.
	allOpen chan struct{}
}

func (g *gates) word(index int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&g.memory[index*gateBytes]))
}

func (g *gates) shut() int { return g.fresh - len(g.free) }

func (g *gates) release() {
	if g.memory != nil {
		memfd.Unmap(g.memory)
	}
}

// CanHold reports whether Hold ever holds a stream of this GPU. It does not where work
// that is already queued could miss an RDMA write.
func (d *Device) CanHold() bool { return d.gates.limit > 0 && !d.unflushable() }

// Hold makes the later work on one of the application's streams wait until open is
// called, which must happen once, and before Close. open never blocks. It is nil, and the
// stream is not held, if that could hold up our own copies. A stream that is capturing
// gives [wiring.ErrCapturing] either way.
func (d *Device) Hold(stream gpu.Stream) (open func(), err error) {
	g, index := &d.gates, -1
	open = func() {
		g.word(index).Add(1)
		d.mu.Lock()
		defer d.mu.Unlock()
		if g.free = append(g.free, index); g.shut() == 0 {
			close(g.allOpen)
		}
	}
	err = d.callHere(func() (err error) {
		if err := d.refuseCapturing(stream); err != nil || !d.CanHold() {
			return err
		}
		if g.setUp.Do(d.setUpGates); g.err != nil {
			return g.err
		}
		if index = d.takeGate(); index < 0 {
			return nil
		}
		if err = d.cuda.WaitValue(cuda.Handle(stream), g.mapped+gpu.Pointer(index*gateBytes), g.word(index).Load()+1); err == nil {
			// Close must not unpin the word before the stream has read it.
			err = d.follow(stream, gateQueue, func(error) {})
		}
		if err != nil {
			open()
		}
		return err
	})
	if err != nil || index < 0 {
		return nil, err
	}
	return open, nil
}

func (d *Device) setUpGates() {
	g := &d.gates
	if g.memory, g.err = memfd.Private(int64(os.Getpagesize())); g.err == nil {
		g.err = d.pin(g.memory, true)
	}
	if g.err == nil {
		g.mapped, g.err = d.cuda.MappedPointer(gpu.HostPointer(g.memory))
	}
}

// takeGate returns -1 if as many are shut as may be.
func (d *Device) takeGate() (index int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	g := &d.gates
	switch g.shut() {
	case g.limit:
		return -1
	case 0:
		g.allOpen = make(chan struct{})
	}
	if last := len(g.free) - 1; last >= 0 {
		index, g.free = g.free[last], g.free[:last]
		return index
	}
	g.fresh++
	return g.fresh - 1
}

func (d *Device) holdsStreams() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.gates.shut() > 0
}

// awaitOpenGates reports false if Close comes first.
func (d *Device) awaitOpenGates() bool {
	d.mu.Lock()
	shut, allOpen := d.gates.shut(), d.gates.allOpen
	d.mu.Unlock()
	if shut > 0 {
		select {
		case <-allOpen:
		case <-d.closing:
		}
	}
	return !isClosed(d.closing)
}

// CUDA orders a GPUDirect RDMA write only before work that is submitted after the host has
// heard of it. A held stream's work was submitted earlier, and may read the old bytes unless
// the GPU orders such writes itself or they are flushed.

func (d *Device) unflushable() bool { return d.rdma.Supported && !d.rdma.Ordered && !d.rdma.CanFlush }

// NeedsFlush reports whether RDMA writes to this GPU are visible only after [Device.Flush].
func (d *Device) NeedsFlush() bool { return !d.rdma.Ordered && d.rdma.CanFlush }

// Flush is Submit for a batch with no transfers. It is done once the RDMA writes that have
// reached this GPU are visible to every GPU of the process. It waits for no other batch.
func (d *Device) Flush(b *Batch) { d.submit(b, callQueue) }

func (w *worker) flush(j *job) {
	var err error
	if w.health.broken.Load() == nil {
		err = w.cuda.FlushRDMA(w.severalGPUs)
		w.health.inspect(err)
	}
	if w.health.broken.Load() != nil {
		err = w.drain()
	}
	w.complete(j, err)
}
