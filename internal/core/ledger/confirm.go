package ledger

// A Confirmation is a set of things that a rank has finished since a verdict made it close
// its link to a peer. None of them is ever taken back. Each depends only on those above it,
// of any rank, so ranks cannot wait for each other's in a cycle.
type Confirmation uint8

const (
	// WritesEnded says that the rank's RDMA writes to the peer have ended.
	WritesEnded Confirmation = 1 << iota
	// Drained says that none of the peer's bytes is still on its way into the rank's memory,
	// and that the rank has none of the peer's GPU memory open.
	Drained
	// CopiesEnded says that the copies which the rank carried out for the peer have ended.
	CopiesEnded
	// TasksEnded says that the tasks which it ran for the peer have returned.
	TasksEnded
)

// Confirmations holds one rank's, by peer. A map that has been published does not change.
type Confirmations map[int]Confirmation

// Confirm publishes more of what this rank has finished for a peer, and returns the part
// that is new. The owner's lock serialises it.
func (l *Ledger) Confirm(peer int, what Confirmation) Confirmation {
	old := l.Confirmations()
	if what&^old[peer] == 0 {
		return 0
	}
	next := old.With(Confirmations{peer: what})
	l.confirmations.Store(&next)
	return what &^ old[peer]
}

// Confirmations returns what this rank has published, which is nil until a verdict.
func (l *Ledger) Confirmations() Confirmations {
	if published := l.confirmations.Load(); published != nil {
		return *published
	}
	return nil
}

// With returns a new map that has all that either confirms.
func (c Confirmations) With(more Confirmations) Confirmations {
	both := make(Confirmations, len(c)+len(more))
	for _, part := range []Confirmations{c, more} {
		for peer, what := range part {
			both[peer] |= what
		}
	}
	return both
}

// SetUnconfirmed publishes the ranks whose confirmations this one waits for, in order.
func (l *Ledger) SetUnconfirmed(ranks []int) { l.unconfirmed.Store(&ranks) }

// Unconfirmed returns those ranks.
func (l *Ledger) Unconfirmed() []int {
	if ranks := l.unconfirmed.Load(); ranks != nil {
		return *ranks
	}
	return nil
}
