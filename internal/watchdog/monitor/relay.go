package monitor

import "github.com/sluice/sluice/watchdog"

// keptRecurring is how many of the latest obcount and deadlock verdicts are kept for ranks that have missed them. Under
// -wd:action error those can recur without end, and a rank that still needs an older one finds its cause again. Every
// other verdict is kept forever, since it comes only once for each rank, link, GPU or group.
const keptRecurring = 256

// A relay makes sure that every rank which this one has a conn to gets every verdict. It numbers the
// verdicts in the order in which this rank accepted them. A peer acknowledges the highest number
// that it has read, and each new conn to that peer starts after that number.
type relay struct {
	verdicts queue
	// count counts all verdicts so far, and recurring those of the kinds that recur.
	count, recurring int
	acknowledged     map[int]int
}

func (r *relay) add(v *verdict) message {
	r.count++
	msg := message{Verdict: v, Sequence: r.count, slot: keptRecurring + r.count}
	if cause := v.Report.Cause; cause == watchdog.OBCount || cause == watchdog.Deadlock {
		r.recurring++
		msg.slot = r.recurring % keptRecurring
	}
	r.verdicts.put(msg)
	return msg
}

// catchUp sends the verdicts that the other end of a conn has not acknowledged.
func (r *relay) catchUp(c *conn) {
	for _, msg := range r.verdicts {
		if msg.Sequence > r.acknowledged[c.rank] {
			c.send(msg)
		}
	}
}

// relayVerdict sends a verdict on every conn but the one that it came by. It returns the writes
// that are worth waiting for: a rank that watches this one must get the verdict before it sees this one end.
func (m *Monitor) relayVerdict(v *verdict, from *conn) (writes []write) {
	msg := m.relay.add(v)
	for _, c := range m.conns.list(m.verdicts.ending) {
		if c == from {
			continue
		}
		c.send(msg)
		if m.peerMayRead(c) {
			writes = append(writes, c.flush())
		}
	}
	return writes
}
