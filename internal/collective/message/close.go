package message

import (
	"fmt"
	"path"

	"github.com/sluice/sluice/internal/base/fault"
)

// failUnmatched fails the sends and the receives that are left when every rank is in Close and nothing is under way.
// Close returns such a failure if nobody has waited for it, unless it is that of a receive that only listened.
func (e *Engine) failUnmatched() {
	for _, r := range e.allPosted.Values() {
		if !r.inAllPosted.Listed() {
			continue
		}
		r.expected = r.listening
		r.stop(fault.New(fault.Closed, "every rank has called Close, and %s; %s", r.describeAbsence(), r.adviseAtClose()), nil)
	}
	for _, s := range e.sendsInOrder() {
		if s.state != ended {
			s.withdraw(fault.New(fault.Closed, "every rank has called Close, and rank %d has not received the message%s; "+
				"receive or cancel every message before Close", s.peer.rank, s.calledAt(" that was sent at ")))
		}
	}
}

// calledAt returns the prefix and the call site of an open operation, or "".
func (o *operation) calledAt(prefix string) string {
	if !o.open {
		return ""
	}
	if site := o.Entry.Describe().Site; site != "" {
		return prefix + path.Base(site)
	}
	return ""
}

func (r *receive) describeAbsence() string {
	who := "no rank has sent a"
	if r.pattern.rank != AnySource {
		who = fmt.Sprintf("rank %d has sent no", r.pattern.rank)
	}
	return who + " message for it" + r.calledAt(" since it was posted at ")
}

// adviseAtClose names an unmatched message that has the receive's source or its tag, if there is one.
func (r *receive) adviseAtClose() string {
	e, wanted := r.engine, r.pattern
	nearMiss := func(p pattern) string {
		return fmt.Sprintf("a message from rank %d with tag %d was never received, so check the source and the tag", p.rank, p.tag)
	}
	for _, near := range []pattern{{wanted.rank, AnyTag}, {AnySource, wanted.tag}} {
		if m := e.unmatched.first(near); m != nil {
			return nearMiss(pattern{m.peer.rank, m.tag})
		}
	}
	// A sender may have seen first that the job is closing, and have withdrawn its message.
	for _, p := range e.peers {
		if p != nil && p.droppedAtClose != nil && (wanted.rank == p.rank || wanted.rank == AnySource || wanted.tag == p.droppedAtClose.tag) {
			return nearMiss(*p.droppedAtClose)
		}
	}
	return "send its message, or cancel it before Close"
}
