// Package plan has the algorithms of the collectives whose data is too large to travel in their steps. It moves no
// bytes: it turns the shape of a collective into one member's list of actions.
//
// The data is cut into batches, which are dealt to a few tracks. A track does its actions one at a time, and the tracks
// run side by side. A member copies from and to the other members' regions by itself, so most algorithms need no
// other communication. In the rest, a member signals to the same track of another member that some bytes are ready.
//
//   - plan.go chooses the algorithm, and action.go describes the actions.
//   - tree.go has the order in which every reduction combines the members' numbers.
//   - direct.go has the algorithms that need no signals, for members that share memory and for small groups.
//   - staged.go reduces through scratch memory, for members that share memory but cannot map each other's regions.
//   - halving.go has recursive halving and doubling, and pipeline.go has the ring and the trees.
//   - doubling.go has the all-gather of small blocks in a large group.
package plan

import "github.com/sluice/sluice/internal/base/arith"

// A Kind is a kind of collective.
type Kind uint8

// The kinds.
const (
	Barrier Kind = iota
	Broadcast
	Reduce
	AllReduce
	ReduceScatter
	AllGather
	Gather
	Scatter
	AllToAll
	AllToAllV
)

var kindNames = [...]string{
	"Barrier", "Broadcast", "Reduce", "AllReduce", "ReduceScatter", "AllGather", "Gather", "Scatter", "AllToAll", "AllToAllV",
}

func (k Kind) String() string { return kindNames[k] }

// Reduces reports whether the kind has an operator.
func (k Kind) Reduces() bool { return k == Reduce || k == AllReduce || k == ReduceScatter }

// Rooted reports whether the kind has a root.
func (k Kind) Rooted() bool { return k == Broadcast || k == Reduce || k == Gather || k == Scatter }

// Routes reports whether each member has different data for each other one.
func (k Kind) Routes() bool { return k == AllToAll || k == AllToAllV }

// SplitsSrc reports whether the source has a block for each member.
func (k Kind) SplitsSrc() bool { return k == ReduceScatter || k == Scatter || k.Routes() }

// SplitsDst reports whether the destination has a block for each member.
func (k Kind) SplitsDst() bool { return k == AllGather || k == Gather || k.Routes() }

// A Shape is one member's view of a collective. Members are numbered by their position in the group.
type Shape struct {
	Kind                Kind
	Members, Self, Root int
	Kernel              arith.Kernel
	// Bytes is the size of a block, or of the largest one. A region that is not split is one block.
	Bytes int64
	// If blocks differ in size, SrcAt and DstAt hold the position of each in this member's region, and then their end.
	SrcAt, DstAt []int64
}

// TotalBytes returns the size of the largest region that any member has, if all blocks have the size Bytes.
func (s *Shape) TotalBytes() int64 {
	if s.Kind.SplitsSrc() || s.Kind.SplitsDst() {
		return s.Bytes * int64(s.Members)
	}
	return s.Bytes
}

// SrcBlock returns the position and the size of a member's block in a source that is split.
func (s *Shape) SrcBlock(member int) (at, bytes int64) { return s.block(s.SrcAt, member) }

// DstBlock is like SrcBlock, for a destination.
func (s *Shape) DstBlock(member int) (at, bytes int64) { return s.block(s.DstAt, member) }

func (s *Shape) block(positions []int64, member int) (at, bytes int64) {
	if len(positions) == 0 {
		return int64(member) * s.Bytes, s.Bytes
	}
	return positions[member], positions[member+1] - positions[member]
}

// A Placement says where the members and their regions are. Every member has the same one.
type Placement struct {
	// SharedMemory is set if all members are on one host and may map each other's memory. Mapped is set if all their
	// regions can be mapped too.
	SharedMemory, Mapped bool
	// Ring lists the members so that those of each host are adjacent.
	Ring []int
	// InPlace says, for each member, whether one of its regions is a part of the other, or all of it.
	InPlace []bool
}

const (
	// mappedChunkBytes is the size of one action on mapped memory. A reduction's partial results then stay in the cache.
	mappedChunkBytes = 128 << 10
	// ChunkBytes is the size of one copy over a link.
	ChunkBytes = 1 << 20
	// usualTracks is how many chunks a member keeps in flight, to hide the time between a request and its data. If the
	// blocks are smaller than a chunk, it uses up to MaxTracks.
	usualTracks = 2
	// MaxTracks limits Plan.Tracks.
	MaxTracks = 32
	// maxTrackBytes limits the scratch memory of a track.
	maxTrackBytes = 4 << 20
	// lineBytes is the size of a cache line, and a multiple of the size of every number. Data is cut at its multiples.
	lineBytes = 64
)

// A Plan is one member's part in a collective.
type Plan struct {
	Shape
	Placement
	// Track l does the batches l, l+Tracks, l+2×Tracks and so on.
	Tracks  int
	Batches int64
	// Signals is set if members wait for each other's signals.
	Signals bool

	algorithm func(b builder, batch int64) builder
	tree      Tree
	// chunkBytes is how much of a block one batch covers, and trackBytes is the scratch memory that it needs.
	chunkBytes, trackBytes int64
	// slotBytes is the size of each partial result that a reduction keeps in scratch memory.
	slotBytes int64
	// position is this member's index in Ring.
	position int
}

// Choose chooses the algorithm for the plan's Shape and Placement.
func (p *Plan) Choose() {
	p.tree, p.Signals, p.trackBytes = NewTree(p.Members), false, 0
	p.Tracks, p.chunkBytes = usualTracks, ChunkBytes
	if p.Mapped {
		p.Tracks, p.chunkBytes = 1, mappedChunkBytes
	}
	// Between hosts, the direct algorithms send more of their bytes through the network, and need a link to each member.
	few := func(members int) bool { return p.SharedMemory || p.Members <= members }
	switch {
	case (p.Kind == AllReduce || p.Kind == Reduce) && p.SharedMemory && !p.Mapped && p.Members > 1:
		p.chooseStagedReduction()
	case p.Kind == ReduceScatter, p.Kind.Reduces() && few(3):
		p.chooseDirectReduction()
	case p.Kind.Reduces():
		p.chooseHalving()
	case p.Kind == Broadcast && few(2):
		p.chooseDirectBroadcast()
	case p.Kind == Broadcast:
		p.choosePipeline(builder.broadcastDownTree)
	case p.Kind == AllGather && !few(2) && p.Bytes >= ChunkBytes/4:
		p.choosePipeline(builder.allGatherRoundRing)
	case p.Kind == AllGather && !few(16):
		p.chooseDoubling()
	default:
		p.chooseDirectBlocks()
	}
	p.Tracks = int(max(min(int64(p.Tracks), p.Batches), 1))
}

// ScratchBytes returns the size of the scratch memory that the plan uses.
func (p *Plan) ScratchBytes() int64 { return int64(p.Tracks) * p.trackBytes }

// Append appends the actions of a batch.
func (p *Plan) Append(actions []Action, batch int64) []Action {
	return p.algorithm(builder{Plan: p, actions: actions, scratchAt: batch % int64(p.Tracks) * p.trackBytes}, batch).actions
}

// Listeners returns the members to which this one signals. They are the same in every batch.
func (p *Plan) Listeners() (members []int) {
	if !p.Signals {
		return nil
	}
	listed := map[int]bool{}
	for _, a := range p.Append(nil, 0) {
		if a.Op == Signal && !listed[a.Member] {
			listed[a.Member] = true
			members = append(members, a.Member)
		}
	}
	return members
}

// chunks returns how many chunks cover some bytes.
func (p *Plan) chunks(bytes int64) int64 { return (bytes + p.chunkBytes - 1) / p.chunkBytes }

// chunk returns the position and the size of the i-th chunk of some bytes. The size is 0 past their end.
func (p *Plan) chunk(i, bytes int64) (at, n int64) {
	at = min(i*p.chunkBytes, bytes)
	return at, min(bytes-at, p.chunkBytes)
}

func roundUpToLine(bytes int64) int64 { return (bytes + lineBytes - 1) &^ (lineBytes - 1) }
