package gputest

import (
	"sync"
	"testing"
)

// A Control steers one copy of the stand-in within this process. It is safe
// for concurrent use, except that Configure, Show, Fail, FailWith, HangCall, App and
// Record end the test on misuse, and so belong on its goroutine.
type Control struct {
	tb     testing.TB
	remote remote
}

// remote is the stand-in's control interface, which only cgo can reach.
type remote interface {
	configure(gpus int, memoryBytes int64) (ok bool)
	pause(paused bool)
	show(physical []int) (ok bool)
	orderRDMAWrites(ordering RDMAOrdering, canFlush bool)
	refuseIPC(refused bool)
	refuseToOpen(base uint64)
	denyPeerAccess()
	fail(ordinal, code int) (ok bool)
	failCall(symbol string, code, skip int)
	hangCall(symbol string, delta int) (ok bool)
	currentGPU() int
	captureIsRelaxed() bool
	count() Counts
	record() (work []Work, complete bool)
	act(ordinal int, r request) (value uint64, code int)
	errorName(code int) string
}

// Attach returns the control of library, a path from [Library]. It may be
// called before or after the code under test opens that path.
func Attach(tb testing.TB, library string) *Control {
	tb.Helper()
	r, err := dial(library)
	if err != nil {
		tb.Fatalf("attaching to the stand-in GPU driver: %v", err)
	}
	return &Control{tb: tb, remote: r}
}

// Configure sets the number of GPUs and the memory of each, overriding the
// environment. It must come before the library is opened.
func (c *Control) Configure(gpus int, memoryBytes int64) {
	c.tb.Helper()
	if !c.remote.configure(gpus, memoryBytes) {
		c.tb.Fatalf("cannot give the stand-in %d GPUs of %d bytes: out of range, or it is already open", gpus, memoryBytes)
	}
}

// Show makes this copy see only some of the machine's GPUs, numbered in the order given,
// as in a container: the others' IPC handles fail to open with CUDA_ERROR_INVALID_VALUE (1).
// It must come after any Configure, and before the library is opened.
func (c *Control) Show(physical ...int) {
	c.tb.Helper()
	if !c.remote.show(physical) {
		c.tb.Fatalf("cannot show the stand-in GPUs %v: too many, or it is already open", physical)
	}
}

// An RDMAOrdering says whose queued work sees RDMA writes to a GPU with no flush.
type RDMAOrdering int

// The values of CUGPUDirectRDMAWritesOrdering.
const (
	OrderedForNone  RDMAOrdering = 0
	OrderedForOwner RDMAOrdering = 100
	OrderedForAll   RDMAOrdering = 200
)

// OrderRDMAWrites sets what the GPUs do with RDMA writes, and what their attributes say of
// that. By default they order none, and can flush. It must come before a GPU is opened.
func (c *Control) OrderRDMAWrites(ordering RDMAOrdering, canFlush bool) {
	c.remote.orderRDMAWrites(ordering, canFlush)
}

// Pause stops the asynchronous work of all GPUs: once it returns, no byte
// moves until Resume. Work can still be queued. Clearing new memory is such
// work too, so allocate first. The end of the test resumes, ahead of the
// clean-ups registered before the Pause.
func (c *Control) Pause() {
	c.remote.pause(true)
	c.tb.Cleanup(c.Resume)
}

// Resume undoes Pause.
func (c *Control) Resume() { c.remote.pause(false) }

// Fail gives a GPU the sticky error CUDA_ERROR_LAUNCH_FAILED (719), as an
// application's faulty kernel would. Its queued work is dropped, paused or
// not, and every later call in its context fails.
func (c *Control) Fail(ordinal int) {
	c.tb.Helper()
	c.FailWith(ordinal, 719)
}

// FailWith is [Control.Fail] with any error code. A GPU keeps its first error,
// and its imports no longer keep their owners from freeing.
func (c *Control) FailWith(ordinal, code int) {
	c.tb.Helper()
	if !c.remote.fail(ordinal, code) {
		c.tb.Fatalf("cannot fail stand-in GPU %d with error %d: one of them does not exist, or the library is not open yet", ordinal, code)
	}
}

// FailCall lets skip calls of symbol, such as "cuMemFree_v2", go through, and
// makes the next one return code and do nothing. It replaces an earlier
// FailCall that has not struck yet.
func (c *Control) FailCall(symbol string, code, skip int) { c.remote.failCall(symbol, code, skip) }

// HangCall makes calls of symbol block, holding up no other call, until release
// is called or the test ends. [Counts] says how many are blocked.
func (c *Control) HangCall(symbol string) (release func()) {
	c.tb.Helper()
	if !c.remote.hangCall(symbol, 1) {
		c.tb.Fatalf("cannot hang %s: the stand-in has no such symbol", symbol)
	}
	release = sync.OnceFunc(func() { c.remote.hangCall(symbol, -1) })
	c.tb.Cleanup(release)
	return release
}

// RefuseIPC makes this copy fail to make or open IPC handles from now on, with
// CUDA_ERROR_NOT_SUPPORTED (801).
func (c *Control) RefuseIPC() { c.remote.refuseIPC(true) }

// AllowIPC undoes RefuseIPC.
func (c *Control) AllowIPC() { c.remote.refuseIPC(false) }

// RefuseToOpen makes this copy fail to open the IPC handle of the one allocation that
// its owner has at base, with CUDA_ERROR_MAP_FAILED (205).
func (c *Control) RefuseToOpen(base uint64) { c.remote.refuseToOpen(base) }

// DenyPeerAccess makes this copy say that no GPU can reach another. Enabling
// access fails with CUDA_ERROR_PEER_ACCESS_UNSUPPORTED (217), as does opening a
// handle to another GPU's memory. Copies between its own GPUs still work.
func (c *Control) DenyPeerAccess() { c.remote.denyPeerAccess() }

// CurrentGPU returns the GPU whose context is current on the calling thread.
func (c *Control) CurrentGPU() (ordinal int, ok bool) {
	ordinal = c.remote.currentGPU()
	return ordinal, ordinal >= 0
}

// CaptureIsRelaxed reports whether the calling thread's stream capture mode is relaxed.
func (c *Control) CaptureIsRelaxed() bool { return c.remote.captureIsRelaxed() }
