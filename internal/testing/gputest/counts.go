package gputest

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
	PeerEnables       int // Those that succeeded.
	IPCExports        int // Refused ones too.
	IPCOpens          int // Refused ones too.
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
