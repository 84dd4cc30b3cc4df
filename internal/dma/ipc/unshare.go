package ipc

import (
	"slices"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// Unshare asks the importers of an allocation to close it. It returns once they all have, or once stop is closed. Call
// it without the lock.
func (k *Copier) Unshare(serial uint64, stop <-chan struct{}) {
	node := k.env.Node
	node.Lock()
	x := k.exports[serial]
	if x == nil {
		node.FlushAndUnlock()
		return
	}
	x.unshared = make(chan struct{})
	for _, rank := range x.ranks {
		node.Peer(rank).Post(wire.Unshare, node.Body().Uint64(serial))
	}
	k.recheckExport(x)
	node.FlushAndUnlock()
	select {
	case <-x.unshared:
	case <-stop:
	}
}

func (k *Copier) onUnshare(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	serial := r.Uint64()
	k.CloseImports(func(owner int, imported uint64) bool { return owner == from.Rank() && imported == serial },
		func() { from.Post(wire.Unshared, k.env.Node.Body().Uint64(serial)) })
	return r.End()
}

func (k *Copier) onUnshared(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	if x := k.exports[r.Uint64()]; x != nil {
		k.removeRanks(x, func(rank int) bool { return rank == from.Rank() })
	}
	return r.End()
}

// removeRanks stops waiting for the ranks that have closed an export, if it is being unshared.
func (k *Copier) removeRanks(x *export, hasClosed func(rank int) bool) {
	if x.unshared == nil {
		return
	}
	x.ranks = slices.DeleteFunc(x.ranks, hasClosed)
	if len(x.ranks) == 0 {
		close(x.unshared)
		delete(k.exports, x.Serial)
	}
}

// hasClosedAll reports whether a rank has confirmed, after a verdict, that it has none of this rank's allocations open.
func (k *Copier) hasClosedAll(rank int) bool {
	return k.env.Core.Confirmed(rank, k.env.Rank, ledger.Drained)
}

// Recheck stops waiting for the importers that have confirmed since their link closed, and asks the others to confirm.
func (k *Copier) Recheck() {
	for _, x := range k.exports {
		k.recheckExport(x)
	}
}

func (k *Copier) recheckExport(x *export) {
	for _, rank := range x.ranks {
		if k.env.Node.Peer(rank).Dropped() && !k.hasClosedAll(rank) {
			k.env.Core.AskToConfirm(rank)
		}
	}
	k.removeRanks(x, k.hasClosedAll)
}

// LostImporter returns the verdict on a lost rank that may have an allocation open and may never close it, or nil.
func (k *Copier) LostImporter() *fault.Error {
	for _, x := range k.exports {
		for _, rank := range x.ranks {
			if k.env.Core.Evicted(rank) && !k.hasClosedAll(rank) {
				return k.env.Core.LocalPairError(rank, rank)
			}
		}
	}
	return nil
}

// CloseImports closes the chosen allocations of other ranks once no pull uses them, and then calls done with the lock.
func (k *Copier) CloseImports(chosen func(owner int, serial uint64) bool, done func()) {
	removed := map[importKey]*imported{}
	for key, m := range k.imports {
		if !chosen(key.rank, key.serial) {
			continue
		}
		delete(k.imports, key)
		removed[key] = m
		m.idle = make(chan struct{})
		if m.users == 0 {
			close(m.idle)
		}
	}
	// An earlier call may still be closing one of the chosen imports, so wait for that call too.
	earlier, ended := k.closing, make(chan struct{})
	if len(removed) == 0 && earlier == nil {
		done()
		return
	}
	k.closing = ended
	k.env.CallDriver(func() error {
		for key, m := range removed {
			<-m.idle
			if m.base != 0 {
				key.device.Unimport(m.export, m.base)
			}
		}
		if earlier != nil {
			<-earlier
		}
		return nil
	}, func(error) {
		close(ended)
		if k.closing == ended {
			k.closing = nil
		}
		done()
	})
}
