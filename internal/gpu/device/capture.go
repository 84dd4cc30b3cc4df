package device

import (
	"cmp"
	"fmt"
	goruntime "runtime"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// Relaxed calls f on a locked thread in CUDA's relaxed capture mode, and then restores the
// thread's mode. It makes no context current.
//
// In the default mode, an allocation or a query fails while any thread captures a graph in
// global mode, and invalidates that capture. Our calls are never part of such a graph.
func (d *Device) Relaxed(f func() error) error {
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	before, err := d.cuda.RelaxCapture()
	if err != nil {
		return err
	}
	return cmp.Or(f(), d.cuda.RestoreCapture(before))
}

// CheckStream returns the error that Follow and Hold would give for a stream that is capturing.
func (d *Device) CheckStream(stream gpu.Stream) error {
	return d.callHere(func() error { return d.refuseCapturing(stream) })
}

// refuseCapturing needs the context. An event or a wait on a capturing stream would become
// part of the graph, where we could not query the one or open the other for each replay.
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

// endForgottenCapture ends a capture that a task has left on one of our streams, which
// would swallow the work of later tasks. Only the task's own thread can do that.
func (d *Device) endForgottenCapture(stream cuda.Handle) error {
	// If either call fails, so does the wait for the stream that follows.
	if capturing, _ := d.cuda.IsCapturing(stream); !capturing {
		return nil
	}
	_ = d.cuda.DiscardCapture(stream)
	return fmt.Errorf("the task has returned while %w; that graph was discarded, so end the capture in the task", ErrCapturing)
}
