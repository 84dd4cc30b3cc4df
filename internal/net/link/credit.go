package link

// Credit counts the frames of one class between a rank and one peer, in both directions. Credit is returned as a
// running total, so a late or repeated return is harmless.
type Credit struct {
	window uint64
	// These count the frames that this rank sends. Invariant: returned <= spent <= returned+window.
	spent, returned uint64
	// These count the frames that it has received, has handled, and has returned credit for. Invariant: advertised <=
	// released <= taken <= advertised+window.
	taken, released, advertised uint64
}

// NewCredit returns a Credit that allows window unfinished frames in each direction.
func NewCredit(window uint64) Credit { return Credit{window: window} }

// Available returns how many more frames may be sent.
func (c *Credit) Available() int { return int(c.window - (c.spent - c.returned)) }

// Spend counts n frames sent, which must be available.
func (c *Credit) Spend(n int) {
	if c.Available() < n {
		panic("link: sent a frame without credit")
	}
	c.spent += uint64(n)
}

// Refund undoes Spend for frames that the peer will never receive.
func (c *Credit) Refund(n int) { c.spent -= uint64(n) }

// Return records the running total of credit that the peer has returned. It reports false if that exceeds spent.
func (c *Credit) Return(total uint64) bool {
	if total > c.spent {
		return false
	}
	c.returned = max(c.returned, total)
	return true
}

// Take counts n frames received, and reports whether the peer had credit for them.
func (c *Credit) Take(n int) bool {
	c.taken += uint64(n)
	return c.taken <= c.advertised+c.window
}

// Release counts n received frames as handled.
func (c *Credit) Release(n uint64) { c.released += n }

// Released returns the running total of Release.
func (c *Credit) Released() uint64 { return c.released }

// Due reports whether enough credit has been released since Advertise to be worth a frame in the next write.
func (c *Credit) Due() bool { return c.released-c.advertised >= c.window/8 }

// Urgent reports whether enough credit has been released since Advertise to send it without waiting for other output.
func (c *Credit) Urgent() bool { return c.released-c.advertised > c.window/4 }

// Advertise returns the running total to send to the peer.
func (c *Credit) Advertise() uint64 {
	c.advertised = c.released
	return c.advertised
}
