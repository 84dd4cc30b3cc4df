package ledger

// A Confirmation is a set of things that a rank has finished since a verdict made it close its link to a peer. None is
// ever withdrawn. Each depends only on the ones listed before it, on any rank, so ranks cannot wait in a cycle.
type Confirmation uint8

const (
	// WritesEnded says that the rank's RDMA writes to the peer have ended.
	WritesEnded Confirmation = 1 << iota
	// Drained says that none of the peer's bytes is still on its way into the rank's memory,
	// and that the rank has none of the peer's GPU memory open.
	Drained
	// CopiesEnded says that the copies which the rank carried out for the peer have ended.
	CopiesEnded
	// TasksEnded says that the tasks which the rank ran for the peer have returned.
	TasksEnded
)

// Confirmations holds one rank's confirmations, by peer. A map is never changed once the ledger has stored it.
type Confirmations map[int]Confirmation

// Confirm publishes more of what this rank has finished for a peer, and returns the new part. It needs the rank's lock.
func (l *Ledger) Confirm(peer int, what Confirmation) Confirmation {
	old := l.Confirmations()
	if what&^old[peer] == 0 {
		return 0
	}
	l.confirmations.Store(new(old.With(Confirmations{peer: what})))
	return what &^ old[peer]
}

// Confirmations returns what this rank has published, which is nil until a verdict.
func (l *Ledger) Confirmations() Confirmations { return *l.confirmations.Load() }

// With returns the union of c and more, as a new map.
func (c Confirmations) With(more Confirmations) Confirmations {
	both := make(Confirmations, len(c)+len(more))
	for _, part := range []Confirmations{c, more} {
		for peer, what := range part {
			both[peer] |= what
		}
	}
	return both
}

// SetUnconfirmed publishes the ranks whose confirmations this rank waits for, in ascending order.
func (l *Ledger) SetUnconfirmed(ranks []int) { l.unconfirmed.Store(&ranks) }

// Unconfirmed returns the ranks that SetUnconfirmed has published.
func (l *Ledger) Unconfirmed() []int { return *l.unconfirmed.Load() }
