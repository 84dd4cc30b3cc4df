package transport

import (
	"slices"
	"sync"
)

// MaxPendingConns is how many callers a listener lets wait: every rank at once, and some strangers.
func MaxPendingConns(ranks int) int { return ranks + 64 }

// A PendingConns holds the callers that have not proved themselves yet, and bounds what they
// cost by dropping the oldest. A rank that is dropped by mistake calls again. The zero
// value is empty, and it is safe for concurrent use.
type PendingConns[T comparable] struct {
	mu      sync.Mutex
	waiting []T // Oldest first.
}

// Enter adds a caller.
func (l *PendingConns[T]) Enter(caller T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, caller)
}

// Leave removes a caller, and reports whether it was still there.
func (l *PendingConns[T]) Leave(caller T) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.Index(l.waiting, caller)
	if at >= 0 {
		l.waiting = slices.Delete(l.waiting, at, at+1)
	}
	return at >= 0
}

// Evict removes all but the newest keep callers, and returns them to be hung up on.
func (l *PendingConns[T]) Evict(keep int) []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	excess := max(len(l.waiting)-keep, 0)
	evicted := slices.Clone(l.waiting[:excess])
	l.waiting = slices.Delete(l.waiting, 0, excess)
	return evicted
}
