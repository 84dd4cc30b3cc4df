package gputest

import "time"

// A Kind says what a piece of work did, going by where its memory lies.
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
	GPU    int     // The one whose stream ran it.
	Stream uintptr // 0 is the legacy stream.
	ByApp  bool

	// Readings of CLOCK_MONOTONIC, so they compare across copies and processes.
	Queued, Finished time.Duration
}

// Record returns the work that has finished, in the order in which it did. It
// ends the test if there has been more than the 262,144 pieces that it keeps.
func (c *Control) Record() []Work {
	c.tb.Helper()
	work, complete := c.remote.record()
	if !complete {
		c.tb.Fatal("the stand-in has done more work than it can record")
	}
	return work
}
