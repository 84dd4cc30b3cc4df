package link

import "sync"

// minStepBytes is the least that is worth reading or writing outside the lock.
const minStepBytes = 16 << 10

// An UnlockedSource is a Source that can be packed without the lock.
type UnlockedSource interface {
	// PackUnlocked is like Pack, and may run at the same time as any call for another range. If the memory faults it
	// only reports false, and the link then calls Pack.
	PackUnlocked(dst []byte, offset int64) bool
}

// An UnlockedSink is a Sink that can take bytes without the lock.
type UnlockedSink interface {
	Sink
	// Unlock returns how many bytes, at most limit, the sink can take without the lock. Unless that is 0, another thread
	// then calls Window, Wrote and Write, which must take all that it is given, until Relock. Code that uses the sink
	// meanwhile must first call [Lane.AwaitStep].
	Unlock(limit int) int
	Relock()
}

// A Step is one read or write of a bulk lane, of up to about 1 MiB, together with its packing, unpacking, reduction,
// checksums and encryption. It runs without the lock, so steps of different lanes run in parallel.
//
// A lane has one step at a time, and is neither read nor written otherwise until that is done.
type Step struct {
	// running is held from TakeStep until the end of Run. The lock's holder may wait for it, since Run never blocks.
	running sync.Mutex
	node    *Node
	// lane is nil once the step's result has been applied.
	lane *Lane

	// A write fills the ranges of scratch.packs, and then writes parts. faulted is the item that it could not pack.
	scratch writeScratch
	parts   [][]byte
	faulted *Item
	// A read gives sink up to limit bytes. It uses buffer for those that have no long window.
	sink   UnlockedSink
	limit  int
	buffer *[sharedBufferBytes]byte

	n    int
	full bool
	err  error
}

// queueStep asks for the lane's next read or write to be a step.
func (l *Lane) queueStep() {
	if !l.wantsStep {
		l.wantsStep = true
		l.node.steps.Push(l)
	}
}

// HasSteps reports whether a lane waits for TakeStep.
func (n *Node) HasSteps() bool { return n.steps.Len() > 0 }

// TakeUrgentStep reports whether Flush has queued a step since the last call, in place of a write that should not wait.
func (n *Node) TakeUrgentStep() bool {
	urgent := n.urgentStep
	n.urgentStep = false
	return urgent
}

// TakeStep returns a step, or nil if there is none. The caller must release the lock before it does anything else, call
// Run, take the lock again, and call Done.
func (n *Node) TakeStep() *Step {
	s := n.spareSteps.Get()
	s.node = n
	for n.steps.Len() > 0 {
		l := n.steps.Pop()
		l.wantsStep = false
		if l.conn == nil || l.step != nil {
			continue
		}
		if owned := l.number.Owned(); owned && s.prepareWrite(l) || !owned && s.prepareRead(l) {
			s.lane, s.faulted, s.n, s.full, s.err = l, nil, 0, false, nil
			l.step = s
			l.counters.working.Store(true)
			l.unlockable.Unlock()
			s.running.Lock()
			return s
		}
	}
	n.spareSteps.Put(s)
	return nil
}

func (s *Step) prepareWrite(l *Lane) bool {
	o := &l.out
	if l.full {
		return false
	}
	l.node.config.Pool.SetBlocked(o.flow, false)
	o.queuedBytes = 0
	s.sink, s.scratch.defersPacks, s.scratch.packs = nil, true, s.scratch.packs[:0]
	var starved bool
	s.parts, starved = l.nextParts(&s.scratch)
	if s.parts == nil || o.hasFailedItems {
		l.updateFlow(starved)
		return false
	}
	l.setStarved(false)
	// From here on the transport may report room, and that must not be forgotten if the write finds none.
	l.full = true
	return true
}

func (s *Step) prepareRead(l *Lane) bool {
	in := &l.in
	if !l.readable || !l.readsInSteps() {
		l.markActive()
		return false
	}
	s.sink = in.sink.(UnlockedSink)
	s.limit = s.sink.Unlock(int(in.fragmentLeft))
	if s.limit == 0 {
		// A read under the lock lets the sink pause the lane.
		n, _ := l.read()
		l.afterRead(n)
		l.writeOutput()
		return false
	}
	l.readable, s.buffer = false, l.node.readBuffers.Get()
	return true
}

// readsInSteps reports whether the next bytes are enough payload for a step.
func (l *Lane) readsInSteps() bool {
	// Small items for a GPU are read together, so that they share an upload.
	if l.unlockable == nil || !l.in.bulk || l.in.fragmentLeft < minStepBytes || l.in.paused || len(l.in.unread) > 0 {
		return false
	}
	_, allowed := l.in.sink.(UnlockedSink)
	return allowed
}

// Run does the step's work. Call it without the lock.
func (s *Step) Run() {
	defer s.running.Unlock()
	if s.sink != nil {
		s.read()
		return
	}
	for _, p := range s.scratch.packs {
		if packed := p.item.Source.(UnlockedSource).PackUnlocked(p.dst, p.offset); !packed {
			s.faulted = p.item
			return
		}
	}
	s.n, s.full, s.err = s.lane.connForWrite().Write(s.parts)
}

func (s *Step) read() {
	l := s.lane
	for filled := true; filled && s.n < s.limit && s.err == nil; {
		left := s.limit - s.n
		window, n := s.sink.Window(left), 0
		direct := len(window) >= min(minWindowBytes, left)
		if direct {
			n, direct, s.err = l.readWindow(window)
		}
		if !direct {
			window = s.buffer[:min(left, bufferedReadBytes(window))]
			n, s.err = l.conn.Read(window)
			s.sink.Write(window[:n])
		} else if n > 0 {
			s.sink.Wrote(n)
		}
		s.n, filled = s.n+n, n == len(window)
	}
}

// Done applies the step's result, unless closing the lane's connection has done that already.
func (s *Step) Done() {
	if l := s.lane; l != nil {
		l.finishStep()
		l.handleStepError(s)
		l.writeOutput()
	}
	s.node.spareSteps.Put(s)
}

// AwaitStep returns once no other thread uses the lane's sources or its sink. That takes at most one step's time.
func (l *Lane) AwaitStep() {
	if s := l.step; s != nil {
		s.running.Lock()
		s.running.Unlock() //nolint:staticcheck // Only the wait matters.
	}
}

// AwaitSteps calls AwaitStep on every lane.
func (n *Node) AwaitSteps() {
	for l := range n.allLanes {
		l.AwaitStep()
	}
}

// finishStep waits for the lane's step, if it has one, and accounts for its bytes.
func (l *Lane) finishStep() {
	s := l.step
	if s == nil {
		return
	}
	l.AwaitStep()
	s.lane, l.step = nil, nil
	l.unlockable.Relock()
	l.counters.working.Store(false)
	if l.readable {
		l.markActive()
	}
	switch {
	case s.sink != nil:
		s.sink.Relock()
		l.node.readBuffers.Put(s.buffer)
		if s.n > 0 {
			l.afterRead(s.n)
			l.delivered(s.n)
		}
	case s.faulted != nil:
		s.faulted.packsUnlocked, l.full = false, false
		l.rewind()
	default:
		l.full, l.out.unflushed = l.full && s.full, s.full
		l.wrote(s.n, len(s.parts[0]))
	}
	clear(s.parts) // Stale addresses could outlive their mappings.
	clear(s.scratch.packs)
}

func (l *Lane) handleStepError(s *Step) {
	switch {
	case s.err == nil:
	case s.sink != nil:
		l.lose(s.err)
	default:
		l.handleWriteError(s.err)
	}
}
