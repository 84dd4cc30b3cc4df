package link

import "golang.org/x/sys/unix"

// Where ranks outnumber cores a poller never spins: it gives up its core after each poll
// that finds nothing. That costs a fifth of what sleeping and being woken does.
//
// crowdTurns is how often in a row it does so before it sleeps. A count bounds the
// CPU time that this wastes, however long the others keep the core.
const crowdTurns = 64

// passTurn lets whatever else can run on this core go first.
func (i *idleness) passTurn() {
	i.turns++
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
}

// mayWithholdCredit reports whether a peer that has just been read can wait for its credit
// until the next poll. The application may send it something first, which saves a write.
// That pays for the delay only where all ranks queue for the cores anyway.
func (p *Peer) mayWithholdCredit() bool {
	return p.node.config.Oversubscribed && p.active && len(p.control) == 0 && !p.out.unflushed && p.out.item(p.out.sent.item) == nil
}
