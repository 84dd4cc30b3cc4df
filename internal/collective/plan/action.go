package plan

// A Buffer is one of a member's memories.
type Buffer uint8

// The buffers. A broadcast has only a Dst. In an AllToAllV, another member's Src and Dst are only its blocks for this
// member. Scratch is contiguous host memory, which another member may read only after a signal from its owner.
const (
	Src Buffer = iota
	Dst
	Scratch
	// Buffers is the number of buffers.
	Buffers
)

// A Span is the start of a range of positions in a member's buffer.
type Span struct {
	Member int
	Buffer Buffer
	At     int64
}

// An Op is a kind of action.
type Op uint8

// The kinds of action. At least one end of a Copy is the member's own. The To of a Combine or a Scale is its own
// Scratch.
const (
	Copy    Op = iota // To = From
	Combine           // To = From combined with With. From may be the same as To.
	Scale             // To = To × Numerator / Denominator
	Signal            // lets one Await of Member end
	Await             // waits for a Signal from Member
)

// An Action is one thing that a track does.
type Action struct {
	Op                     Op
	To, From, With         Span
	Bytes                  int64
	Member                 int
	Numerator, Denominator int
}

// A builder collects the actions of one batch. It is passed by value, so that it stays off the heap.
type builder struct {
	*Plan
	actions []Action
	// scratchAt is where the batch's track has its scratch memory, on every member.
	scratchAt int64
	// slotsAt is where a reduction's slots start within that.
	slotsAt int64
	// If staged is set, the other members' sources are in their scratch memory, from position stagedFrom on.
	staged     bool
	stagedFrom int64
}

// add adds an action. It cuts one that is longer than a chunk, and drops one that has no bytes to move.
func (b *builder) add(a Action) {
	for a.Bytes > ChunkBytes {
		first := a
		first.Bytes, a.Bytes = ChunkBytes, a.Bytes-ChunkBytes
		a.To.At, a.From.At, a.With.At = a.To.At+ChunkBytes, a.From.At+ChunkBytes, a.With.At+ChunkBytes
		b.actions = append(b.actions, first)
	}
	if a.Bytes > 0 || a.Op >= Signal {
		b.actions = append(b.actions, a)
	}
}

func (b *builder) scratch(member int, at int64) Span { return Span{member, Scratch, b.scratchAt + at} }

func (b *builder) copy(to, from Span, n int64) { b.add(Action{Op: Copy, To: to, From: from, Bytes: n}) }

func (b *builder) combine(to, from, with Span, n int64) {
	b.add(Action{Op: Combine, To: to, From: from, With: with, Bytes: n})
}

func (b *builder) scale(to Span, n int64, numerator, denominator int) {
	if numerator != denominator {
		b.add(Action{Op: Scale, To: to, Bytes: n, Numerator: numerator, Denominator: denominator})
	}
}

func (b *builder) signal(member int) { b.add(Action{Op: Signal, Member: member}) }
func (b *builder) await(member int)  { b.add(Action{Op: Await, Member: member}) }
