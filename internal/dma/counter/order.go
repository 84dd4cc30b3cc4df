package counter

import "github.com/sluice/sluice/internal/core/event"

// An order puts one feeder's signals back in the order of their sequence numbers.
//
// Each gap in the numbers is an operation that the feeder has started, so its -ll:inflight bounds the maps, however
// many signals wait behind a gap.
type order struct {
	// counted is the number of the last signal that has been counted. All earlier ones have been too.
	counted uint64
	// early holds the runs of consecutive signals that have arrived ahead of a gap, by their first number. firstOf maps
	// the last number of each run to its first.
	early   map[uint64]run
	firstOf map[uint64]uint64
	// pieces holds, for each incomplete series, how many of its pieces have arrived, less its Total once that has.
	pieces map[uint64]int64
	// failure, unless it is nil, is the error of the lowest number that has failed, which is failedAt.
	failure  *event.Failure
	failedAt uint64
}

type run struct{ last, amount uint64 }

// arrive takes a signal whose bytes are visible, and returns how much can now be counted.
func (o *order) arrive(s *Signal, amount uint64) uint64 {
	if s.Role != Whole {
		complete := o.countPieces(s, amount)
		if !complete {
			return 0
		}
		amount = 1
	}
	first, r := s.Sequence, run{last: s.Sequence, amount: amount}
	if len(o.early) > 0 {
		first, r = o.joinNeighbors(first, r)
	}
	if first == o.counted+1 {
		o.counted = r.last
		return r.amount
	}
	if o.early == nil {
		o.early, o.firstOf = map[uint64]run{}, map[uint64]uint64{}
	}
	o.early[first], o.firstOf[r.last] = r, first
	return 0
}

// joinNeighbors takes the runs on both sides of a run out of the maps, and returns the three as one.
func (o *order) joinNeighbors(first uint64, r run) (uint64, run) {
	if after, found := o.early[r.last+1]; found {
		delete(o.early, r.last+1)
		delete(o.firstOf, after.last)
		r = run{last: after.last, amount: sum(r.amount, after.amount)}
	}
	if before, found := o.firstOf[first-1]; found {
		r.amount = sum(r.amount, o.early[before].amount)
		delete(o.early, before)
		delete(o.firstOf, first-1)
		first = before
	}
	return first, r
}

// countPieces takes a Piece or a Total, and reports whether its series is complete.
func (o *order) countPieces(s *Signal, amount uint64) bool {
	balance := o.pieces[s.Sequence] + int64(amount)
	if s.Role == Total {
		balance = o.pieces[s.Sequence] - int64(amount)
	}
	if balance == 0 {
		delete(o.pieces, s.Sequence)
		return true
	}
	if o.pieces == nil {
		o.pieces = map[uint64]int64{}
	}
	o.pieces[s.Sequence] = balance
	return false
}

// fail records that an operation has failed.
func (o *order) fail(sequence uint64, failure *event.Failure) {
	if o.failure == nil || sequence < o.failedAt {
		o.failure, o.failedAt = failure, sequence
	}
}

// stopped reports whether every signal before a failed one has been counted.
func (o *order) stopped() bool { return o.failure != nil && o.counted+1 >= o.failedAt }
