package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
)

// NoteExpected records that the application has submitted an expected operation. detail is a collective's, and is nil
// for a send or a receive. Until the first call, snapshots do not look for such operations.
func (l *Ledger) NoteExpected(detail *Detail) {
	if !l.anyExpected.Load() {
		l.anyExpected.Store(true)
	}
	if detail != nil {
		l.lastExpected.Store(detail)
	}
}

// LastExpected returns the name and the site of the rank's latest expected collective, if it has called any.
func (l *Ledger) LastExpected() (call, site string) {
	if last := l.lastExpected.Load(); last != nil {
		return last.Call, last.Site.String()
	}
	return "", ""
}

// limit returns how long an expected operation may wait for other ranks. It is 0 for any other operation.
func (i *Info) limit() time.Duration {
	switch {
	case i.Kind.isMessage():
		return time.Duration(i.Shape[3])
	case i.Kind == Collective:
		return i.Detail.Limit
	}
	return 0
}

// describeExpected adds to s the rank's last expected collective, and the expected operations that wait for other
// ranks. Of those that queue behind each other it takes the first, so that time spent in the queue does not count.
func (l *Ledger) describeExpected(s *snapshot.Snapshot) {
	s.LastCall, s.LastCallAt = l.LastExpected()
	type queue struct {
		kind    Kind
		group   *Group
		partner int
		limit   time.Duration
	}
	first := map[queue]snapshot.Expected{}
	l.visitIf(func(s status) bool {
		wait := s.wait()
		return !s.vacant() && (wait == OnMember || wait == OnSender || wait == OnReceiver || wait == OnRequest) && l.expectedToEnd(s)
	}, func(e *Entry, _ status) {
		key := queue{kind: e.Kind, partner: NoPeer, limit: e.limit()}
		switch {
		case key.limit == 0:
			return
		case e.Kind == Collective:
			key.group = e.Detail.Group
		case e.Kind == Send:
			key.partner = int(e.Dst.Rank)
		default:
			key.partner = int(e.Src.Rank)
		}
		if earlier, found := first[key]; !found || e.Number < earlier.Number {
			first[key] = snapshot.Expected{Number: e.Number, Limit: key.limit, Partner: key.partner}
		}
	})
	s.Expected = slices.Collect(maps.Values(first))
}
