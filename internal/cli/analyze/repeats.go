package analyze

// generationCopies is how many ended copies the history remembers at least. It
// remembers twice as many at most.
const generationCopies = 1 << 15

// A history tells repeated records from new ones in bounded memory. It knows the
// latest copies by name. For older ones it relies on each thread's clock: a record
// from before those that it has forgotten must have been read already.
type endedCopies struct {
	newer, older map[copyID]lifetime
	clocks       map[threadID]*threadClock
}

// A lifetime holds the times of a copy's start and end. Two runs use the same ids,
// but not at the same times.
type lifetime struct{ start, end timestamp }

// never stands for a step that has not been seen.
const notSeen timestamp = -2

// sameRecord compares the times of two records that have been seen.
func sameRecord(a, b timestamp) bool { return a == b || a == noTime || b == noTime }

type threadID struct {
	rank   int
	thread uint64
}

// A threadClock holds a thread's latest record of each step: now, when the old
// generation closed, and when the last forgotten one did. Steps are kept apart since
// the output of one grep may follow another's.
type threadClock struct{ latest, older, forgotten [steps]recordMark }

// A mark is a record. The zero mark equals none, and is before all.
type recordMark struct {
	isSet  bool
	time   timestamp
	number uint64
}

func newEndedCopies() endedCopies {
	return endedCopies{newer: map[copyID]lifetime{}, older: map[copyID]lifetime{}, clocks: map[threadID]*threadClock{}}
}

// tick notes a record's time, and reports whether it lies in the forgotten past.
func (h *endedCopies) advanceClock(head *header, r *request) (isPast bool) {
	if head.time == noTime {
		return false
	}
	id := threadID{head.rank, head.thread}
	clock := h.clocks[id]
	if clock == nil {
		clock = new(threadClock)
		h.clocks[id] = clock
	}
	now := recordMark{true, head.time, r.id.number}
	if now.time >= clock.latest[r.step].time {
		clock.latest[r.step] = now
	}
	return now.time < clock.forgotten[r.step].time || now == clock.forgotten[r.step]
}

func (h *endedCopies) lookUp(id copyID) (lifetime, bool) {
	if life, found := h.newer[id]; found {
		return life, true
	}
	life, found := h.older[id]
	return life, found
}

func (h *endedCopies) remember(id copyID, life lifetime) {
	if len(h.newer) == generationCopies {
		clear(h.older)
		h.newer, h.older = h.older, h.newer
		for _, clock := range h.clocks {
			clock.forgotten, clock.older = clock.older, clock.latest
		}
	}
	h.newer[id] = life
}
