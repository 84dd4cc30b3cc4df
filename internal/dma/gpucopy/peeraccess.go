package gpucopy

import (
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A peerRefusal records why one GPU cannot access another's memory. The cause may pass, as when a GPU had no memory
// left for the mappings, so later copies ask the driver again.
type peerRefusal struct {
	dst, src       *device.Device
	reason         error
	retry          datapath.Retry
	logged, asking bool
}

// EnablePeerAccess lets dst access src's memory, or records why it cannot. Call it without the lock.
func (k *Copier) EnablePeerAccess(dst, src *device.Device) {
	err := dst.Reach(src)
	if err == nil {
		return
	}
	r := &peerRefusal{dst: dst, src: src, reason: err}
	r.retry.Failed()
	k.env.Node.Lock()
	defer k.env.Node.FlushAndUnlock()
	place := func(d *device.Device) region.Place {
		return region.Place{Rank: int32(k.env.Rank), GPU: int32(d.Ordinal())}
	}
	k.noPeerAccess[datapath.MemoryPair{Dst: place(dst), Src: place(src)}] = r
}

// retryPeerAccess counts a copy that lacks peer access. If an attempt is due, it asks the driver again for later
// copies.
func (k *Copier) retryPeerAccess(pair datapath.MemoryPair) {
	r := k.noPeerAccess[pair]
	if !r.logged {
		r.logged = true
		k.env.GPULog.Warn("copies between two GPUs pass through the host, which is slower", "from", pair.Src.GPU, "to", pair.Dst.GPU, "reason", r.reason)
	}
	if r.asking {
		return
	}
	r.asking = r.retry.Due()
	if !r.asking {
		return
	}
	k.env.CallDriver(func() error { return r.dst.ReachAgain(r.src) }, func(err error) {
		r.asking = false
		if err == nil {
			delete(k.noPeerAccess, pair)
		}
	})
}
