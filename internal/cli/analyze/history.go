package analyze

// generationCopies is how many ended copies the history remembers at least. It
// remembers twice as many at most.
const generationCopies = 1 << 15

// A history tells repeated records from new ones in bounded memory. It knows the
// latest copies by name. For older ones it relies on each thread's clock: a record
// from before those that it has forgotten must have been read already.
type history struct {
	young, old map[copyID]lifetime
	clocks     map[threadID]*threadClock
}

// A lifetime holds the times of a copy's start and end. Two runs use the same ids,
// but not at the same times.
type lifetime struct{ start, end moment }

// never stands for a step that has not been seen.
const never moment = -2

// sameRecord compares the times of two records that have been seen.
func sameRecord(a, b moment) bool { return a == b || a == noTime || b == noTime }

type threadID struct {
	rank   int
	thread uint64
}

// A threadClock holds a thread's latest record of each step: now, when the old
// generation closed, and when the last forgotten one did. Steps are kept apart since
// the output of one grep may follow another's.
type threadClock struct{ latest, old, forgotten [steps]mark }

// A mark is a record. The zero mark equals none, and is before all.
type mark struct {
	isSet  bool
	time   moment
	number uint64
}

func newHistory() history {
	return history{young: map[copyID]lifetime{}, old: map[copyID]lifetime{}, clocks: map[threadID]*threadClock{}}
}

// tick notes a record's time, and reports whether it lies in the forgotten past.
func (h *history) tick(head *header, r *request) (isPast bool) {
	if head.time == noTime {
		return false
	}
	id := threadID{head.rank, head.thread}
	clock := h.clocks[id]
	if clock == nil {
		clock = new(threadClock)
		h.clocks[id] = clock
	}
	now := mark{true, head.time, r.id.number}
	if now.time >= clock.latest[r.step].time {
		clock.latest[r.step] = now
	}
	return now.time < clock.forgotten[r.step].time || now == clock.forgotten[r.step]
}

func (h *history) recall(id copyID) (lifetime, bool) {
	if life, found := h.young[id]; found {
		return life, true
	}
	life, found := h.old[id]
	return life, found
}

func (h *history) remember(id copyID, life lifetime) {
	if len(h.young) == generationCopies {
		clear(h.old)
		h.young, h.old = h.old, h.young
		for _, clock := range h.clocks {
			clock.forgotten, clock.old = clock.old, clock.latest
		}
	}
	h.young[id] = life
}
