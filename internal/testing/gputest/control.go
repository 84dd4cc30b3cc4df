package gputest

import (
	"sync"
	"testing"
	"time"
)

// A Control injects faults into one copy of the stand-in in this process, and reads its counts. It is safe for
// concurrent use. But Configure, Show, Fail, FailWith, HangCall, App and Record end the test if they are misused,
// so call them on the test's goroutine.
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

// Show makes this copy see only the given GPUs of the host, numbered in that order, as in a container. IPC handles
// of the other GPUs then fail to open with CUDA_ERROR_INVALID_VALUE (1). Call it after any Configure, and before
// the library is opened.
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

// OrderRDMAWrites sets how the GPUs order RDMA writes, and the attributes that report it. By default they order no
// writes, and can flush. Call it before a GPU is opened.
func (c *Control) OrderRDMAWrites(ordering RDMAOrdering, canFlush bool) {
	c.remote.orderRDMAWrites(ordering, canFlush)
}

// Pause stops the asynchronous work of all GPUs: once it returns, no byte moves until Resume. Work can still be
// queued. Zeroing new memory is asynchronous work too, so allocate first. Resume is called when the test ends,
// before the cleanups that were registered before Pause.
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

// FailWith is [Control.Fail] with any error code. A GPU keeps its first error. The allocations that it has
// imported can then be freed by their owners.
func (c *Control) FailWith(ordinal, code int) {
	c.tb.Helper()
	if !c.remote.fail(ordinal, code) {
		c.tb.Fatalf("cannot fail stand-in GPU %d with error %d: one of them does not exist, or the library is not open yet", ordinal, code)
	}
}

// FailCall lets skip calls of symbol, such as "cuMemFree_v2", go through, and
// makes the next one return code and do nothing. It replaces an earlier
// FailCall that has not taken effect yet.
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

// RefuseToOpen makes this copy fail to open one allocation's IPC handle, with CUDA_ERROR_MAP_FAILED (205). base is
// the allocation's address in the process that owns it.
func (c *Control) RefuseToOpen(base uint64) { c.remote.refuseToOpen(base) }

// DenyPeerAccess makes this copy report that no GPU can access another. Enabling peer access fails with
// CUDA_ERROR_PEER_ACCESS_UNSUPPORTED (217), as does opening a handle to another GPU's memory. Copies between its
// own GPUs still work.
func (c *Control) DenyPeerAccess() { c.remote.denyPeerAccess() }

// CurrentGPU returns the GPU whose context is current on the calling thread.
func (c *Control) CurrentGPU() (ordinal int, ok bool) {
	ordinal = c.remote.currentGPU()
	return ordinal, ordinal >= 0
}

// CaptureIsRelaxed reports whether the calling thread's stream capture mode is relaxed.
func (c *Control) CaptureIsRelaxed() bool { return c.remote.captureIsRelaxed() }

// Counts returns the stand-in's counts at one instant.
func (c *Control) Counts() Counts { return c.remote.count() }

// Counts are summed over all GPUs of one copy of the stand-in. They leave out
// what an [App] owns and does, except in Blocked and Refusals.
type Counts struct {
	Live

	Queued  int // Copies and fills that are on a stream and have not finished.
	Blocked int // Calls held by HangCall, and frees that wait for a held stream.

	// Running totals of calls.
	Copies            int // Accepted copies; a 2-D or 3-D copy is one.
	Copies2D          int // Those of Copies made by the 2-D call.
	Copies3D          int // Those of Copies made by the 3-D call.
	UnpinnedCopies    int // Those of Copies whose host side was not pinned.
	RefusedCopies     int // Copies refused for their arguments.
	Memsets           int
	EventRecords      int
	EventQueries      int
	DriverAllocations int
	PeerEnables       int // Only the calls that succeeded.
	IPCExports        int // Including refused calls.
	IPCOpens          int // Including refused calls.
	RDMAFlushes       int

	// Refusals counts the calls that broke a rule. It leaves out failures that
	// a correct caller may meet: injected ones, a full GPU, a query about an
	// unknown pointer, memory that is already pinned, peer access that is
	// already enabled, an odd pitch between devices, and a dead owner's handle.
	Refusals    int
	LastRefusal string // The call and the rule.
}

// Live counts what has been taken from the driver and not given back: it is
// zero if nothing leaked. Unlike the real driver, the stand-in does not clean
// up when a context is released, unless that context has failed.
type Live struct{ Allocations, Imports, Pins, Streams, Events, Graphs, Retains int }

// A Kind is the direction of a copy, according to where its memory is, or Memset.
type Kind string

// The kinds of work.
const (
	HtoD   Kind = "HtoD"
	DtoH   Kind = "DtoH"
	DtoD   Kind = "DtoD"
	HtoH   Kind = "HtoH"
	Memset Kind = "memset"
)

// Work is one copy or memset call that has run.
type Work struct {
	Kind   Kind
	Bytes  int64
	GPU    int     // The GPU whose stream ran it.
	Stream uintptr // 0 is the legacy stream.
	ByApp  bool

	// Readings of CLOCK_MONOTONIC, so they compare across copies and processes.
	Queued, Finished time.Duration
}

// Record returns the finished work, in the order in which it finished. It ends the test if there has been more
// work than the 262,144 entries that the stand-in keeps.
func (c *Control) Record() []Work {
	c.tb.Helper()
	work, complete := c.remote.record()
	if !complete {
		c.tb.Fatal("the stand-in has done more work than it can record")
	}
	return work
}
