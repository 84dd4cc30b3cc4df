package gputest

import "fmt"

// An App simulates an application that uses one GPU's primary context alongside the code under test. Any goroutine
// may call its methods, which do not change the thread's current context. If a method that returns no error fails,
// it marks the test as failed. Whatever the App still owns is released when the test ends.
//
// A stream argument may be any stream of that GPU, and 0 is the legacy default stream.
type App struct {
	control *Control
	ordinal int
}

type action string

const (
	actStart        action = "start"
	actAlloc        action = "Alloc"
	actFree         action = "Free"
	actWrite        action = "Write"
	actRDMAWrite    action = "RDMAWrite"
	actRead         action = "Read"
	actNewStream    action = "NewStream"
	actQuery        action = "Idle"
	actMemset       action = "Memset"
	actCopy         action = "CopyAsync"
	actKernel       action = "Kernel"
	actFinish       action = "finish"
	actBeginCapture action = "BeginCapture"
	actEndCapture   action = "EndCapture"
)

// A request is an action and its arguments.
type request struct {
	action        action
	stream        uintptr
	p, src, value uint64
	bytes         int64
	data          []byte
}

// App returns an App for the GPU with the given ordinal. It initializes the driver, so [Control.Configure] must
// come first.
func (c *Control) App(ordinal int) *App {
	c.tb.Helper()
	a := &App{control: c, ordinal: ordinal}
	if _, err := a.try(request{action: actStart}); err != nil {
		c.tb.Fatal(err)
	}
	return a
}

// Alloc returns a device pointer to new memory, which is not zero.
func (a *App) Alloc(bytes int64) uint64 {
	a.control.tb.Helper()
	return a.must(request{action: actAlloc, bytes: bytes})
}

// Free frees an allocation, waiting and refusing as cuMemFree does.
func (a *App) Free(p uint64) error {
	_, err := a.try(request{action: actFree, p: p})
	return err
}

// Write stores data at a device pointer at once: it waits for no stream, and
// works on a paused or failed GPU.
func (a *App) Write(p uint64, data []byte) {
	a.control.tb.Helper()
	a.must(request{action: actWrite, p: p, bytes: int64(len(data)), data: data})
}

// RDMAWrite stores data as a NIC does with GPUDirect RDMA. Work that is already queued does not see the data,
// unless the write is flushed or [Control.OrderRDMAWrites] orders it. Other copies of the library see it only
// after work of this copy has, or after a flush to all devices.
func (a *App) RDMAWrite(p uint64, data []byte) {
	a.control.tb.Helper()
	a.must(request{action: actRDMAWrite, p: p, bytes: int64(len(data)), data: data})
}

// Read returns the bytes at a device pointer at once. Like Write, it waits for no stream.
func (a *App) Read(p uint64, bytes int64) []byte {
	a.control.tb.Helper()
	data := make([]byte, bytes)
	a.must(request{action: actRead, p: p, bytes: bytes, data: data})
	return data
}

// NewStream returns a new non-blocking stream.
func (a *App) NewStream() uintptr {
	a.control.tb.Helper()
	return uintptr(a.must(request{action: actNewStream}))
}

// Idle reports whether all the work on a stream has ended. It is always true on a failed GPU.
func (a *App) Idle(stream uintptr) bool {
	const invalidHandle, notReady = 400, 600
	a.control.tb.Helper()
	_, code := a.control.remote.act(a.ordinal, request{action: actQuery, stream: stream})
	if code == invalidHandle {
		a.control.tb.Error(a.failure(actQuery, code))
	}
	return code != notReady
}

// Memset queues the setting of device memory to value.
func (a *App) Memset(stream uintptr, p uint64, value byte, bytes int64) {
	a.control.tb.Helper()
	a.must(request{action: actMemset, stream: stream, p: p, value: uint64(value), bytes: bytes})
}

// CopyAsync queues a copy. Each end is a device pointer, or the address of host
// memory outside the Go heap.
func (a *App) CopyAsync(stream uintptr, dst, src uint64, bytes int64) {
	a.control.tb.Helper()
	a.must(request{action: actCopy, stream: stream, p: dst, src: src, bytes: bytes})
}

// Kernel queues a kernel that runs until finish is called or the test ends.
func (a *App) Kernel(stream uintptr) (finish func()) {
	a.control.tb.Helper()
	number := a.must(request{action: actKernel, stream: stream})
	finish = func() { a.must(request{action: actFinish, value: number}) }
	a.control.tb.Cleanup(finish)
	return finish
}

// BeginCapture begins to capture a graph on a stream, in global mode. The caller must
// stay on its thread until EndCapture.
func (a *App) BeginCapture(stream uintptr) {
	a.control.tb.Helper()
	a.must(request{action: actBeginCapture, stream: stream})
}

// EndCapture ends the capture, and returns an error if a call has invalidated it.
func (a *App) EndCapture(stream uintptr) error {
	_, err := a.try(request{action: actEndCapture, stream: stream})
	return err
}

func (a *App) try(r request) (uint64, error) {
	value, code := a.control.remote.act(a.ordinal, r)
	if code != 0 {
		return 0, a.failure(r.action, code)
	}
	return value, nil
}

func (a *App) must(r request) uint64 {
	a.control.tb.Helper()
	value, err := a.try(r)
	if err != nil {
		a.control.tb.Error(err)
	}
	return value
}

func (a *App) failure(action action, code int) error {
	return fmt.Errorf("application on stand-in GPU %d: %s: %s (%d)", a.ordinal, action, a.control.remote.errorName(code), code)
}
