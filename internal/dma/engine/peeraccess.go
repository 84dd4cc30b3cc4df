package engine

import (
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A parting says why one GPU of a rank cannot access another's memory. The cause may pass, as when
// a GPU had no memory left for the mappings, so later copies ask the driver again.
type parting struct {
	device, peer *device.Device
	reason       error
	retry        retry
	told, asking bool
}

// join lets device access peer's memory, or records why it cannot.
func (e *Engine) join(device, peer *device.Device) {
	err := device.Reach(peer)
	if err == nil {
		return
	}
	p := &parting{device: device, peer: peer, reason: err}
	p.retry.failed()
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.parted[[2]int32{int32(device.Ordinal()), int32(peer.Ordinal())}] = p
}

// pathBetween returns the path between two GPUs of this rank, and counts the copy that asks.
func (e *Engine) pathBetween(dst, src int32) region.Path {
	if dst == src {
		return region.PathGPU
	}
	pair := [2]int32{dst, src}
	p := e.parted[pair]
	if p == nil {
		return region.PathPeer
	}
	if !p.told {
		p.told = true
		e.gpuLog.Warn("copies between two GPUs pass through the host, which is slower", "from", src, "to", dst, "reason", p.reason)
	}
	if !p.asking && p.retry.due() {
		e.joinAgain(pair, p)
	}
	return region.PathGPU
}

// joinAgain asks the driver for peer access on behalf of later copies.
func (e *Engine) joinAgain(pair [2]int32, p *parting) {
	p.asking = true
	e.sharing.calls.Go(func() {
		err := p.device.ReachAgain(p.peer)
		e.node.Lock()
		defer e.node.FlushAndUnlock()
		p.asking = false
		if err == nil {
			delete(e.parted, pair)
		}
	})
}
