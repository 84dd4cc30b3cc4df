package rdma

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/testing/testenv"
)

var errRefused = fault.New(fault.Unshared, "refused")

func TestRefusalsAreBounded(t *testing.T) {
	f := newRefusals()
	for slot := range uint32(5 * maxRefusals) {
		r := memoryRange{handle: region.Handle{Slot: slot, Generation: 1}, end: 1}
		f.failed(errRefused, r, r.allocation())
		if f.current(r) == nil || len(f.byRange) > maxRefusals+1 {
			t.Fatalf("after %d failures the latest is refused with %v, and %d are kept", slot+1, f.current(r), len(f.byRange))
		}
	}
}

func TestRefusalLengthensWithEachFailedAttempt(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		f, r := newRefusals(), memoryRange{end: 1}
		for _, seconds := range []int{1, 2, 4, 8, 8} {
			f.failed(errRefused, r)
			f.failed(errRefused, r) // By another copy that was under way.
			time.Sleep(time.Duration(seconds)*time.Second - time.Nanosecond)
			before := f.current(r)
			time.Sleep(time.Nanosecond)
			if before == nil || f.current(r) != nil {
				t.Fatalf("the refusal did not last exactly %d s", seconds)
			}
		}
	})
}

func TestRefusalWidensAfterSeveralRanges(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		f, untried := newRefusals(), memoryRange{handle: region.Handle{Generation: 1}, end: 1000}
		for end := range int64(widenAfter) {
			if f.current(untried, untried.allocation()) != nil {
				t.Fatalf("the allocation is refused after %d ranges", end)
			}
			r := memoryRange{handle: untried.handle, end: end + 1}
			f.failed(errRefused, r, r.allocation(), r.wholeMemory())
			f.failed(errRefused, r, r.allocation(), r.wholeMemory()) // The same range counts once.
		}
		if f.current(untried.allocation()) == nil || f.current(untried.wholeMemory()) != nil {
			t.Error("the refusal does not cover exactly the allocation")
		}
	})
}
