package ops

// PlaceBytes is the memory that one place in the allowance stands for. An operation that holds more, such as a task
// with its argument, takes more places. It is small because garbage collection more than doubles the real cost.
const PlaceBytes = 128

// The operations that involve one other rank may hold peerShare times as many places as are free. So a stalled peer
// can take three quarters of the allowance, a second one three quarters of the rest, and so on.
//
// A third-party copy that is stuck on one of its ranks also uses up the share of the other, healthy one. So each pair
// of ranks gets a few extra places too, which together are at most half of the free places.
const peerShare = 3

// A ticketKind says where a ticket's places came from.
type ticketKind uint8

const (
	internal    ticketKind = iota // No places: a user event or Sluice's own operation. Close does not wait for it.
	uncounted                     // No places: the operation must not block, because blocked submits may depend on it.
	ordinary                      // The places are within both ranks' shares.
	extra                         // The places are among the pair's extra ones.
	beyondLimit                   // The places are in the overflow (overflow.go).
)

// A pair is the ranks that an operation involves.
type pair struct{ a, b int32 }

// A Ticket is an operation's share of -ll:inflight.
type Ticket struct {
	kind   ticketKind
	places int32
	pair
	// submitter is nil if the ticket has no places.
	submitter *Caller
}

// An allowance bounds the operations that a rank has in flight. All its counts are of places.
type allowance struct {
	byRank      []int32
	extras      map[pair]int32
	self        int32
	limit, used int32
}

// take charges t to the allowance if it fits, and reports whether it did.
func (a *allowance) take(t *Ticket) bool {
	free := a.limit - a.used
	withinShare := func(rank int32) bool { return a.byRank[rank] < peerShare*free || rank == a.self }
	switch {
	case free == 0:
		return false
	case withinShare(t.a) && withinShare(t.b):
		t.kind = ordinary
	case int(a.extras[t.pair])*2*len(a.byRank) < int(free):
		t.kind = extra
	default:
		return false
	}
	// A large operation takes at most a quarter of the free places, so it fits whenever a small one would.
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
	if t.kind == extra {
		a.extras[t.pair] += places
		if a.extras[t.pair] == 0 {
			delete(a.extras, t.pair)
		}
	}
}
