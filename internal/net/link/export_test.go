package link

// ControlCapacity returns the memory that the main lane has for its control frames.
func (p *Peer) ControlCapacity() int { return cap(p.control.bytes) + cap(p.control.older) }
