package counter

import "github.com/sluice/sluice/internal/net/wire"

// A Signal is what the owner of a counter learns about one operation. The zero Signal stands for none.
type Signal struct {
	// Counter is the counter's number at its owner, which is the rank that the signal is sent to.
	Counter uint64
	// Sequence counts the feeder's operations for this counter, from 1.
	Sequence uint64
	Feeder   int32
	Role     Role
}

// A Role says how much of its operation a signal stands for.
type Role uint8

const (
	// Whole stands for a whole operation. Its amount is what the operation adds to the counter.
	Whole Role = iota
	// Piece stands for one piece of a series. Its amount is 1.
	Piece
	// Total says that a series has started all its pieces, and its amount is how many. It may overtake them. The series
	// adds 1 to the counter when that many have arrived.
	Total
)

// SignalBytes is how many bytes Append writes.
const SignalBytes = 8 + 8 + 4 + 1

// IsSet reports whether s is a signal.
func (s *Signal) IsSet() bool { return s.Counter != 0 }

// As returns the signal with another role.
func (s *Signal) As(role Role) Signal {
	return Signal{Counter: s.Counter, Sequence: s.Sequence, Feeder: s.Feeder, Role: role}
}

// Append encodes the signal. It appends nothing for the zero Signal.
func (s *Signal) Append(b wire.Body) wire.Body {
	if !s.IsSet() {
		return b
	}
	return b.Uint64(s.Counter).Uint64(s.Sequence).Int32(s.Feeder).Uint8(uint8(s.Role))
}

// Read decodes a signal that Append wrote.
func (s *Signal) Read(r *wire.Reader) {
	s.Counter, s.Sequence, s.Feeder, s.Role = r.Uint64(), r.Uint64(), r.Int32(), Role(r.Uint8())
	if !s.IsSet() || s.Sequence == 0 || s.Role > Total {
		r.Fail()
	}
}
