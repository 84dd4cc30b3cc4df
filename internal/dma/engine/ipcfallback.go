package engine

import (
	"slices"
	"strings"
)

// A refusal of CUDA IPC stages only what it concerns, and only until an attempt succeeds:
//
//   - If an allocation has no handle, copies from it are staged.
//   - If a GPU cannot open an allocation, copies from that to that GPU are.
//   - If a GPU fails on pairStrikes allocations of another in a row, the cause is likely to be
//     the pair, and first offers of further ones are spaced too. Those that are open still work.
const pairStrikes = 2

// A reader is a GPU that an allocation has been offered to.
type reader struct {
	pair   memoryPair
	opened bool
	retry  retry
}

type pairRefusals struct {
	allocations int
	retry       retry
}

// An ipcCause is the driver's error and which end had it. It leaves out the ranks and GPUs,
// so that a cause that all of them share is reported once.
type ipcCause struct {
	atDestination bool
	driverError   string
}

// hasHandle reports whether the source's allocation can be offered now. If not, it may ask the
// driver again on behalf of later copies.
func (c *copyOp) hasHandle(a *audience) bool {
	if !a.exportRetry.failing() {
		return true
	}
	if a.exporting || !a.exportRetry.due() {
		return false
	}
	e, ref, before := c.engine, c.from.Clone(), a.export
	a.exporting = true
	e.sharing.calls.Go(func() {
		export, err := ref.Device().ExportAgain(before)
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		ref.Release()
		a.exporting = false
		if err == nil {
			a.export = export
			a.exportRetry.succeeded()
		}
	})
	return false
}

func (a *audience) reader(pair memoryPair) *reader {
	at := slices.IndexFunc(a.readers, func(r reader) bool { return r.pair == pair })
	if at < 0 {
		return nil
	}
	return &a.readers[at]
}

// mayOffer reports whether a copy is to offer an allocation, and counts the copy.
func (s *sharing) mayOffer(a *audience, pair memoryPair) bool {
	if r := a.reader(pair); r != nil {
		return r.retry.due()
	}
	if refusals := s.refusals[pair]; refusals != nil && !refusals.retry.due() {
		return false
	}
	a.readers = append(a.readers, reader{pair: pair})
	return true
}

// offerTaken needs the source pinned, as does offerRefused.
func (c *copyOp) offerTaken() {
	pair := c.memoryPair()
	if r := c.audience().reader(pair); !r.opened {
		*r = reader{pair: pair, opened: true}
		delete(c.engine.sharing.refusals, pair)
	}
}

func (c *copyOp) offerRefused(reason error) {
	s, pair := &c.engine.sharing, c.memoryPair()
	r := c.audience().reader(pair)
	if r.retry.failing() {
		return
	}
	r.opened = false
	r.retry.failed()
	if s.refusals[pair] == nil {
		s.refusals[pair] = new(pairRefusals)
	}
	refusals := s.refusals[pair]
	refusals.allocations++
	if refusals.allocations >= pairStrikes {
		refusals.retry.failed()
	}
	c.noteStaging(true, reason)
}

func (c *copyOp) noteStaging(atDestination bool, reason error) {
	e, text := c.engine, reason.Error()
	// Only the text of a destination's error gets here, and it ends with the driver's.
	cause := ipcCause{atDestination: atDestination, driverError: text[strings.LastIndex(text, ":")+1:]}
	if !e.sharing.told[cause] {
		e.sharing.told[cause] = true
		e.gpuLog.Warn("CUDA IPC was refused, so such copies are staged through the host, which is slower, until a later attempt succeeds",
			"gpu", c.src.place.GPU, "peer", c.dst.rank(), "reason", reason)
	}
}
