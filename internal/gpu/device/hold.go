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
	// The driver's default and maximum numbers of hardware queues.
	defaultHardwareQueues, maxHardwareQueues = 8, 32
)

// maxHeldStreams returns how many of the application's streams may be held at once. A held stream waits for a copy that
// we have not yet given to the driver. The driver cannot see that dependency, so in two cases it may queue the copy
// behind the wait, which is a deadlock:
//
//   - Loading a kernel, which by default happens at its first launch, waits for every stream. All later work
//     then waits for the load.
//   - Once every hardware queue has work, streams share them, whatever their priority.
func maxHeldStreams() int {
	if os.Getenv("CUDA_MODULE_LOADING") != "EAGER" {
		return 0
	}
	setting := func(name string, otherwise int) int {
		if count, err := strconv.Atoi(os.Getenv(name)); err == nil && count > 0 {
			return min(count, maxHardwareQueues)
		}
		return otherwise
	}
	queues := setting("CUDA_DEVICE_MAX_CONNECTIONS", defaultHardwareQueues)
	// Leave the other hardware queues for our streams and for the application's other streams.
	return min(queues, setting("CUDA_DEVICE_MAX_COPY_CONNECTIONS", queues)) / 4
}

// gates holds a device's gates. A gate is a word of pinned memory on which a held stream waits. Opening a gate
// increments its word. Since a word only counts up, it can be reused before the stream has read it.
type gates struct {
	limit int

	// setUp sets memory, mapped and err.
	setUp  sync.Once
	memory []byte
	mapped gpu.Pointer
	err    error

	// The device's mutex guards the fields below. The gates from index used on have never been used.
	free []int
	used int
	// allOpen is closed when the last gate opens.
	allOpen chan struct{}
}

func (g *gates) word(index int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&g.memory[index*gateBytes]))
}

func (g *gates) closed() int { return g.used - len(g.free) }

func (g *gates) release() {
	if g.memory != nil {
		memfd.Unmap(g.memory)
	}
}

// CanHold reports whether Hold can ever hold a stream of this GPU. It cannot if holding could block our own copies, or
// if the held work might not see an RDMA write (see NeedsFlush).
func (d *Device) CanHold() bool {
	return d.gates.limit > 0 && (!d.rdma.Supported || d.rdma.Ordered || d.rdma.CanFlush)
}

// Hold makes later work on one of the application's streams wait until open is called. The caller must call open
// exactly once, before Close. open never blocks. If holding the stream could block our own copies, Hold does not
// hold it, and open is nil. In either case, a stream that is capturing gives [ErrCapturing].
func (d *Device) Hold(stream gpu.Stream) (open func(), err error) {
	g, index := &d.gates, -1
	open = func() {
		g.word(index).Add(1)
		d.mu.Lock()
		defer d.mu.Unlock()
		g.free = append(g.free, index)
		if g.closed() == 0 {
			close(g.allOpen)
		}
	}
	err = d.callOnThisThread(func() (err error) {
		if err := d.refuseCapturing(stream); err != nil || !d.CanHold() {
			return err
		}
		g.setUp.Do(d.setUpGates)
		if g.err != nil {
			return g.err
		}
		index = d.takeGate()
		if index < 0 {
			return nil
		}
		err = d.cuda.WaitValue(cuda.Handle(stream), g.mapped+gpu.Pointer(index*gateBytes), g.word(index).Load()+1)
		if err == nil {
			// Close must not unpin the word before the stream has read it.
			err = d.followStream(stream, gateQueue, func(error) {})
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
	g.memory, g.err = memfd.Private(int64(os.Getpagesize()))
	if g.err == nil {
		g.err = d.pin(g.memory, true)
	}
	if g.err == nil {
		g.mapped, g.err = d.cuda.MappedPointer(gpu.HostPointer(g.memory))
	}
}

// takeGate closes a gate and returns its index, or returns -1 if the limit is reached.
func (d *Device) takeGate() (index int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	g := &d.gates
	switch g.closed() {
	case g.limit:
		return -1
	case 0:
		g.allOpen = make(chan struct{})
	}
	if last := len(g.free) - 1; last >= 0 {
		index, g.free = g.free[last], g.free[:last]
		return index
	}
	g.used++
	return g.used - 1
}

func (d *Device) holdsStreams() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.gates.closed() > 0
}

// awaitOpenGates waits until the gates are all open. It reports false if the device is closing.
func (d *Device) awaitOpenGates() bool {
	d.mu.Lock()
	closed, allOpen := d.gates.closed(), d.gates.allOpen
	d.mu.Unlock()
	if closed > 0 {
		select {
		case <-allOpen:
		case <-d.closing:
		}
	}
	return !isClosed(d.closing)
}

// NeedsFlush reports whether RDMA writes to this GPU are visible only after [Device.Flush].
//
// CUDA orders a GPUDirect RDMA write only before work that is submitted after the host has learned of
// the write. A held stream's work was submitted earlier, so it may read the old bytes, unless the GPU
// orders such writes itself or we flush them.
func (d *Device) NeedsFlush() bool { return !d.rdma.Ordered && d.rdma.CanFlush }

// Flush submits a batch that has no transfers. The batch completes once the RDMA writes that have reached this GPU
// are visible to every GPU of the process. It waits for no other batch.
func (d *Device) Flush(b *Batch) { d.submit(b, callQueue) }

func (w *worker) flush(j *job) {
	var err error
	if w.health.contextErr.Load() == nil {
		err = w.cuda.FlushRDMA(w.severalGPUs)
		w.health.checkSticky(err)
	}
	if w.health.contextErr.Load() != nil {
		err = w.drain()
	}
	w.complete(j, err)
}
