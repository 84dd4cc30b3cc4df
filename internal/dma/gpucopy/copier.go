// Package gpucopy has the GPU driver do the copies and fills whose ends all belong to this rank.
//
//   - copier.go submits a copy to a GPU, one batch at a time.
//   - memset.go turns a fill into memsets and copies.
//   - peeraccess.go enables peer access between the rank's GPUs, and asks for it again after a refusal.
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

// Start starts a copy or a fill. It has the copy replanned if its GPUs lack peer access, or if memsets cannot do the
// fill.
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
