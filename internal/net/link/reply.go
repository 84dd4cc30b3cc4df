package link

import (
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// An acknowledgement that shares a write with the application's reply saves a system call at each end. But if the
// application computes first, the peer's operation stays unfinished for that long, and two ranks that could have worked
// at the same time take turns. So a link delays an acknowledgement only while its replies have been coming at once.

const (
	// writeTime is about what sharing a write saves.
	writeTime = 4 * time.Microsecond
	// longestDelay is about the most that it can cost, since the background poller writes the acknowledgement by then.
	longestDelay = 500 * time.Microsecond
)

// replies predicts whether the application will reply to a peer at once.
type replies struct {
	// expected is set from ExpectReply until the poll has served the peer. awaited is set from then, which was at since,
	// until the reply.
	expected, awaited bool
	since             time.Duration
	// gain is the time that delaying every recent acknowledgement would have saved, or lost if it is negative. It stays
	// within longestDelay of zero, so that one long pause outweighs any history.
	gain time.Duration
}

func (r *replies) likely() bool { return r.gain > 0 }

// record ends the wait for a reply. saved is what the reply saves, which is nothing if it has not come.
func (r *replies) record(now, saved time.Duration) {
	r.awaited = false
	r.gain = min(max(r.gain+saved-(now-r.since), -longestDelay), longestDelay)
}

// ExpectReply says that an item which has just been acknowledged has told the application of its arrival, so that the
// application may now send the peer something.
func (l *Lane) ExpectReply() {
	// A write to a shared ring costs less than reading the clock twice.
	l.replies.expected = l.node.config.ShareAcks && l.isMain() && l.network != transport.SHM
}

// writeUnlessReplyIsLikely is writeOutput for a lane that has just been read, after a call of ExpectReply.
func (l *Lane) writeUnlessReplyIsLikely() {
	r := &l.replies
	if r.awaited {
		r.record(l.node.clock(), 0)
	}
	if !r.likely() || !l.hasOnlyCredit() {
		l.writeOutput()
	}
	r.expected, r.awaited, r.since = false, true, l.node.clock()
}

// noteReply is called for each frame or item that is queued for the peer.
func (l *Lane) noteReply() {
	if l.replies.awaited {
		l.recordReply()
	}
}

// recordReply is a separate function so that noteReply can be inlined.
func (l *Lane) recordReply() { l.replies.record(l.node.clock(), writeTime) }

// clock takes half as long as time.Now, which also reads the time of day.
func (n *Node) clock() time.Duration { return time.Since(n.epoch) }
