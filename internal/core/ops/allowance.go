package ops

// PlaceBytes is the memory that one place in the allowance stands for. An
// operation that holds more, such as a task with its argument, takes more places.
//
// It is small because the garbage collector more than doubles what such bytes take.
const PlaceBytes = 128

// peerShare bounds the operations that involve one other rank to this many times
// the free places. A stalled peer can thus take three quarters of the allowance,
// a second one three quarters of the rest, and so on.
//
// A stuck third-party copy counts against its healthy end too. So each pair of
// ranks also has a few extra places, which together are at most half the free ones.
const peerShare = 3

// A fund is where a ticket's places came from.
type fund uint8

const (
	// noFund is for the runtime's own operations, which Close does not wait for.
	noFund fund = iota
	// gratis is for operations that must not wait at the limit, because they are
	// what ends the others' waits.
	gratis
	ordinary
	extra
	// beyondLimit is the overflow.
	beyondLimit
)

// A pair is the ranks that an operation involves.
type pair struct{ a, b int32 }

// A Ticket is an operation's places among those in flight.
type Ticket struct {
	fund   fund
	places int32
	pair
	// holder is its submitter, unless it takes no place.
	holder *Caller
}

// An allowance bounds the operations that a rank has in flight.
type allowance struct {
	byRank []int32
	// extras counts the extra places in use.
	extras      map[pair]int32
	self        int32
	limit, used int32
}

// take charges t to the allowance, if it fits.
func (a *allowance) take(t *Ticket) bool {
	free := a.limit - a.used
	hasShare := func(rank int32) bool { return a.byRank[rank] < peerShare*free || rank == a.self }
	switch {
	case free == 0:
		return false
	case hasShare(t.a) && hasShare(t.b):
		t.fund = ordinary
	case int(a.extras[t.pair])*2*len(a.byRank) < int(free):
		t.fund = extra
	default:
		return false
	}
	// However large, an operation fits whenever a small one would, and leaves room.
	t.places = min(t.places, (free+3)/4)
	a.charge(t, t.places)
	return true
}

func (a *allowance) charge(t *Ticket, places int32) {
	a.used += places
	a.byRank[t.a] += places
	if t.b != t.a {
		a.byRank[t.b] += places
	}
	if t.fund == extra {
		if a.extras[t.pair] += places; a.extras[t.pair] == 0 {
			delete(a.extras, t.pair)
		}
	}
}
