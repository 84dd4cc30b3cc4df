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

// A System is what a Space asks of the kernel about limits, and the calls that may take long.
type System struct {
	// Caps returns the memory caps of the process's control groups, as they stand.
	Caps func() []cgroup.Cap
	// CheckAddressRoom returns ENOMEM if mapping so much would leave the Go heap too few addresses.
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
	rank         int
	incarnations []uint32
	own          *fileView
	peers        []atomic.Pointer[peer]
	views        atomic.Pointer[viewList]
	address      Address
	addressOf    func(rank int) (Address, bool)
	onMapFailure func(rank int, err error)
	system       System
	refused      atomic.Bool
	// refusedBytes is the size of a peer's mapping that has lately not fitted, or 0.
	refusedBytes atomic.Int64

	keys       keys
	host       *hostAllocator
	caps       capGuard
	quarantine quarantine
	sweeper    sweeper

	// mu guards the rest, and changes to peers and views. Copies take it, under the rank's lock,
	// so nothing is unmapped, discarded or populated under it.
	mu sync.Mutex
	// restriction is the least that every view has reached.
	restriction restriction
	hostBytes   budget
	blocks      map[key]*deviceBlock
	attachments map[key]*attachment
	// pinned holds the pinned allocations that are still mapped.
	pinned map[*attachment]struct{}
	// onHost and onDevices have the addresses of the attachments and of the blocks.
	onHost, onDevices addressSets
}

// NewSpace returns an empty Space that may hold limitBytes of host memory, or
// any amount if that is negative. Call Join before anything but Card.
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
		address: Address{PID: unix.Getpid(), FD: fd}, own: own, system: system, hostBytes: budget{limit: limitBytes},
		keys: keys{slots: tableSlots}, host: newHostAllocator(own), caps: capGuard{read: system.Caps},
		sweeper: sweeper{woken: make(chan struct{}, 1), stopped: make(chan struct{})},
		blocks:  map[key]*deviceBlock{}, attachments: map[key]*attachment{}, pinned: map[*attachment]struct{}{},
		onHost: newAddressSets(), onDevices: newAddressSets(),
	}
	s.views.Store(&viewList{})
	_, _ = rand.Read(s.address.Proof[:]) // It never fails.
	own.table.proof, own.wakeSweeper = s.address.Proof, s.sweeper.wake
	return s, nil
}

// Freed returns the error for a handle whose allocation has ended.
func Freed(rank int) *fault.Error {
	return fault.New(fault.Handle, "rank %d has freed the region; free a region only after the copies that use it have completed", rank)
}

// Check refuses a handle that no rank of this job with that number made.
func (s *Space) Check(rank int, h region.Handle) *fault.Error {
	switch {
	case h.Generation == 0:
		return region.ErrZero
	case rank < 0 || rank >= len(s.incarnations) || h.Incarnation != s.incarnations[rank]:
		return fault.New(fault.Handle, "the region belongs to rank %d of another job or an earlier run; exchange handles again", rank)
	}
	return nil
}

// errUnmapped tells a copy to choose its method again.
var errUnmapped = fault.New(fault.Unshared, "the region cannot be mapped")

// Pin sets a Ref that holds nothing to any memory of this rank, or to an allocation in the host
// memory of another. The handle must have passed Check. If that memory cannot be mapped, the
// error's code is Unshared.
func (s *Space) Pin(ref *Ref, rank, gpuNumber int, h region.Handle) *fault.Error {
	k := keyOf(h)
	if gpuNumber != region.Host {
		return s.pinDevice(ref, k)
	}
	if h.Attached() && rank == s.rank {
		return s.pinAttached(ref, k)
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
		if segment, err = v.mapSegment(in, s.mapPeer); err != nil {
			v.unpin(p)
			s.noteRefusal()
			s.onMapFailure(rank, err)
			return errUnmapped
		}
		// A new segment often takes the place of one that has ended.
		s.sweeper.wake()
	}
	ref.Bytes, ref.Host = bytes, segment.memory[row.offset.Load():][:bytes:bytes]
	ref.key, ref.view, ref.pin = k, v, p
	return nil
}

// restrict brings every view, present or future, to a stage.
func (s *Space) restrict(to restriction) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restriction = max(s.restriction, to)
	s.own.restrict(to)
	for _, v := range s.views.Load().peers {
		v.restrict(to)
	}
}

// StopMoves makes every move fail from now on, and waits for those that are under way.
func (s *Space) StopMoves() {
	s.restrict(movesEnded)
	s.own.awaitLanes()
	for _, v := range s.views.Load().peers {
		v.awaitLanes()
	}
	s.sweeper.stop.Do(func() { close(s.sweeper.stopped) })
	s.sweeper.running.Wait()
}

// Close frees the rank's host memory and unmaps its peers'. Device memory ends
// with its device.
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
	// Peers that still map the file must see errors, and must not keep its pages. The segments
	// stay in the table, since those peers may hold them.
	for slot := range s.keys.lastSlot {
		s.own.table.rows[slot+1].key.Store(0)
	}
	if start := int64(len(s.own.header)); s.host.fileBytes > start {
		_ = s.system.Discard(s.own.fd, start, s.host.fileBytes-start) // The pages then go with the last mapping.
	}
	s.own.close(s.system.Unmap)
}
