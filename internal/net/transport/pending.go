package transport

import (
	"slices"
	"sync"
)

// MaxPendingConns is how many unauthenticated connections a listener keeps: one for every rank, and some to spare.
func MaxPendingConns(ranks int) int { return ranks + 64 }

// PendingConns holds the connections that have not authenticated yet. It bounds their cost by dropping the oldest, and
// a rank that is dropped dials again. The zero value is empty, and it is safe for concurrent use.
type PendingConns[T comparable] struct {
	mu      sync.Mutex
	waiting []T // Oldest first.
}

// Enter adds a connection.
func (l *PendingConns[T]) Enter(conn T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, conn)
}

// Leave removes a connection, and reports false if it had been removed already.
func (l *PendingConns[T]) Leave(conn T) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.Index(l.waiting, conn)
	if at >= 0 {
		l.waiting = slices.Delete(l.waiting, at, at+1)
	}
	return at >= 0
}

// Evict removes all but the newest keep connections, and returns them for the caller to close.
func (l *PendingConns[T]) Evict(keep int) []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	excess := max(len(l.waiting)-keep, 0)
	evicted := slices.Clone(l.waiting[:excess])
	l.waiting = slices.Delete(l.waiting, 0, excess)
	return evicted
}
