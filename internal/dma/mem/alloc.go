package mem

import (
	"errors"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
)

// AllocHost returns zeroed host memory.
func (s *Space) AllocHost(bytes int64) (region.Handle, *fault.Error) {
	if err := s.takeHost(bytes); err != nil {
		return region.Handle{}, s.refuseHost(bytes, err)
	}
	h, err := s.AllocUncounted(bytes)
	if err != nil {
		s.returnHost(bytes)
	}
	return h, err
}

// AllocUncounted is AllocHost for Sluice's own use, which does not count against -ll:csize. FreeUncounted ends it.
func (s *Space) AllocUncounted(bytes int64) (region.Handle, *fault.Error) {
	k, err := s.allocInFile(bytes, s.mapIfRoom)
	if err != nil {
		s.makeRoom(err)
		k, err = s.allocInFile(bytes, memfd.Map)
	}
	if err != nil {
		return region.Handle{}, s.refuseHost(bytes, err)
	}
	return s.handle(k), nil
}

// FreeUncounted frees what AllocUncounted has returned.
func (s *Space) FreeUncounted(h region.Handle, bytes int64) {
	if err := s.Free(h, bytes); err == nil {
		s.returnHost(-bytes) // Free has subtracted the bytes.
	}
}

func (s *Space) refuseHost(bytes int64, reason error) *fault.Error {
	return fault.New(fault.Memory, "allocate %d B of host memory on rank %d: %w", bytes, s.rank, reason)
}

// checkRoomWithPeers returns an error if peers' memory should be unmapped before this rank maps more bytes of its own.
func (s *Space) checkRoomWithPeers(bytes int64) error {
	if len(s.views.Load().peers) == 0 {
		return nil
	}
	return s.system.CheckAddressRoom(bytes)
}

func (s *Space) mapIfRoom(fd int, offset, bytes int64) ([]byte, error) {
	if err := s.checkRoomWithPeers(bytes); err != nil {
		return nil, err
	}
	return memfd.MapInheritable(fd, offset, bytes)
}

// makeRoom reclaims freed memory after a failed allocation. If address space was short, it also unmaps peers' memory.
func (s *Space) makeRoom(cause error) {
	if errors.Is(cause, errAddressLimit) {
		s.unmapPeersTemporarily()
	}
	s.sweep()
	s.sweeper.wake()
}

func (s *Space) allocInFile(bytes int64, mapFile mapFunc) (key, error) {
	k, err := s.keys.take()
	if err != nil {
		return 0, err
	}
	p, err := s.host.take(footprint(bytes), mapFile)
	if err != nil {
		s.keys.retire(k)
		return 0, err
	}
	err = s.caps.admit(p.bytes, func(part extent) error { return memfd.Populate(s.own.fd, p.inFile().at+part.at, part.bytes) })
	if err != nil {
		s.giveBack(p)
		s.keys.retire(k)
		return 0, err
	}
	if p.bytes < pageBytes {
		clear(p.memory())
	}
	r := s.own.table.row(k)
	r.segment.Store(uint64(p.arena.key))
	r.offset.Store(uint32(offsetInArena(p.at)))
	r.bytes.Store(bytes)
	r.key.Store(uint64(k))
	return k, nil
}

func (s *Space) handle(k key) region.Handle {
	return region.Handle{Incarnation: s.incarnations[s.rank], Slot: k.slot(), Generation: uint32(k >> 32)}
}

// Free ends an allocation of this rank. It fails unless bytes is the allocation's whole size.
func (s *Space) Free(h region.Handle, bytes int64) *fault.Error {
	if err := s.Check(s.rank, h); err != nil {
		return err
	}
	k := keyOf(h)
	inFile, err := s.erase(k, bytes)
	if !inFile {
		return err
	}
	if s.AwaitReaders != nil && s.own.ownPins[k.slot()].Load() != 0 {
		s.AwaitReaders()
	}
	batch := s.quarantine.add(freed{key: k, place: s.host.placeOf(s.own.table.row(k))})
	anyHeld := s.reclaim(batch)
	if anyHeld {
		s.sweeper.wake()
	}
	return nil
}

// erase makes an allocation's handle fail from now on, and reports whether the allocation lies in the file.
func (s *Space) erase(k key, bytes int64) (inFile bool, err *fault.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.own.table.live(k) {
		return false, s.freeBlock(k, bytes)
	}
	row := s.own.table.row(k)
	if row.bytes.Load() != bytes {
		return false, errPartial
	}
	row.key.Store(0)
	s.hostBytes.used -= bytes
	return true, nil
}
