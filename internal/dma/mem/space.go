package mem

import (
	"crypto/rand"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/cgroup"
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
)

// A System has the kernel's limits and slow calls that a Space depends on, so that tests can replace them.
type System struct {
	// Caps returns the current memory caps of the process's control groups.
	Caps func() []cgroup.Cap
	// CheckAddressRoom returns ENOMEM if a mapping of this size would leave the Go heap too little address space.
	CheckAddressRoom func(bytes int64) error
	Discard          func(fd int, offset, bytes int64) error
	Unmap            func(memory []byte)
}

// Kernel returns the System of this process.
func Kernel() System {
	chain := cgroup.Chain("/", "memory")
	return System{
		Caps:             func() []cgroup.Cap { return readCaps(chain) },
		CheckAddressRoom: checkAddressRoom, Discard: memfd.Discard, Unmap: memfd.Unmap,
	}
}

// A Space is all the memory that a rank can address. It is safe for concurrent
// use, but Close must come after every other call and every Release.
type Space struct {
	// AwaitReaders, unless it is nil, is called by Free if this process has the allocation pinned. Ref.Intact is false by
	// then, and the bytes are intact until it returns. Set it before the first Free.
	AwaitReaders func()

	rank         int
	incarnations []uint32
	own          *fileView
	peers        []atomic.Pointer[peer]
	views        atomic.Pointer[viewList]
	address      memfd.Address
	addressOf    func(rank int) (memfd.Address, bool)
	onMapFailure func(rank int, err error)
	system       System
	// refused is set once any mapping has failed for lack of room.
	refused atomic.Bool
	// refusedBytes is the size of a mapping of a peer's memory that has recently failed for lack of room, or 0.
	refusedBytes atomic.Int64

	keys       keys
	host       *hostAllocator
	caps       capGuard
	quarantine quarantine
	sweeper    sweeper

	// mu guards the rest, and changes to peers and views. Copies take it while they hold the rank's lock, so nothing is
	// unmapped, discarded or populated under it.
	mu sync.Mutex
	// restriction applies to every view, including those that are opened later.
	restriction restriction
	hostBytes   budget
	blocks      map[key]*block
	// pinned holds the page-locked allocations that are still mapped.
	pinned map[*block]struct{}
	// onHost and onDevices have the addresses of the blocks.
	onHost, onDevices addressSets
}

// NewSpace returns an empty Space that may hold limitBytes of host memory, or
// any amount if that is negative. Call Join before anything but Address.
func NewSpace(limitBytes int64, system System) (*Space, error) {
	if err := checkFileLimit(holdPageOffset(holdPages)); err != nil {
		return nil, err
	}
	fd, err := memfd.Create(fileName, holdPageOffset(holdPages))
	if err != nil {
		return nil, err
	}
	own, err := newOwnView(fd)
	if err != nil {
		_ = unix.Close(fd)
		return nil, explainAddressLimit(err)
	}
	s := &Space{
		address: memfd.Address{PID: unix.Getpid(), FD: fd}, own: own, system: system, hostBytes: budget{limit: limitBytes},
		keys: keys{slots: tableSlots}, host: newHostAllocator(own), caps: capGuard{read: system.Caps},
		sweeper: sweeper{woken: make(chan struct{}, 1), stopped: make(chan struct{})},
		blocks:  map[key]*block{}, pinned: map[*block]struct{}{},
		onHost: newAddressSets(), onDevices: newAddressSets(),
	}
	s.views.Store(&viewList{})
	_, _ = rand.Read(s.address.Proof[:]) // It never fails.
	own.table.proof, own.wakeSweeper = s.address.Proof, s.sweeper.wake
	return s, nil
}

// Freed returns the error for a handle whose allocation has ended.
func Freed(rank int) *fault.Error {
	return fault.New(fault.Handle, "rank %d has freed the region, so it cannot be used or freed again; free a region only after the copies that use it have completed", rank)
}

// Check returns an error unless the given rank of this job could have made the handle.
func (s *Space) Check(rank int, h region.Handle) *fault.Error {
	switch {
	case h.Generation == 0:
		return region.ErrZero
	case rank < 0 || rank >= len(s.incarnations) || h.Incarnation != s.incarnations[rank]:
		return fault.New(fault.Handle, "the region belongs to rank %d of another job or an earlier run; exchange handles again", rank)
	}
	return nil
}

// errUnmapped makes a copy take another path.
var errUnmapped = fault.New(fault.Unshared, "the region cannot be mapped")

// Pin sets a Ref, which must not be held, to any memory of this rank or to an allocation in another rank's host memory.
// The handle must have passed Check. If the memory cannot be mapped, the error's code is Unshared.
func (s *Space) Pin(ref *Ref, rank, gpuNumber int, h region.Handle) *fault.Error {
	k := keyOf(h)
	if onGPU := gpuNumber != region.Host; onGPU || h.Attached() && rank == s.rank {
		return s.pinBlock(ref, k, onGPU)
	}
	v := s.view(rank)
	if v == nil {
		return errUnmapped
	}
	p, pinned := v.pin(k)
	if !pinned {
		return errUnmapped
	}
	if !v.table.live(k) {
		v.unpin(p)
		return Freed(rank)
	}
	row := v.table.row(k)
	in, bytes := key(row.segment.Load()), row.bytes.Load()
	segment := v.listed(in)
	if segment == nil {
		var err error
		segment, err = v.mapSegment(in, s.mapPeer)
		if err != nil {
			v.unpin(p)
			s.noteRefusal()
			s.onMapFailure(rank, err)
			return errUnmapped
		}
		// A new segment often replaces one that has ended, which the sweeper can now unmap.
		s.sweeper.wake()
	}
	ref.Bytes, ref.Host = bytes, segment.memory[row.offset.Load():][:bytes:bytes]
	ref.key, ref.view, ref.pin = k, v, p
	return nil
}

// restrict applies a restriction to every view, present or future.
func (s *Space) restrict(to restriction) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restriction = max(s.restriction, to)
	s.own.restrict(to)
	for _, v := range s.views.Load().peers {
		v.restrict(to)
	}
}

// StopMoves makes every move fail from now on, waits for those that are under way, and stops the sweeper.
func (s *Space) StopMoves() {
	s.restrict(movesEnded)
	s.own.awaitLanes()
	for _, v := range s.views.Load().peers {
		v.awaitLanes()
	}
	s.sweeper.stop.Do(func() { close(s.sweeper.stopped) })
	s.sweeper.running.Wait()
}

// Close frees the rank's host memory and unmaps that of its peers. A GPU's memory is freed when its device closes.
func (s *Space) Close() {
	s.StopMoves()
	s.restrict(dropped)
	for rank := range s.peers {
		if p := s.peers[rank].Load(); p != nil && p.view != nil {
			s.Drop(rank)
		}
	}
	for _, v := range s.views.Load().peers {
		s.closeView(v)
	}
	s.closePinned()
	// Peers that still map the file must see its allocations as freed, and must not keep its pages alive. The segments
	// stay in the table, because those peers may still have holds in them.
	for slot := range s.keys.lastSlot {
		s.own.table.rows[slot+1].key.Store(0)
	}
	if start := int64(len(s.own.header)); s.host.fileBytes > start {
		_ = s.system.Discard(s.own.fd, start, s.host.fileBytes-start) // If this fails, the pages go with the last mapping.
	}
	s.own.close(s.system.Unmap)
}
