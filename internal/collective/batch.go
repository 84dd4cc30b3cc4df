package collective

import "time"

// Nothing waits for a named barrier, and its program needs its cores for other work. An exchange wakes a thread on every
// member, which takes over 100 us from each, so named barriers queue up and then have their exchanges back to back.
const (
	batchDelay = 200 * time.Millisecond
	maxBatch   = 32
)

// advanceLater advances a channel within batchDelay. A step that arrives, or another call, may do so sooner.
func (e *Engine) advanceLater(ch *channel) {
	switch {
	case ch.queue.Len()%maxBatch == 0 || e.closing || len(e.verdicts)+len(e.mismatches) > 0:
		e.advance(ch)
	case !e.batchIsDue:
		e.batchIsDue = true
		time.AfterFunc(batchDelay, e.advanceBatch)
	}
}

func (e *Engine) advanceBatch() {
	e.node.Lock()
	defer e.node.FlushAndUnlock()
	e.batchIsDue = false
	if !e.closing { // Quiesce has advanced them.
		e.advanceAll()
	}
}
