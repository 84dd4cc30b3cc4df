package mem

import (
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/fault"
	"github.com/sluice/sluice/internal/memfd"
)

// Host is the GPU number of host memory.
const Host = -1

// A Space is all the memory that a rank can address. It is safe for concurrent
// use, but Close must come after every other call and every Release.
type Space struct {
	rank         int
	incarnations []uint32
	card         Card
	own          *view
	lanes        *lanes
	peers        []atomic.Pointer[peer]
	reach        func(rank int) (Card, bool)
	unmappable   func(rank int, err error)

	mu          sync.Mutex
	closed      bool
	host        host
	hostBytes   budget
	blocks      map[key]*deviceBlock
	attachments map[key]*attachment
	// pinned holds the pinned allocations that are still mapped.
	pinned map[*attachment]struct{}
}

// A budget counts bytes against a limit, which is negative if there is none.
type budget struct{ used, limit int64 }

func (b *budget) take(bytes int64, flag string) error {
	if b.limit >= 0 && bytes > b.limit-b.used {
		return fmt.Errorf("%d B of the %d B that %s allows are in use; raise it or free regions", b.used, b.limit, flag)
	}
	b.used += bytes
	return nil
}

// NewSpace returns an empty Space that may hold limitBytes of host memory, or
// any amount if that is negative. Call Join before anything but Card.
func NewSpace(limitBytes int64) (*Space, error) {
	fd, err := memfd.Create(fileName, tableBytes)
	if err != nil {
		return nil, err
	}
	own, err := newView(fd, new(lanes))
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	s := &Space{
		card: Card{PID: unix.Getpid(), FD: fd}, own: own, lanes: own.lanes, hostBytes: budget{limit: limitBytes},
		host: host{view: own, fileBytes: tableBytes, arenas: map[key]*arena{}}, blocks: map[key]*deviceBlock{},
		attachments: map[key]*attachment{}, pinned: map[*attachment]struct{}{},
	}
	_, _ = rand.Read(s.card.Proof[:]) // It never fails.
	copy(own.table, s.card.Proof[:])
	return s, nil
}

// AllocHost returns zeroed host memory.
func (s *Space) AllocHost(bytes int64) (Handle, *fault.Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	refuse := func(err error) (Handle, *fault.Error) {
		return Handle{}, fault.New(fault.Memory, "allocate %d B of host memory on rank %d: %w", bytes, s.rank, err)
	}
	if err := s.takeHost(bytes); err != nil {
		return refuse(err)
	}
	k, err := s.host.alloc(bytes)
	if err != nil {
		s.hostBytes.used -= bytes
		return refuse(err)
	}
	return s.handle(k), nil
}

func (s *Space) takeHost(bytes int64) error {
	if total := machineBytes(); bytes > total-s.hostBytes.used {
		return fmt.Errorf("the machine has %d B, and the rank uses %d B", total, s.hostBytes.used)
	}
	return s.hostBytes.take(bytes, "-ll:csize")
}

func (s *Space) handle(k key) Handle {
	return Handle{Incarnation: s.incarnations[s.rank], Slot: k.slot(), Generation: uint32(k >> 32)}
}

// Free ends an allocation of this rank, which must have the given size.
func (s *Space) Free(h Handle, bytes int64) *fault.Error {
	if err := s.Check(s.rank, h); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	k := h.key()
	block := s.blocks[k]
	e, onHost := s.own.table.read(k)
	switch {
	case h.Attached():
		return s.freePinned(k, bytes)
	case block == nil && (!onHost || e.segment == 0):
		return Freed(s.rank)
	case block != nil && block.bytes != bytes || onHost && e.bytes != bytes:
		return errPartial
	case onHost:
		s.host.free(k, e)
		s.hostBytes.used -= bytes
	default:
		delete(s.blocks, k)
		s.host.retire(k)
		block.gpu.bytes.used -= bytes
		block.unpin()
	}
	return nil
}

var errPartial = fault.New(fault.Invalid, "the region is only part of an allocation; free the region that Alloc returned")

// Freed returns the error for a handle whose allocation has ended.
func Freed(rank int) *fault.Error {
	return fault.New(fault.Handle, "rank %d has freed the region; free a region only after the copies that use it have completed", rank)
}

// ErrZeroRegion is the error for the zero Handle.
var ErrZeroRegion = fault.New(fault.Handle, "the region is the zero Region; use one that Alloc returned, here or on another rank")

// Check refuses a handle that no rank of this job with that number made.
func (s *Space) Check(rank int, h Handle) *fault.Error {
	switch {
	case h.Generation == 0:
		return ErrZeroRegion
	case rank < 0 || rank >= len(s.incarnations) || h.Incarnation != s.incarnations[rank]:
		return fault.New(fault.Handle, "the region belongs to rank %d of another job or an earlier run; exchange handles again", rank)
	}
	return nil
}

// Pin sets a Ref that holds nothing to any memory of this rank, or to an allocation in
// the host memory of a rank that CanMap. The handle must have passed Check.
func (s *Space) Pin(ref *Ref, rank, gpuNumber int, h Handle) *fault.Error {
	k := h.key()
	if gpuNumber != Host {
		return s.pinDevice(ref, k)
	}
	if h.Attached() && rank == s.rank {
		return s.pinAttached(ref, k)
	}
	v := s.view(rank)
	e, live := v.table.read(k)
	if !live || e.segment == 0 {
		return Freed(rank)
	}
	segment, err := v.pin(e.segment)
	if err != nil {
		return fault.New(fault.Memory, "rank %d cannot map a region of rank %d: %w", s.rank, rank, err)
	}
	if segment == nil {
		return Freed(rank)
	}
	ref.Bytes, ref.Host = e.bytes, segment.memory[e.offset:][:e.bytes:e.bytes]
	ref.key, ref.view, ref.segment = k, v, segment
	return nil
}

// Close frees the rank's host memory and unmaps its peers'. Device memory ends
// with its device.
func (s *Space) Close() {
	s.Shut()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.closePinned()
	s.host.close()
	s.own.close()
	for rank := range s.peers {
		if p := s.peers[rank].Load(); p != nil && p.view != nil && rank != s.rank {
			p.view.close()
		}
	}
}
