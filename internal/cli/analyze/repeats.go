package analyze

// generationCopies is the size of each of the two generations of endedCopies.
const generationCopies = 1 << 15

// endedCopies detects repeated records in bounded memory. It keeps the IDs of ended copies in two maps, called
// generations, and forgets the older one when the newer fills. For forgotten copies it relies on each thread's clock: a
// record that is older than they are must have been read already.
type endedCopies struct {
	newer, older map[copyID]lifetime
	clocks       map[threadID]*threadClock
}

// A lifetime holds the times of a copy's start and end. Two runs use the same IDs, but not at the same times.
type lifetime struct{ start, end timestamp }

// notSeen is the time of a step whose record has not been read.
const notSeen timestamp = -2

// sameRecord reports whether two records of one step of a copy can be the same record, given their times.
func sameRecord(a, b timestamp) bool { return a == b || a == noTime || b == noTime }

type threadID struct {
	rank   int
	thread uint64
}

// A threadClock holds a thread's latest record of each step at three points: now, when the older generation filled, and
// when the last forgotten generation filled. The steps are kept apart because the input may be the output of one grep
// for each step.
type threadClock struct{ latest, older, forgotten [steps]recordMark }

// A recordMark identifies a record. The zero recordMark equals no record, and is earlier than all.
type recordMark struct {
	isSet  bool
	time   timestamp
	number uint64
}

func newEndedCopies() endedCopies {
	return endedCopies{newer: map[copyID]lifetime{}, older: map[copyID]lifetime{}, clocks: map[threadID]*threadClock{}}
}

// advanceClock notes a record's time, and reports whether the record is as old as the forgotten copies.
func (e *endedCopies) advanceClock(head *header, r *request) (isPast bool) {
	if head.time == noTime {
		return false
	}
	id := threadID{head.rank, head.thread}
	clock := e.clocks[id]
	if clock == nil {
		clock = new(threadClock)
		e.clocks[id] = clock
	}
	now := recordMark{true, head.time, r.id.number}
	if now.time >= clock.latest[r.step].time {
		clock.latest[r.step] = now
	}
	return now.time < clock.forgotten[r.step].time || now == clock.forgotten[r.step]
}

func (e *endedCopies) lookUp(id copyID) (lifetime, bool) {
	if life, found := e.newer[id]; found {
		return life, true
	}
	life, found := e.older[id]
	return life, found
}

func (e *endedCopies) remember(id copyID, life lifetime) {
	if len(e.newer) == generationCopies {
		clear(e.older)
		e.newer, e.older = e.older, e.newer
		for _, clock := range e.clocks {
			clock.forgotten, clock.older = clock.older, clock.latest
		}
	}
	e.newer[id] = life
}
