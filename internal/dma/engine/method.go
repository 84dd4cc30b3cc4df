package engine

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/mem"
)

// A method is how this rank goes about a copy.
type method uint8

const (
	// byMemcpy: this rank can address both ends (copier.go).
	byMemcpy method = iota
	// byDevice: both ends are this rank's, and a GPU moves the bytes (device.go).
	byDevice
	// byMill: a fill or a reduction of a GPU's memory goes through the host (mill.go), unless
	// memsets do (memset.go).
	byMill
	// byStream: the source is this rank's, and goes over the link (stream.go, with sink.go at the
	// far end). CUDA IPC (offer.go, pull.go) or remote writes (write.go, grant.go) may carry the bytes.
	byStream
	// byRequest: the rank that owns the source is asked (request.go), and chooses again (serve.go).
	byRequest
)

func (m method) String() string {
	return [...]string{"memcpy", "device", "mill", "stream", "request"}[m]
}

// addressable reports whether this rank's threads can touch an end. The first mapping that does not
// fit is found only by pinning it, so after an error that isUnmapped, choose again.
func (e *Engine) addressable(at *end) bool {
	return at.onHost() && (at.rank() == e.rank ||
		!at.handle.Attached() && e.space.CanMap(at.rank()) && (!e.space.Refused() || e.tryToMap(at)))
}

func (e *Engine) tryToMap(at *end) bool {
	if !e.gate.enter() {
		return false
	}
	defer e.gate.leave()
	var ref mem.Ref
	defer ref.Release()
	return !isUnmapped(e.pin(&ref, at))
}

func isUnmapped(err *fault.Error) bool { return err != nil && err.Code == fault.Unshared }

// chooseMethod sets the copy's method. For byMemcpy it also pins both ends.
func (c *copyOp) chooseMethod() *fault.Error {
	if c.requester != nil && c.request.revocable {
		c.method = byStream
		return nil
	}
	for {
		c.method = c.engine.choose(&c.plan)
		if c.method != byMemcpy {
			return nil
		}
		if err := c.engine.pinBoth(&c.plan, &c.to, &c.from); !isUnmapped(err) {
			return err
		}
	}
}

func (e *Engine) choose(p *plan) method {
	// Only the owner of its destination applies a reduction.
	mayWrite := (p.kernel == 0 || p.dst.rank() == e.rank) && e.addressable(&p.dst)
	switch {
	case mayWrite && (p.pattern != nil || e.addressable(&p.src)):
		return byMemcpy
	case p.src.rank() != e.rank:
		return byRequest
	case p.dst.rank() != e.rank:
		return byStream
	case p.pattern != nil || p.kernel != 0:
		return byMill
	}
	return byDevice
}

func (p *plan) memcpyPath() region.Path { return memcpyPath(p.dst.place.Rank, p.src.place.Rank) }

func memcpyPath(dstRank, srcRank int32) region.Path {
	if dstRank == srcRank {
		return region.PathMemcpy
	}
	return region.PathMapped
}
