package device

import (
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/gpu/cuda"
	"github.com/sluice/sluice/internal/gpu/nvml"
)

// A queue is a class of work whose progress the watchdog tracks separately.
type queue uint8

// The first three queues match the Kinds of transfer, and each has a stream.
const (
	uploadQueue queue = iota
	downloadQueue
	deviceQueue
	// callQueue counts the driver calls of other goroutines, and the flushes of RDMA writes. workerQueue counts
	// the iterations of the worker's loop.
	callQueue
	workerQueue
	// applicationQueue counts the application's GPU work that we know of. gateQueue counts the application's
	// streams that may be waiting for us.
	applicationQueue
	gateQueue
	queueCount

	// ownStreams is the number of streams that the worker creates.
	ownStreams = callQueue
)

// counters count a queue's submitted and finished jobs, and the steps within long jobs.
type counters struct{ submitted, finished, steps atomic.Uint64 }

func (m *counters) load() snapshot.Work {
	finished := m.finished.Load()
	return snapshot.Work{Pending: m.submitted.Load() > finished, Marks: finished + m.steps.Load()}
}

// health is what the watchdog reads, with no lock and no driver call.
type health struct {
	uuid   atomic.Pointer[string]
	queues [queueCount]counters
	// contextErr is why the context is unusable. Once it is set, the context gets no more work.
	contextErr atomic.Pointer[error]
	// watch sets these from the sensor. xid is the latest Xid, the driver's number for a GPU error.
	lost, busy, idle atomic.Bool
	xid              atomic.Int64

	// failed is closed once verdict is set.
	failed   chan struct{}
	failOnce sync.Once
	verdict  error
}

// checkSticky records err if it has made the context unusable.
func (h *health) checkSticky(err error) {
	if err == nil {
		return
	}
	if cuda.IsSticky(err) {
		h.setContextErr(err)
	}
}

func (h *health) setContextErr(err error) {
	if err != nil {
		first := err // Taking the address of err itself would allocate even when it is nil.
		h.contextErr.CompareAndSwap(nil, &first)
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
	if contextErr := h.contextErr.Load(); contextErr != nil {
		s.Error, s.KernelFault = (*contextErr).Error(), cuda.IsKernelFault(*contextErr)
	}
	return s
}

// Fail applies a verdict to the device. From now on, batches that fail get err, and calls return err instead of
// waiting for the driver.
func (d *Device) Fail(err error) {
	d.health.failOnce.Do(func() {
		d.health.verdict = err
		close(d.health.failed)
	})
}

// Sensors opens the sensor of the GPU with a UUID, as [nvml.Open] does.
type Sensors func(uuid string) (nvml.Sensor, error)

// xidFallenOffBus is the Xid of a GPU that has fallen off its bus.
const xidFallenOffBus = 79

// watch copies the sensor's readings to d.health until the device closes or the GPU is lost.
func (d *Device) watch(sensors Sensors) {
	sensor, unwatched := sensors(d.info.UUID)
	if unwatched != nil && d.options.Unwatched != nil {
		d.options.Unwatched(unwatched)
	}
	if sensor == nil {
		return
	}
	defer sensor.Close()
	probe := func() { d.Submit(&Batch{Done: func(error) {}}) }
	// An empty batch makes the worker check the context for a sticky error. Check once now, because NVML is slow
	// to start and never reports an Xid from before its start.
	probe()
	for h := &d.health; !isClosed(d.closing) && !h.lost.Load(); {
		reading := sensor.Read(d.closing)
		h.idle.Store(reading.Idle)
		h.busy.Store(reading.Busy)
		if reading.Xid != 0 {
			h.xid.Store(int64(reading.Xid))
			// The Xid may come from another process. Only the driver knows whether our context has survived it.
			probe()
		}
		h.lost.Store(reading.Lost || reading.Xid == xidFallenOffBus)
	}
}
