package monitor

import (
	"github.com/sluice/sluice/watchdog"
)

// recurringVerdicts is how many of the latest obcount and deadlock verdicts are kept for ranks
// that have missed them. Under -wd:action error those can recur without end, and a rank that
// still needs an older one finds its cause again. Every other verdict is kept for good: it
// settles something about a rank, a link, a GPU or a group, and so comes only once.
const recurringVerdicts = 256

// A relay makes sure that every rank which this one has a line to gets every verdict. They are
// numbered in the order in which this rank took them up, the other end acknowledges the highest
// number that it has read, and each new line starts after that.
type relay struct {
	verdicts queue
	// count and recurring count all verdicts so far, and those of the kinds that recur.
	count, recurring int
	acknowledged     map[int]int
}

func (r *relay) add(v *verdict) message {
	r.count++
	msg := message{Verdict: v, Sequence: r.count, slot: recurringVerdicts + r.count}
	if cause := v.Report.Cause; cause == watchdog.OBCount || cause == watchdog.Deadlock {
		r.recurring++
		msg.slot = r.recurring % recurringVerdicts
	}
	r.verdicts.put(msg)
	return msg
}

// catchUp sends the verdicts that the other end of a line has not acknowledged.
func (r *relay) catchUp(l *line) {
	for _, msg := range r.verdicts {
		if msg.Sequence > r.acknowledged[l.rank] {
			l.send(msg)
		}
	}
}

// passOn sends a verdict on every line but the one that it came by, and returns those that are
// worth waiting for: whoever watches this rank must hear of the verdict before it sees us end.
func (m *Monitor) passOn(v *verdict, from *line) (awaited []*line) {
	msg := m.peers.relay.add(v)
	for _, l := range m.allLines(m.court.ending) {
		if l == from {
			continue
		}
		l.send(msg)
		if m.mayRead(l) {
			awaited = append(awaited, l)
		}
	}
	return awaited
}

func (m *Monitor) receiveVerdict(from *line, msg message) {
	m.onVerdict(msg.Verdict, from)
	if !from.lifeline {
		from.send(message{Acknowledged: msg.Sequence})
	}
}
