package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
)

// A machine interprets the actions of all members' tracks in a random order. Its memory holds terms in place of numbers.
// It keeps a vector clock for each track, so it finds a race even if the order that it has chosen gives the right result.
type machine struct {
	plans   []*Plan
	buffers [][Buffers]buffer
	tracks  []*trackState
	// signals holds the clocks of the signals that nobody has awaited yet.
	signals map[route][][]int
}

type route struct{ from, to, track int }

type trackState struct {
	// id is the track's index in every clock.
	id, member, index int
	actions           []Action
	clock             []int
}

// A buffer is a range of a memory. A member that works in place has two buffers in one memory.
type buffer struct {
	memory        *[]segment
	offset, bytes int64
	readOnly      bool
}

// A segment is a range of a memory whose bytes have the same history.
type segment struct {
	at, bytes int64
	// The first byte is that at position origin of the sources in term.
	term    term
	origin  int64
	written access
	read    []access
}

// An access is a time on a track's clock. The zero access is before all others.
type access struct{ track, time int }

func newMachine(plans []*Plan) *machine {
	m := &machine{plans: plans, signals: map[route][][]int{}}
	for member, p := range plans {
		m.buffers = append(m.buffers, buffersOf(p))
		for index := range p.Tracks {
			l := &trackState{id: len(m.tracks), member: member, index: index}
			for batch := int64(index); batch < p.Batches; batch += int64(p.Tracks) {
				l.actions = p.Append(l.actions, batch)
			}
			m.tracks = append(m.tracks, l)
		}
	}
	for _, l := range m.tracks {
		l.clock = make([]int, len(m.tracks))
	}
	return m
}

func buffersOf(p *Plan) (b [Buffers]buffer) {
	newBuffer := func(bytes int64, t term) buffer {
		return buffer{memory: &[]segment{{bytes: bytes, term: t}}, bytes: bytes}
	}
	srcBytes, dstBytes := p.Bytes, p.Bytes
	if at, n := p.SrcBlock(p.Members - 1); p.Kind.SplitsSrc() {
		srcBytes = at + n
	} else if p.Kind == AllGather {
		_, srcBytes = p.DstBlock(p.Self)
	}
	if at, n := p.DstBlock(p.Members - 1); p.Kind.SplitsDst() {
		dstBytes = at + n
	}
	b[Src], b[Dst], b[Scratch] = newBuffer(srcBytes, sourceOf(p.Self)), newBuffer(dstBytes, 0), newBuffer(p.ScratchBytes(), 0)
	b[Src].readOnly = true
	switch isRoot := p.Self == p.Root; {
	case p.Kind == Broadcast && isRoot:
		b[Src], b[Dst] = newBuffer(0, 0), b[Src]
	case p.Kind == Broadcast, p.Kind == Scatter && !isRoot:
		b[Src] = newBuffer(0, 0)
	case p.Kind.Rooted() && p.Kind != Scatter && !isRoot:
		b[Dst] = newBuffer(0, 0)
	case !p.InPlace[p.Self]:
	case p.Kind.SplitsDst() && !p.Kind.SplitsSrc():
		at, _ := p.DstBlock(p.Self)
		*b[Dst].memory = slices.DeleteFunc(
			[]segment{{bytes: at}, {at: at, bytes: srcBytes, term: sourceOf(p.Self)}, {at: at + srcBytes, bytes: dstBytes - at - srcBytes}},
			func(s segment) bool { return s.bytes == 0 })
		b[Src].memory, b[Src].offset = b[Dst].memory, at
	case p.Kind.SplitsSrc() && !p.Kind.SplitsDst():
		b[Dst].memory, b[Dst].offset = b[Src].memory, int64(p.Self)*p.Bytes
	default:
		b[Dst].memory = b[Src].memory
	}
	return b
}

// buffer returns a buffer as a member sees it.
func (m *machine) buffer(viewer int, s Span) buffer {
	b, owner := m.buffers[s.Member][s.Buffer], m.plans[s.Member]
	if owner.Kind == AllToAllV && s.Member != viewer && s.Buffer == Src {
		b.offset, b.bytes = owner.SrcBlock(viewer)
	} else if owner.Kind == AllToAllV && s.Member != viewer && s.Buffer == Dst {
		b.offset, b.bytes = owner.DstBlock(viewer)
	}
	return b
}

// segments returns the segments that make up n bytes of a buffer. They are valid until the next call.
func (m *machine) segments(viewer int, s Span, n int64) []segment {
	if n == 0 {
		return nil
	}
	b := m.buffer(viewer, s)
	cut := func(at int64) int {
		memory := *b.memory
		i, found := slices.BinarySearchFunc(memory, at, func(s segment, at int64) int { return cmp.Compare(s.at, at) })
		if found || memory[i-1].at+memory[i-1].bytes == at {
			return i
		}
		before := &memory[i-1]
		after, kept := *before, at-before.at
		after.at, after.bytes, after.origin, after.read = at, before.bytes-kept, before.origin+kept, slices.Clone(before.read)
		before.bytes = kept
		*b.memory = slices.Insert(memory, i, after)
		return i
	}
	first, end := cut(b.offset+s.At), cut(b.offset+s.At+n)
	return (*b.memory)[first:end]
}

func (l *trackState) follows(a access) bool { return l.clock[a.track] >= a.time }

// read returns the term that n bytes hold, and its origin.
func (m *machine) read(l *trackState, from Span, n int64) (term, int64, error) {
	segments := m.segments(l.member, from, n)
	for i := range segments {
		s, first := &segments[i], &segments[0]
		switch {
		case !l.follows(s.written):
			return 0, 0, fmt.Errorf("its read races with a write of member %d", m.tracks[s.written.track].member)
		case s.term == 0 || s.term != first.term || s.origin-s.at != first.origin-first.at:
			return 0, 0, errors.New("it reads bytes that nothing has written, or that do not belong together")
		}
		s.read = append(s.read, access{l.id, l.clock[l.id]})
	}
	return segments[0].term, segments[0].origin, nil
}

func (m *machine) write(l *trackState, to Span, n int64, t term, origin int64) error {
	segments := m.segments(l.member, to, n)
	for i := range segments {
		s := &segments[i]
		for _, earlier := range append(s.read, s.written) {
			if !l.follows(earlier) {
				return fmt.Errorf("its write races with an access of member %d", m.tracks[earlier.track].member)
			}
		}
		s.term, s.origin, s.written, s.read = t, origin+s.at-segments[0].at, access{l.id, l.clock[l.id]}, nil
	}
	return nil
}

// check returns an error if an action that moves data breaks a rule of Action.
func (m *machine) check(l *trackState, a Action) error {
	spans, unit := map[Op][]Span{Copy: {a.To, a.From}, Combine: {a.To, a.From, a.With}, Scale: {a.To}}[a.Op], int64(1)
	if k := m.plans[l.member].Kernel; k != 0 {
		unit = int64(k.ElementBytes())
	}
	for _, s := range spans {
		if s.At < 0 || a.Bytes <= 0 || s.At+a.Bytes > m.buffer(l.member, s).bytes || (s.At|a.Bytes)%unit != 0 {
			return fmt.Errorf("it is outside %+v, or cuts a number", s)
		}
	}
	switch {
	case m.buffer(l.member, a.To).readOnly:
		return errors.New("it writes a source")
	case a.Op == Copy && a.To.Member != l.member && a.From.Member != l.member:
		return errors.New("neither end is the member's own")
	case a.Op != Copy && a.To.Member != l.member:
		return errors.New("it computes in another member's memory")
	}
	return nil
}

func (m *machine) move(l *trackState, a Action) error {
	if err := m.check(l, a); err != nil {
		return err
	}
	if a.Op == Scale {
		a.From = a.To
	}
	// A copy may span the blocks of several members.
	if n := m.segments(l.member, a.From, a.Bytes)[0].bytes; a.Op == Copy && n < a.Bytes {
		rest := a
		a.Bytes, rest.Bytes, rest.To.At, rest.From.At = n, a.Bytes-n, a.To.At+n, a.From.At+n
		return cmp.Or(m.move(l, a), m.move(l, rest))
	}
	t, origin, err := m.read(l, a.From, a.Bytes)
	switch {
	case err != nil:
	case a.Op == Scale:
		t = scaled(t, a.Numerator, a.Denominator)
	case a.Op == Combine:
		other, otherOrigin, failed := m.read(l, a.With, a.Bytes)
		t, err = combined(t, other), failed
		if err == nil && origin != otherOrigin {
			err = errors.New("it combines numbers of different positions")
		}
	}
	return cmp.Or(err, m.write(l, a.To, a.Bytes, t, origin))
}

// step does a track's next action, unless that has to wait.
func (m *machine) step(l *trackState) (done bool, err error) {
	a, p := l.actions[0], m.plans[l.member]
	l.clock[l.id]++
	switch a.Op {
	case Signal:
		key := route{l.member, a.Member, l.index}
		m.signals[key] = append(m.signals[key], slices.Clone(l.clock))
	case Await:
		key := route{a.Member, l.member, l.index}
		if len(m.signals[key]) == 0 {
			return false, nil
		}
		for i, time := range m.signals[key][0] {
			l.clock[i] = max(l.clock[i], time)
		}
		m.signals[key] = m.signals[key][1:]
	default:
		err = m.move(l, a)
	}
	l.actions = l.actions[1:]
	if err != nil {
		err = fmt.Errorf("%v: member %d does %+v, but %w", p.Kind, l.member, a, err)
	}
	return true, err
}

// run does all actions, and checks the results.
func (m *machine) run(r *rand.Rand) error {
	if err := m.checkListeners(); err != nil {
		return err
	}
	for waiting := slices.Clone(m.tracks); len(waiting) > 0; {
		r.Shuffle(len(waiting), func(a, b int) { waiting[a], waiting[b] = waiting[b], waiting[a] })
		stuck := true
		for _, l := range waiting {
			stuck = stuck && len(l.actions) > 0
			for steps, done := 1+r.IntN(20), true; steps > 0 && done && len(l.actions) > 0; steps-- {
				var err error
				done, err = m.step(l)
				if err != nil {
					return err
				}
				stuck = stuck && !done
			}
		}
		if stuck {
			return fmt.Errorf("member %d waits for ever for member %d", waiting[0].member, waiting[0].actions[0].Member)
		}
		waiting = slices.DeleteFunc(waiting, func(l *trackState) bool { return len(l.actions) == 0 })
	}
	for key, left := range m.signals {
		if len(left) > 0 {
			return fmt.Errorf("member %d never awaits %d signals of member %d", key.to, len(left), key.from)
		}
	}
	return m.checkResults()
}

// checkListeners checks that a member which fails can tell every member that waits for it.
func (m *machine) checkListeners() error {
	var listeners [][]int
	for _, p := range m.plans {
		if p.Signals != m.plans[0].Signals {
			return errors.New("the members disagree on whether there are signals")
		}
		listeners = append(listeners, p.Listeners())
	}
	for _, l := range m.tracks {
		for _, a := range l.actions {
			if a.Op == Await && !slices.Contains(listeners[a.Member], l.member) {
				return fmt.Errorf("member %d awaits member %d, whose listeners are %v", l.member, a.Member, listeners[a.Member])
			}
		}
	}
	return nil
}
