package device

import (
	"cmp"
	"fmt"
	goruntime "runtime"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// Relaxed calls f on a locked thread in CUDA's relaxed capture mode, and then restores the thread's mode. It makes
// no context current.
//
// In the default mode, an allocation or a query fails while any thread captures a graph in global mode, and it
// also invalidates that capture. Relaxed mode is safe for our calls, because they are never part of a graph.
func (d *Device) Relaxed(f func() error) error {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	before, err := d.cuda.RelaxCapture()
	if err != nil {
		return err
	}
	return cmp.Or(f(), d.cuda.RestoreCapture(before))
}

// CheckStream returns the error that AfterStream and Hold would give for a stream that is capturing.
func (d *Device) CheckStream(stream gpu.Stream) error {
	return d.callOnThisThread(func() error { return d.refuseCapturing(stream) })
}

// refuseCapturing returns an error if the stream is capturing. An event or a wait on such a stream would become
// part of the graph, where we could neither query the event nor release the wait on each replay. The context must
// be current.
func (d *Device) refuseCapturing(stream gpu.Stream) error {
	const advice = "Sluice's operations cannot be part of one, so make this call before or after the capture"
	capturing, err := d.cuda.IsCapturing(cuda.Handle(stream))
	switch {
	case cuda.CodeOf(err) == cuda.CodeCaptureImplicit:
		return fmt.Errorf("%w, through a blocking stream that the default stream waits for; %s", ErrCapturing, advice)
	case capturing:
		return fmt.Errorf("%w; %s", ErrCapturing, advice)
	}
	return err
}

// endForgottenCapture ends a capture that a task has left open on one of our streams. Otherwise the work of later
// tasks would be captured instead of run. CUDA requires this call on the task's own thread.
func (d *Device) endForgottenCapture(stream cuda.Handle) error {
	// The errors are ignored because, if either call fails, the wait for the stream that follows fails too.
	if capturing, _ := d.cuda.IsCapturing(stream); !capturing {
		return nil
	}
	_ = d.cuda.DiscardCapture(stream)
	return fmt.Errorf("the task has returned while %w; that graph was discarded, so end the capture in the task", ErrCapturing)
}
