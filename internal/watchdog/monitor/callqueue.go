package monitor

import "time"

// A callQueue runs functions that may block, in order, on a goroutine of its own.
type callQueue struct {
	calls chan func()
	// close closes closing, and the goroutine closes ended.
	closing, ended chan struct{}
}

func newCallQueue(capacity int) callQueue {
	q := callQueue{calls: make(chan func(), capacity), closing: make(chan struct{}), ended: make(chan struct{})}
	go func() {
		defer close(q.ended)
		for {
			select {
			case call := <-q.calls:
				call()
			case <-q.closing:
				if len(q.calls) == 0 {
					return
				}
			}
		}
	}()
	return q
}

// add never waits: it drops f if the queue is full. The channel is closed once f has run or been dropped.
func (q callQueue) add(f func()) <-chan struct{} {
	done := make(chan struct{})
	select {
	case q.calls <- func() { f(); close(done) }:
	default:
		close(done)
	}
	return done
}

// close waits for the queued functions, but no longer than the timeout.
func (q callQueue) close(timeout time.Duration) {
	close(q.closing)
	awaitEither(q.ended, nil, &timeout)
}
