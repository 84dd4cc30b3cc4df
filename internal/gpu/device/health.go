package device

import (
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/gpu/cuda"
	"github.com/sluice/sluice/internal/gpu/nvml"
)

// A queue is a kind of work that makes progress on its own.
type queue uint8

// The first three are the Kinds of transfer, each of which has a stream.
const (
	uploadQueue queue = iota
	downloadQueue
	deviceQueue
	// callQueue has the calls that other goroutines make, and the flushes of RDMA writes.
	// workerQueue has the rounds of the device's goroutine.
	callQueue
	workerQueue
	// applicationQueue has what the application runs, as far as we know of it. gateQueue
	// has its streams that may be waiting for us.
	applicationQueue
	gateQueue
	queues

	ownQueues = callQueue
)

// marks count what a queue was given and has finished, and the steps of long jobs.
type marks struct{ given, finished, steps atomic.Uint64 }

func (m *marks) load() snapshot.Work {
	finished := m.finished.Load()
	return snapshot.Work{Pending: m.given.Load() > finished, Marks: finished + m.steps.Load()}
}

// health is what the watchdog reads, with no lock and no driver call.
type health struct {
	uuid   atomic.Pointer[string]
	queues [queues]marks
	// broken is why the context is unusable. Once it is set, no work is given to it.
	broken atomic.Pointer[error]
	// The sensor sets these. xid is the latest.
	lost, busy, idle atomic.Bool
	xid              atomic.Int64

	// condemned is closed once verdict is set.
	condemned   chan struct{}
	condemnOnce sync.Once
	verdict     error
}

// inspect notes an error that ruins the context.
func (h *health) inspect(err error) {
	if err == nil {
		return
	}
	if cuda.IsSticky(err) {
		h.fail(err)
	}
}

func (h *health) fail(err error) {
	if err != nil {
		first := err // Only a failure should cost an allocation.
		h.broken.CompareAndSwap(nil, &first)
	}
}

// Status returns what the watchdog needs to know. It never blocks.
func (d *Device) Status() snapshot.GPU {
	h := &d.health
	s := snapshot.GPU{
		Ordinal: d.ordinal, Lost: h.lost.Load(), Xid: int(h.xid.Load()),
		Uploads: h.queues[uploadQueue].load(), Downloads: h.queues[downloadQueue].load(), Within: h.queues[deviceQueue].load(),
		Calls: h.queues[callQueue].load(), Polls: h.queues[workerQueue].load(),
		Computing: h.busy.Load() || h.queues[applicationQueue].load().Pending, Idle: h.idle.Load(),
		Held: h.queues[gateQueue].load().Pending,
	}
	if uuid := h.uuid.Load(); uuid != nil {
		s.UUID = *uuid
	}
	if broken := h.broken.Load(); broken != nil {
		s.Error, s.KernelFault = (*broken).Error(), cuda.IsKernelFault(*broken)
	}
	return s
}

// Fail makes err the error of whatever fails from now on, and of calls that would
// wait for the driver.
func (d *Device) Fail(err error) {
	d.health.condemnOnce.Do(func() {
		d.health.verdict = err
		close(d.health.condemned)
	})
}

// Sensors opens the Sensor of the GPU with a UUID. It may return both a Sensor and an
// error, which then says what that cannot watch.
type Sensors func(uuid string) (nvml.Sensor, error)

// xidOffTheBus is the Xid of a GPU that has fallen off its bus.
const xidOffTheBus = 79

// watch feeds the health from a sensor, until the device closes.
func (d *Device) watch(sensors Sensors) {
	sensor, lack := sensors(d.info.UUID)
	if lack != nil && d.options.Unwatched != nil {
		d.options.Unwatched(lack)
	}
	if sensor == nil {
		return
	}
	defer sensor.Close()
	probe := func() { d.Submit(&Batch{Done: func(error) {}}) }
	// NVML is slow to start, and never tells of an Xid from before then.
	probe()
	for h := &d.health; !isClosed(d.closing) && !h.lost.Load(); {
		reading := sensor.Read(d.closing)
		h.idle.Store(reading.Idle)
		if h.busy.Store(reading.Busy); reading.Xid != 0 {
			h.xid.Store(int64(reading.Xid))
			// The Xid may be another process's. Only the driver can say whether our
			// context has survived it.
			probe()
		}
		h.lost.Store(reading.Lost || reading.Xid == xidOffTheBus)
	}
}
