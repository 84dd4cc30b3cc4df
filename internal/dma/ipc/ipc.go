// Package ipc copies between the GPUs of two ranks on one host, by CUDA IPC. A copy has these stages:
//
//  1. The source sends an Offer, with the handle of its allocation, in place of the bytes (offer.go). It keeps the
//     allocation pinned.
//  2. The destination opens the allocation, unless it has it open already, and its GPU reads the bytes (pull.go). So
//     only a memory's owner ever writes it.
//  3. The destination acknowledges the item. If it cannot open the allocation, it rejects the item, and the copy takes
//     another path. A later copy tries again.
//  4. Before the source frees the allocation, it asks every rank that may have opened it to close it (unshare.go).
package ipc

import (
	"github.com/sluice/sluice/internal/base/fifo"
	"github.com/sluice/sluice/internal/dma/datapath"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Copier does the CUDA IPC copies of one rank, as the source and as the destination.
type Copier struct {
	env *datapath.Env

	// exports holds this rank's allocations that have been offered, by serial number.
	exports map[uint64]*export
	// refusals holds the pairs of GPUs whose destination failed to open the last allocation that it tried.
	refusals map[datapath.MemoryPair]*pairRefusals
	// logged holds the causes of refusals that have been logged.
	logged      map[refusalCause]bool
	spareOffers fifo.FreeList[offer]

	sinks      link.PerLane[offerSink]
	imports    map[importKey]*imported
	sparePulls fifo.FreeList[pull]
	// closing is set while imports are being closed, and is closed after the last of them.
	closing chan struct{}
}

// New returns a Copier. Call it before Node.Start.
func New(env *datapath.Env) *Copier {
	k := &Copier{
		env: env, exports: map[uint64]*export{}, refusals: map[datapath.MemoryPair]*pairRefusals{}, logged: map[refusalCause]bool{},
		imports: map[importKey]*imported{},
	}
	env.Node.HandleItems(wire.Offer, k.onOffer)
	env.Node.Handle(wire.Unshare, k.onUnshare)
	env.Node.Handle(wire.Unshared, k.onUnshared)
	return k
}
