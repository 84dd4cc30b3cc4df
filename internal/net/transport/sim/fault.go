package sim

import "slices"

// LimitReads limits the further bytes that each Conn may read, like a slow link. A negative number removes the limit.
func (e *Endpoint) LimitReads(bytes int) {
	defer e.lock()()
	e.readLimited, e.readLimit = bytes >= 0, bytes
	for _, s := range e.streams {
		s.readBytes = 0
		s.notify()
	}
}

// Suspend is like Hold, but also stops the endpoint's writes, so that peers see nothing of what its goroutines do.
func (e *Endpoint) Suspend(suspended bool) {
	unlock := e.lock()
	e.suspended = suspended
	unlock()
	e.Hold(suspended)
}

// Ignore permanently keeps the bytes that one peer sends over a Conn from arriving.
func (e *Endpoint) Ignore(peer int) {
	defer e.lock()()
	e.ignored = append(e.ignored, peer)
}

// Sever resets every Conn to one peer, now or as soon as it is opened.
func (e *Endpoint) Sever(peer int) {
	defer e.lock()()
	e.severed = append(e.severed, peer)
	for _, s := range slices.Clone(e.streams) {
		if s.opened && s.peer == peer {
			s.abort()
		}
	}
}

// Refuse makes every dial to or from the endpoint fail, like a firewall, or allows them again. Connections stay open.
func (e *Endpoint) Refuse(refuse bool) {
	defer e.lock()()
	e.firewalled = refuse
}

// DropPackets stops the endpoint's current connections from delivering anything, even a close. New connections work.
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

// AfterWrites lets the network's Conns make the given number of writes in total, and calls f before the next one.
// Transfers take no time under a fake clock, so this is how to inject a fault in the middle of one. f must not block.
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
