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

// Options connect a Device to the rest of the runtime. All are optional.
type Options struct {
	// Spin is how long the worker polls, for the GPU or for more work, before it first sleeps.
	Spin time.Duration
	// VerdictTime is how long the worker waits for [Device.Fail] after a sticky error, before it fails the batches
	// with the driver's error.
	VerdictTime time.Duration
	// Unshare is called before an allocation is freed. It returns once no other process has the allocation with
	// that serial number open, or once stop is closed.
	Unshare func(serial uint64, stop <-chan struct{})
	// Unwatched is called with the reason if part of the GPU's health cannot be monitored.
	Unwatched func(reason error)
}

// A Device is an open GPU. It is safe for concurrent use.
type Device struct {
	cuda    cuda.API
	ordinal int
	options Options
	inbox   *inbox

	// The worker sets these and then closes ready.
	info     cuda.DeviceInfo
	rdma     cuda.RDMAInfo
	context  cuda.Handle
	setUpErr error
	ready    chan struct{}

	health health
	// contextUsers counts the goroutines, other than the worker, that may be using the context.
	contextUsers sync.WaitGroup
	// closing is closed by the first Close, with mu held.
	closing chan struct{}
	// ended is closed by the worker when it has released the GPU.
	ended chan struct{}

	// mu guards the fields below, and is never held across a driver call.
	mu     sync.Mutex
	memory memory
	gates  gates
	// spareStreams are the streams that Run has created and is not using.
	spareStreams []cuda.Handle
	// deferredErr is the first failure that had no caller to return to. Close returns it.
	deferredErr error
}

// Start begins to open the GPU with the given ordinal, from 0 to Count()-1. The caller must wait for
// [Device.Ready] before it uses the device, and must close the device even if Ready fails.
//
// The device uses the GPU's primary context, which it shares with the application's own CUDA code and with other
// Devices on the same GPU.
func (d *Driver) Start(ordinal int, options Options) *Device {
	device := &Device{
		cuda: d.cuda, ordinal: ordinal, options: options, inbox: newInbox(), memory: newMemory(), gates: gates{limit: maxHeldStreams()},
		ready: make(chan struct{}), closing: make(chan struct{}), ended: make(chan struct{}),
	}
	device.health.failed = make(chan struct{})
	device.health.queues[callQueue].submitted.Add(1)
	go device.serve(d)
	return device
}

// serve is the worker goroutine. It ends after Close.
func (d *Device) serve(driver *Driver) {
	defer close(d.ended)
	// Unlock the thread, so that it does not exit with the goroutine. Its exit would signal any child process that
	// was started on it with Pdeathsig.
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()

	w := &worker{Device: d, severalGPUs: driver.count > 1}
	if d.ordinal < 0 || d.ordinal >= driver.count {
		d.setUpErr = fmt.Errorf("it does not exist: this process sees %d GPUs, numbered from 0", driver.count)
	} else {
		d.setUpErr = w.setUp()
	}
	d.health.queues[callQueue].finished.Add(1)
	close(d.ready)
	if d.setUpErr == nil {
		d.contextUsers.Go(func() { d.watch(driver.sensors) })
		w.loop()
	}
	<-d.closing
	d.contextUsers.Wait()
	w.tearDown()
}

// Ready waits until the GPU is open, or returns why it cannot be opened.
func (d *Device) Ready() error {
	select {
	case <-d.ready:
		return withOrdinal(d.ordinal, d.setUpErr)
	case <-d.health.failed:
		return d.health.verdict
	}
}

// Ordinal returns the GPU's number among those that this process can see.
func (d *Device) Ordinal() int { return d.ordinal }

// Submit queues b. It neither blocks nor calls b.Done itself. Uploads, downloads and device-to-device work (including
// fills) each have a stream, on which batches run and complete in order.
//
// After a sticky error, such as a failed kernel launch, every batch fails. After Close has been called, b is
// refused: b.Done gets an error on a new goroutine, in no particular order.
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
	if !d.enqueue(&b.job) {
		b.job = job{}
		go b.Done(withOrdinal(d.ordinal, errClosed))
	}
}

// enqueue passes a job to the worker, and reports false if the device is closing.
func (d *Device) enqueue(j *job) bool {
	counts := &d.health.queues[j.queue]
	counts.submitted.Add(1)
	accepted := d.inbox.put(j)
	if !accepted {
		counts.finished.Add(1)
	}
	return accepted
}

// Close finishes the submitted batches, frees and unpins all memory, and releases the GPU. It returns the first
// failure of these steps or of an earlier Free.
//
// If ctx ends first, Close returns its error, and the work continues as far as the driver allows. Pinned memory
// and the memory of unfinished batches must then stay mapped. Close may be called again to wait longer.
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
		return withOrdinal(d.ordinal, d.deferredErr)
	}
	d.Fail(withOrdinal(d.ordinal, errClosed))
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

func (d *Device) deferError(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.deferredErr = cmp.Or(d.deferredErr, err)
}
