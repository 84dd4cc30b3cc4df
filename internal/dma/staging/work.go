package staging

import (
	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/ops"
	"github.com/sluice/sluice/internal/dma/datapath"
)

// maxLockedBytes is the largest chunk that is packed or combined while holding the rank's lock.
const maxLockedBytes = 32 << 10

// hostWork is the packing or the arithmetic of the reducer's turn, while that runs without the lock. It implements
// progress.Job.
type hostWork struct {
	env *datapath.Env
	run func() *fault.Error
	// err is the result of run, or ErrClosed if that has not been called. done is nil unless the work is unfinished.
	err  *fault.Error
	done func(*fault.Error)
}

// compute calls run, which works on a chunk of operands during a turn, and then passes its result to done. Unless the
// chunk is small, run is called later and without the lock.
func (s *Stager) compute(operands []byte, run func() *fault.Error, done func(*fault.Error)) {
	switch w := &s.reducer.work; {
	case s.env.Closing:
		done(ops.ErrClosed)
	case len(operands) <= maxLockedBytes:
		done(run())
	default:
		w.run, w.err, w.done = run, ops.ErrClosed, done
		s.env.Node.Defer(w)
		s.env.Node.WakePoller()
	}
}

func (w *hostWork) Run() {
	if w.env.SpaceUsers.Enter() {
		defer w.env.SpaceUsers.Leave()
		w.err = w.run()
	}
}

// Done may be called again, because Close finishes the work that no poll has run.
func (w *hostWork) Done() {
	if done := w.done; done != nil {
		w.run, w.done = nil, nil
		done(w.err)
	}
}
