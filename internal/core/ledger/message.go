package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// A Message is what the entry of a send or a receive says of it. In a receive, a negative From or Tag is a wildcard.
type Message struct {
	From, To, Tag int
	Bytes         int64
	Site          Site
	// Limit is set if the operation is expected. See snapshot.Expected.
	Limit time.Duration
}

// SetMessage completes the entry of a send or a receive. It uses the fields of a copy, so that it allocates nothing.
func (e *Entry) SetMessage(m Message) {
	e.Src.Rank, e.Dst.Rank = int32(max(m.From, watchdog.Any)), int32(m.To)
	e.Shape = [4]int64{m.Bytes, int64(max(m.Tag, watchdog.Any)), int64(m.Site), int64(m.Limit)}
	e.ClearMatch()
}

// SetMatch records the send that a receive is matched with, so that a deadlock can be followed from one to the other.
func (e *Entry) SetMatch(send snapshot.Ref) {
	e.matchedSource.Store(uint64(send.Rank))
	e.matchedSend.Store(send.Number)
}

// ClearMatch undoes SetMatch, once neither end waits for the other.
func (e *Entry) ClearMatch() { e.matchedSend.Store(0) }

// matchEdge yields the edge between a receive and its send. The end whose preconditions have fired waits for the other.
func (e *Entry) matchEdge(s status, yield func(snapshot.Edge)) {
	send := snapshot.Ref{Number: e.matchedSend.Load()}
	send.Rank = int(e.matchedSource.Load())
	switch {
	case send.Number == 0:
	case s.wait() == OnPrecondition:
		yield(snapshot.Edge{From: send, To: e.ref()})
	case s.wait() == OnOwner:
		yield(snapshot.Edge{From: e.ref(), To: send})
	}
}

func (k Kind) isMessage() bool { return k == Send || k == Receive }

func (i *Info) describeMessage(op *watchdog.Operation) {
	op.Message = &watchdog.Message{From: int(i.Src.Rank), To: int(i.Dst.Rank), Bytes: i.Shape[0], Tag: int(i.Shape[1])}
	op.Site = Site(i.Shape[2]).String()
}

// awaitedPeer returns the rank that an entry waits on. The status of an unmatched receive leaves its source out, so
// that the watchdog does not keep pinging it.
func (i *Info) awaitedPeer(s status) int {
	if s.wait() == OnSender || s.wait() == OnRequest {
		return int(i.Src.Rank) // watchdog.Any equals NoPeer.
	}
	return s.peer()
}

// exchangesWith reports whether the entry is a send to, or a receive from, one of the ranks. ranks is indexed by rank.
func (i *Info) exchangesWith(ranks []bool) bool {
	return i.Kind == Send && ranks[i.Dst.Rank] || i.Kind == Receive && i.Src.Rank != watchdog.Any && ranks[i.Src.Rank]
}
