package counter

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
)

// A Feed is this rank's state as a feeder of one counter, which may be its own.
type Feed struct {
	table *Table
	id    ID
	// sequence is the number of the last signal. failedAt is the lowest that has been reported as failed, or 0.
	sequence, failedAt uint64
	// accepted is set once the owner has accepted a signal. Later ones then need no answer, since the owner sends a
	// CounterGone if it frees the counter.
	accepted bool
}

func (t *Table) feedOf(id ID) *Feed {
	f := t.feeds[id]
	if f == nil {
		f = &Feed{table: t, id: id}
		t.feeds[id] = f
	}
	return f
}

func (f *Feed) next() Signal {
	f.sequence++
	return Signal{Counter: f.id.Number, Sequence: f.sequence, Feeder: int32(f.table.rank)}
}

// Ready returns the feed of a counter if a signal to it can be sent now and needs no answer, or else nil. The ID need
// not have been checked.
func (t *Table) Ready(id ID) *Feed {
	f := t.feeds[id]
	if f == nil || !f.accepted || int(id.Rank) != t.rank && t.node.Peer(int(id.Rank)).Credit(wire.Signal.Class()) == 0 {
		return nil
	}
	return f
}

// Add sends the signal of an operation that was done without being admitted. The feed must have come from Ready.
func (f *Feed) Add(amount uint64) {
	s := f.next()
	f.post(&s, amount)
}

// post sends a signal that needs no answer.
func (f *Feed) post(s *Signal, amount uint64) {
	t := f.table
	if int(f.id.Rank) == t.rank {
		_ = t.arrive(s, amount) // The counter may have been freed since Ready, and then nothing waits for it.
		return
	}
	t.core.Notify(t.node.Peer(int(f.id.Rank)), wire.Signal, s.Append(t.node.Body()).Uint64(amount))
}

// fail sends an error in place of a signal. The owner needs only the lowest number that has failed, so however many
// operations are refused, the frames that wait for credit stay bounded.
func (f *Feed) fail(s Signal, failure *event.Failure) {
	t, owner := f.table, int(f.id.Rank)
	switch {
	case t.core.RankError(owner) != nil:
		delete(t.feeds, f.id)
	case f.failedAt != 0 && f.failedAt < s.Sequence:
	case owner == t.rank:
		f.failedAt = s.Sequence
		t.arriveFailed(&s, failure.Err, failure.Safe)
	default:
		f.failedAt = s.Sequence
		t.core.Notify(t.node.Peer(owner), wire.SignalFailed, event.AppendID(wire.AppendError(s.Append(t.node.Body()), failure.Err), failure.Safe))
	}
}

// Refused fails a counter's waits because an operation that was to signal it has been refused, unless the application
// may submit that operation again. The ID need not have been checked.
func (t *Table) Refused(id ID, err *fault.Error) {
	if err.Code != fault.Refused && err.Code != fault.Limit && t.Check(id) == nil {
		f := t.feedOf(id)
		f.fail(f.next(), &event.Failure{Err: err})
	}
}

// A Pending is the signal of an admitted operation. It watches the operation's event, so it learns of every failure,
// also before the operation has started. It must not be used once that event has fired.
type Pending struct {
	table *Table
	id    ID
	// feed and signal are set by Start.
	feed   *Feed
	signal Signal
}

// Expect returns the pending signal of an operation that has been opened and not launched. The ID must have passed
// Check.
func (t *Table) Expect(id ID, operation event.ID) *Pending {
	p := t.sparePending.Get()
	*p = Pending{table: t, id: id}
	t.core.Watch(operation, p)
	return p
}

// Start numbers the signal when its operation starts. An operation that has started ends without the application's
// help, so no signal can wait for ever behind an earlier one.
func (p *Pending) Start() Signal {
	p.feed = p.table.feedOf(p.id)
	p.signal = p.feed.next()
	return p.signal
}

// Fired implements event.Watcher.
func (p *Pending) Fired(failure *event.Failure) {
	if failure == nil {
		p.feed.accepted = true
	} else {
		if p.feed == nil {
			p.Start()
		}
		p.feed.fail(p.signal, failure)
	}
	p.feed = nil
	p.table.sparePending.Put(p)
}

// sendGone makes a rank drop its feed of one of this rank's counters.
func (t *Table) sendGone(feeder int, number uint64) {
	if feeder == t.rank {
		t.dropFeed(t.rank, number)
	} else if t.core.RankError(feeder) == nil {
		t.node.Peer(feeder).Post(wire.CounterGone, t.node.Body().Uint64(number))
	}
}

func (t *Table) onCounterGone(from *link.Peer, body []byte) error {
	r := wire.NewReader(body)
	number := r.Uint64()
	if err := r.End(); err != nil {
		return err
	}
	t.dropFeed(from.Rank(), number)
	return nil
}

func (t *Table) dropFeed(owner int, number uint64) { delete(t.feeds, t.idOf(owner, number)) }

func (t *Table) idOf(owner int, number uint64) ID {
	return ID{Number: number, Rank: int32(owner), Incarnation: t.core.Incarnation(owner)}
}
