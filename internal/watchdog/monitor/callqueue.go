package monitor

import "time"

// errands runs functions that may block, in order, and never makes its caller wait.
type errands struct {
	queue chan errand
	// close closes closing, and the goroutine closes ended.
	closing, ended chan struct{}
}

type errand struct {
	run  func()
	done chan struct{}
}

// newErrands drops what comes while backlog others are waiting.
func newErrands(backlog int) errands {
	e := errands{queue: make(chan errand, backlog), closing: make(chan struct{}), ended: make(chan struct{})}
	go func() {
		defer close(e.ended)
		for {
			select {
			case next := <-e.queue:
				next.run()
				close(next.done)
			case <-e.closing:
				if len(e.queue) == 0 {
					return
				}
			}
		}
	}()
	return e
}

// add returns a channel that is closed once f has run or been dropped.
func (e errands) add(f func()) <-chan struct{} {
	next := errand{run: f, done: make(chan struct{})}
	select {
	case e.queue <- next:
	default:
		close(next.done)
	}
	return next.done
}

// close gives up on a function that stays blocked.
func (e errands) close(patience time.Duration) {
	close(e.closing)
	awaitEither(e.ended, nil, &patience)
}
