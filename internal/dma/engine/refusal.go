package engine

import (
	"maps"
	"time"

	"github.com/sluice/sluice/internal/base/region"

	"github.com/sluice/sluice/internal/base/fault"
)

// Memory that could not be registered is streamed for a while, and then tried again. The
// while is a time and not a count of copies, as in a retry, because the source and the
// destination both hold back, and their counts would multiply.
const (
	shortestRefusal = time.Second
	longestRefusal  = 8 * time.Second
	// widenAfter is how many ranges of an allocation, or allocations of a memory, must fail
	// in a row for the rest not to be tried.
	widenAfter = 8
	// maxRefusals bounds the table. To forget a refusal costs only another attempt.
	maxRefusals = 1024
)

// A memoryRange is a range of an allocation. With no bounds it stands for the whole
// allocation, and with no handle either for all of a rank's host memory, or of one GPU's.
type memoryRange struct {
	place      region.Place
	handle     region.Handle
	start, end int64
}

// rangeOf returns the range from the first byte of an end to its last.
func rangeOf(at *end) memoryRange {
	last, _ := at.layout.RunAt(at.layout.Bytes() - 1)
	return memoryRange{place: at.place, handle: at.handle, start: at.layout.Offset, end: last + 1}
}

func (r memoryRange) allocation() memoryRange  { return memoryRange{place: r.place, handle: r.handle} }
func (r memoryRange) wholeMemory() memoryRange { return memoryRange{place: r.place} }

type refusal struct {
	err *fault.Error
	// failedParts counts the ranges within it that have failed since one succeeded.
	failedParts int
	length      time.Duration
	until       time.Time
}

// refusals has the memory, of this rank and of others, that has lately failed to register.
// Its methods take a range, followed by wider ones that hold it.
type refusals map[memoryRange]*refusal

// standing returns the reason not to try some memory now, if there is one.
func (f refusals) standing(ranges ...memoryRange) *fault.Error {
	for _, r := range ranges {
		if known := f[r]; known != nil && time.Now().Before(known.until) {
			return known.err
		}
	}
	return nil
}

func (f refusals) failed(err *fault.Error, ranges ...memoryRange) {
	now := time.Now()
	if len(f) >= maxRefusals {
		maps.DeleteFunc(f, func(_ memoryRange, known *refusal) bool { return len(f) > maxRefusals/2 || now.After(known.until) })
	}
	for i, r := range ranges {
		known, repeated := f[r]
		if !repeated {
			known = new(refusal)
			f[r] = known
		}
		known.failedParts++
		// Copies that were on their way together lengthen it only once.
		if (i == 0 || known.failedParts >= widenAfter) && !now.Before(known.until) {
			known.length = min(max(2*known.length, shortestRefusal), longestRefusal)
			known.err, known.until = err, now.Add(known.length)
		}
		if repeated {
			return
		}
	}
}

func (f refusals) succeeded(ranges ...memoryRange) {
	for _, r := range ranges {
		delete(f, r)
	}
}
