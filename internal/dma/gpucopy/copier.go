// Package gpucopy has the GPU driver do the copies and fills whose ends all belong to this rank.
//
//   - copier.go submits a copy to a GPU, one batch at a time, and enables peer access between the rank's GPUs.
//   - memset.go turns a fill into memsets and copies.
package gpucopy

import (
	"cmp"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/base/region"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/dma/hostcopy"
	"github.com/sluice/sluice/internal/gpu/device"
)

// A Copier does the copies of one rank that take the paths gpu, gpu-peer and host-gpu.
type Copier struct {
	env   *datapath.Env
	host  *hostcopy.Copier
	spare fifo.FreeList[job]
	// noPeerAccess holds the pairs of GPUs for which the driver has refused peer access.
	noPeerAccess map[datapath.MemoryPair]*peerRefusal
}

// New returns a Copier.
func New(env *datapath.Env, host *hostcopy.Copier) *Copier {
	return &Copier{env: env, host: host, noPeerAccess: map[datapath.MemoryPair]*peerRefusal{}}
}

// A job is a copy that a GPU works on.
type job struct {
	copier *Copier
	copy   *datapath.Copy
	batch  device.Batch
	// next is the first position that is in no batch yet.
	next int64
}

// Start starts a copy or a fill. It calls Replan if its GPUs lack peer access, or if memsets cannot do the fill.
func (k *Copier) Start(c *datapath.Copy) {
	if c.Path == region.PathPeer && k.noPeerAccess[c.Memories()] != nil {
		k.retryPeerAccess(c.Memories())
		c.Owner.Replan()
		return
	}
	j := k.spare.Get()
	if j.batch.Done == nil {
		j.copier, j.batch.Done = k, k.env.WhenDone(j.proceed)
	}
	j.copy, j.next = c, 0
	c.Entry.Set(ledger.Started, ledger.OnGPU, ledger.NoPeer)
	if c.Pattern == nil {
		j.proceed(nil)
		return
	}
	var possible bool
	j.batch.Transfers, possible = appendFill(j.batch.Transfers[:0], c.To.Pointer(), c.Dst.Layout, c.Pattern.Element())
	if !possible {
		k.spare.Put(j)
		c.Owner.Replan()
		return
	}
	j.next = c.Bytes
	k.env.SubmitBatch(c.To.Device(), &j.batch)
}

// proceed takes the result of the previous step. It submits the next batch, or ends the copy.
func (j *job) proceed(err *fault.Error) {
	k, c, at := j.copier, j.copy, j.next
	err = cmp.Or(c.Err, err)
	if err != nil || at == c.Bytes {
		c.Owner.Finish(err)
		k.spare.Put(j)
		return
	}
	kind, d := device.DeviceToDevice, c.To.Device()
	if c.Dst.OnHost() {
		kind, d = device.DeviceToHost, c.From.Device()
	} else if c.Src.OnHost() {
		kind = device.HostToDevice
	}
	j.next = datapath.NextBatch(&j.batch, kind, c.DstAt(at).ForGPU(), c.SrcAt(at).ForGPU(), c.Bytes)
	if c.To.MayFault() || c.From.MayFault() {
		j.touchThenSubmit(d, at)
	} else {
		k.env.SubmitBatch(d, &j.batch)
	}
}

// touchThenSubmit submits the batch that starts at a position, unless the attached memory in it faults.
func (j *job) touchThenSubmit(d *device.Device, at int64) {
	j.copier.host.TouchCopy(j.copy, at, j.next-at, func(err *fault.Error) {
		if err != nil {
			j.proceed(err)
			return
		}
		j.copy.Entry.Set(ledger.Started, ledger.OnGPU, ledger.NoPeer)
		j.copier.env.SubmitBatch(d, &j.batch)
	})
}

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
	err := dst.EnablePeerAccess(src)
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
	k.env.CallDriver(func() error { return r.dst.RetryPeerAccess(r.src) }, func(err error) {
		r.asking = false
		if err == nil {
			delete(k.noPeerAccess, pair)
		}
	})
}
