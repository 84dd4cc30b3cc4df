package epoll

// Descriptor returns the set itself, for a library to add descriptors of its own to.
// Such a set only rings, and is never polled.
func (s *Set) Descriptor() int { return s.inner }
