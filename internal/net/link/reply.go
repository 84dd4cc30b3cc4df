package link

import (
	"time"

	"github.com/sluice/sluice/internal/net/transport"
)

// An acknowledgement that shares a write with the application's reply saves a system call at each end. But if the
// application computes first, the peer's operation stays unfinished for that long, and two ranks that could have worked
// at the same time take turns. So a link delays an acknowledgement only while its replies have been coming at once.

const (
	// promptReply is how soon a reply must follow. It is about the time of the write that the delay saves.
	promptReply = 5 * time.Microsecond
	// A link needs minPromptReplies in a row before it delays an acknowledgement. Each delay that was in vain doubles
	// that number, up to maxPromptReplies, and maxPromptReplies in a row reset it.
	minPromptReplies = 4
	maxPromptReplies = 1024
)

// replies predicts whether the application will reply to a peer at once.
type replies struct {
	// expected is set from ExpectReply until the poll has served the peer. awaited is set from then, which was at since,
	// until the reply.
	expected, awaited bool
	since             time.Time
	// prompt counts the prompt replies in a row, and backoff is how many more than minPromptReplies are needed.
	prompt, backoff int
}

func (r *replies) likely() bool { return r.prompt >= minPromptReplies+r.backoff }

// record counts a reply that was prompt, or that was late or missing.
func (r *replies) record(prompt bool) {
	r.awaited = false
	switch {
	case prompt && r.prompt == maxPromptReplies:
		r.backoff = 0
	case prompt:
		r.prompt++
	case r.likely():
		r.prompt, r.backoff = 0, min(2*r.backoff+minPromptReplies, maxPromptReplies-minPromptReplies)
	default:
		r.prompt = 0
	}
}

// ExpectReply says that an item which has just been acknowledged has told the application of its arrival, so that the
// application may now send the peer something.
func (p *Peer) ExpectReply() {
	// A write to a shared ring costs less than reading the clock twice.
	p.replies.expected = p.node.config.ShareAcks && p.network != transport.SHM
}

// writeUnlessReplyIsLikely is writeOutput for a peer that has just been read, after a call of ExpectReply.
func (p *Peer) writeUnlessReplyIsLikely() {
	r := &p.replies
	if r.awaited {
		r.record(false)
	}
	if !r.likely() || !p.hasOnlyCredit() {
		p.writeOutput()
	}
	r.expected, r.awaited, r.since = false, true, time.Now()
}

// noteReply is called for each frame or item that is queued for the peer.
func (p *Peer) noteReply() {
	if p.replies.awaited {
		p.recordReply()
	}
}

// recordReply is a separate function so that noteReply can be inlined.
func (p *Peer) recordReply() { p.replies.record(time.Since(p.replies.since) < promptReply) }
