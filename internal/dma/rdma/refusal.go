package rdma

import (
	"cmp"
	"maps"
	"time"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
)

// Memory that could not be registered is tried again after an interval. The interval is a time, not a number of copies,
// because both the source and the destination back off, and their two counts would multiply.
const (
	shortestRefusal = int64(time.Second)
	longestRefusal  = int64(8 * time.Second)
	// widenAfter is how many ranges of an allocation, or allocations of a memory, must fail in a row before the rest
	// are not tried either.
	widenAfter = 8
	// maxRefusals bounds the table. Forgetting a refusal costs only another attempt.
	maxRefusals = 1024
)

// A memoryRange is a range of an allocation. With no bounds it stands for the whole allocation, and with no handle
// either, for all of a rank's host memory or all of one GPU's.
type memoryRange struct {
	place      region.Place
	handle     region.Handle
	start, end int64
}

// rangeOf returns the range from the first byte of an end to its last.
func rangeOf(at *datapath.End) memoryRange {
	start, end := at.Layout.Bounds()
	return memoryRange{place: at.Place, handle: at.Handle, start: start, end: end}
}

func (r memoryRange) allocation() memoryRange  { return memoryRange{place: r.place, handle: r.handle} }
func (r memoryRange) wholeMemory() memoryRange { return memoryRange{place: r.place} }

type refusal struct {
	err *fault.Error
	// failedParts counts the ranges within this one that have failed since one succeeded.
	failedParts int
	retry       datapath.Retry
}

// refusals holds the memory, of this rank and of others, that has recently failed to register. Its methods take a
// range, followed by wider ones that contain it.
type refusals struct {
	byRange map[memoryRange]*refusal
	// The retries count nanoseconds since epoch.
	epoch time.Time
}

func newRefusals() refusals { return refusals{byRange: map[memoryRange]*refusal{}, epoch: time.Now()} }

// current returns the reason not to try some memory now, or nil.
func (f *refusals) current(ranges ...memoryRange) *fault.Error {
	for _, r := range ranges {
		if known := f.byRange[r]; known != nil && known.retry.Waiting(int64(time.Since(f.epoch))) {
			return known.err
		}
	}
	return nil
}

func (f *refusals) failed(err *fault.Error, ranges ...memoryRange) {
	now := int64(time.Since(f.epoch))
	if len(f.byRange) >= maxRefusals {
		maps.DeleteFunc(f.byRange, func(_ memoryRange, known *refusal) bool {
			return len(f.byRange) > maxRefusals/2 || !known.retry.Waiting(now)
		})
	}
	for i, r := range ranges {
		known, repeated := f.byRange[r]
		if !repeated {
			known = new(refusal)
			f.byRange[r] = known
		}
		known.failedParts++
		known.err = err
		if i == 0 || known.failedParts >= widenAfter {
			known.retry.Postpone(now, shortestRefusal, longestRefusal)
		}
		if repeated {
			return // It has counted toward the wider ranges before.
		}
	}
}

func (f *refusals) succeeded(ranges ...memoryRange) {
	for _, r := range ranges {
		delete(f.byRange, r)
	}
}

// recentRefusal returns the reason not to try RDMA writes for a copy now, or nil.
func (k *Copier) recentRefusal(c *datapath.Copy) *fault.Error {
	if len(k.refusals.byRange) == 0 {
		return nil
	}
	_, err := k.chooseRange(&c.Src, c.From.Bytes)
	// Do not check dst.wholeMemory: only the destination rank knows what is already registered there.
	dst := rangeOf(&c.Dst)
	return cmp.Or(err, k.refusals.current(dst, dst.allocation()))
}

// recordRefusal records why a copy could not use RDMA writes. sourceErr is set if this rank's own registration failed.
func (k *Copier) recordRefusal(c *datapath.Copy, reason, sourceErr *fault.Error) {
	switch {
	case reason.Code == fault.NeverShared:
		k.impossible[c.Memories()] = true
	case sourceErr == nil:
		dst := rangeOf(&c.Dst)
		k.refusals.failed(reason, dst, dst.allocation())
	case sourceErr.Code == fault.Handle:
		return
	}
	k.logFallback(c, reason)
}

// A notice is a kind of fallback from RDMA writes. A rank logs each kind once.
type notice struct{ onGPU, lasting bool }

var notices = map[notice]string{
	{onGPU: false, lasting: true}:  "large copies go as messages and not as RDMA writes, which is slower",
	{onGPU: false, lasting: false}: "copies go as messages and not as RDMA writes, which is slower, while their memory cannot be registered",
	{onGPU: true, lasting: true}:   "the network cannot be handed GPU memory, so such copies are staged through the host; -gex:bindcuda 0 does that silently",
	{onGPU: true, lasting: false}:  "copies of GPU memory are staged through the host, which is slower, while their memory cannot be registered",
}

func (k *Copier) logFallback(c *datapath.Copy, reason *fault.Error) {
	kind := notice{onGPU: c.InvolvesGPU(), lasting: reason.Code == fault.NeverShared}
	// For host memory, there is nothing to warn about if the link has no RDMA writes at all.
	if k.logged[kind] || !kind.onGPU && k.env.Node.Peer(c.Dst.Rank()).CanPut(false) != nil {
		return
	}
	k.logged[kind] = true
	log := k.env.DMALog
	if kind.onGPU {
		log = k.env.GPULog
	}
	log.Warn(notices[kind], "reason", reason)
}
