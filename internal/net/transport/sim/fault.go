package sim

import "slices"

// Ration lets each Conn of the endpoint read only so many more bytes, as a slow
// link would. A negative count lifts the limit.
func (e *Endpoint) Ration(bytes int) {
	defer e.lock()()
	e.readLimited, e.readLimit = bytes >= 0, bytes
	for _, s := range e.streams {
		s.readBytes = 0
		s.notify()
	}
}

// Suspend is Hold, and also keeps the endpoint from writing, so that nothing
// which its goroutines go on doing is seen.
func (e *Endpoint) Suspend(suspended bool) {
	unlock := e.lock()
	e.suspended = suspended
	unlock()
	e.Hold(suspended)
}

// Ignore keeps whatever one peer sends over a Conn from arriving, for good.
func (e *Endpoint) Ignore(peer int) {
	defer e.lock()()
	e.ignored = append(e.ignored, peer)
}

// Sever resets the Conn to one peer, now or as soon as it is opened.
func (e *Endpoint) Sever(peer int) {
	defer e.lock()()
	e.severed = append(e.severed, peer)
	if at := slices.IndexFunc(e.streams, func(s *stream) bool { return s.opened && s.peer == peer }); at >= 0 {
		e.streams[at].abort()
	}
}

// Refuse has every dial to or from the endpoint refused, as a firewall would, or allows
// them again. It leaves connections alone.
func (e *Endpoint) Refuse(refuse bool) {
	defer e.lock()()
	e.firewalled = refuse
}

// DropPackets makes the endpoint's present connections deliver nothing more in either
// direction, not even their end. New connections work.
func (e *Endpoint) DropPackets() {
	defer e.lock()()
	for _, s := range e.streams {
		s.dropsPackets, s.far.dropsPackets = true, true
	}
}

// Connections returns how many connections the endpoint has open.
func (e *Endpoint) Connections() int {
	defer e.lock()()
	return len(e.streams) - len(e.backlog)
}

type writeHook struct {
	writesLeft int
	run        func()
}

// AfterWrites lets the network's Conns make so many more writes between them, and
// has the next call f first. Transfers take no time under a fake clock, so this is
// how a fault lands in the middle of one. f must not block.
func (n *Network) AfterWrites(writes int, f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.writeHook = writeHook{writesLeft: writes, run: f}
}

func (n *Network) countWrite() {
	n.mu.Lock()
	n.writeHook.writesLeft--
	w := n.writeHook
	n.mu.Unlock()
	if w.writesLeft == -1 && w.run != nil {
		w.run()
	}
}
