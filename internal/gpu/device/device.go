package device

import (
	"cmp"
	"context"
	"fmt"
	goruntime "runtime"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gpu/cuda"
)

// Options are a Device's ties to the rest of the runtime. All are optional.
type Options struct {
	// Spin is how long the device's goroutine polls, for the GPU or for more work, before
	// it first sleeps.
	Spin time.Duration
	// VerdictTime is how long the batches that a fault has failed wait for [Device.Condemn].
	VerdictTime time.Duration
	// Unshare returns once no other process has the allocation with a serial number
	// open, or once stop is closed.
	Unshare func(serial uint64, stop <-chan struct{})
	// Unwatched hears what of the GPU's health cannot be watched.
	Unwatched func(lack error)
}

// A Device is an open GPU. It is safe for concurrent use.
type Device struct {
	cuda    cuda.API
	ordinal int
	options Options
	inbox   *inbox

	// The device's goroutine sets these and then closes ready.
	info     cuda.DeviceInfo
	rdma     cuda.RDMAInfo
	context  cuda.Handle
	setUpErr error
	ready    chan struct{}

	health health
	// helpers counts whoever else may be using the context.
	helpers sync.WaitGroup
	// closing is closed by the first Close, with mu held.
	closing chan struct{}
	// ended is closed by the device's goroutine, after it has set closeErr.
	ended    chan struct{}
	closeErr error

	// mu guards the rest, and is never held across a driver call.
	mu     sync.Mutex
	memory memory
	gates  gates
	// spareStreams are for Run.
	spareStreams []cuda.Handle
	// kept is the first failure that had no caller to return to.
	kept error
}

// Start begins to open the GPU with an ordinal from 0 to Count()-1. The caller must
// wait for [Device.Ready] before it uses the device, and close it in any case.
//
// It uses the GPU's primary context, which it shares with the application's own CUDA
// code and with other Devices on the same GPU.
func (d *Driver) Start(ordinal int, options Options) *Device {
	device := &Device{
		cuda: d.cuda, ordinal: ordinal, options: options, inbox: newInbox(), memory: newMemory(), gates: gates{limit: safeGates()},
		ready: make(chan struct{}), closing: make(chan struct{}), ended: make(chan struct{}),
	}
	device.health.condemned = make(chan struct{})
	device.health.queues[callQueue].given.Add(1)
	go device.serve(d)
	return device
}

func (d *Device) serve(driver *Driver) {
	defer close(d.ended)
	// The thread is handed back rather than left to die with the goroutine:
	// its death would signal any child that was started on it with Pdeathsig.
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()

	w := &worker{Device: d, severalGPUs: driver.count > 1}
	if d.ordinal < 0 || d.ordinal >= driver.count {
		d.setUpErr = fmt.Errorf("it does not exist: this process sees %d GPUs, numbered from 0", driver.count)
	} else {
		d.setUpErr = w.setUp()
	}
	d.health.queues[callQueue].finished.Add(1)
	if close(d.ready); d.setUpErr == nil {
		d.helpers.Go(func() { d.watch(driver.sensors) })
		w.loop()
	}
	<-d.closing
	d.helpers.Wait()
	w.tearDown()
	d.closeErr = onDevice(d.ordinal, d.kept)
}

// Ready waits until the GPU is open, or cannot be.
func (d *Device) Ready() error {
	select {
	case <-d.ready:
		return onDevice(d.ordinal, d.setUpErr)
	case <-d.health.condemned:
		return d.health.verdict
	}
}

// Ordinal returns the GPU's number among those that this process can see.
func (d *Device) Ordinal() int { return d.ordinal }

// Submit queues b. It neither blocks nor calls b.Done itself. Uploads, downloads and
// work within GPUs each have a stream, on which batches run and complete in order.
//
// An error that ruins the context, such as a failed kernel launch, fails every
// batch from then on. Once Close has been called, b is refused: b.Done gets an
// error on a new goroutine, in no particular order.
func (d *Device) Submit(b *Batch) {
	q := deviceQueue
	if len(b.Transfers) > 0 {
		q = queue(min(b.Transfers[0].Kind, DeviceToDevice))
	}
	d.submit(b, q)
}

func (d *Device) submit(b *Batch, q queue) {
	if b.job.batch == b {
		panic(fmt.Sprintf("gpu%d: batch %p submitted again before its Done", d.ordinal, b))
	}
	b.job = job{batch: b, queue: q}
	marks := &d.health.queues[q]
	if marks.given.Add(1); !d.inbox.put(&b.job) {
		marks.finished.Add(1)
		b.job = job{}
		go b.Done(onDevice(d.ordinal, errClosed))
	}
}

// Close finishes the batches that were submitted, then frees and unpins all
// memory and releases the GPU. It returns the first failure of that, or of an
// earlier Free.
//
// If ctx ends first, Close returns its error, and the work goes on as far as
// the driver lets it. Pinned memory, and that of unfinished batches, must then
// stay mapped. Close may be called again to wait some more.
func (d *Device) Close(ctx context.Context) error {
	d.mu.Lock()
	if !isClosed(d.closing) {
		close(d.closing)
	}
	d.mu.Unlock()
	d.inbox.close()
	select {
	case <-d.ended:
	case <-ctx.Done():
	}
	if isClosed(d.ended) {
		return d.closeErr
	}
	d.Fail(onDevice(d.ordinal, errClosed))
	return fmt.Errorf("gpu%d: closing: the driver has not finished: %w", d.ordinal, ctx.Err())
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (d *Device) keep(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kept = cmp.Or(d.kept, err)
}
