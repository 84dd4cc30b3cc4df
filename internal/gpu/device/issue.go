package device

import (
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// issue puts a transfer on a stream, in as few calls as the driver allows. It may
// refuse any pitch that it did not choose itself, so each form has a simpler one to
// fall back on.
//
// It refuses a transfer that overruns its allocation with the same code as a pitch.
// Starting from the end gets that one refused again before any byte moves.
func (w *worker) issue(t Transfer, stream cuda.Handle) error {
	if t.slices > 1 && t.Rows == 1 {
		t = t.turned()
	}
	switch {
	case t.slices > 1:
		return w.issueSlices(t, stream)
	case t.Rows > 1:
		return w.issueRows(t, stream)
	case t.Kind == Fill:
		return w.issueWhole(t, stream)
	case t.Kind == HostToDevice:
		return w.cuda.CopyHtoD(t.Dst, t.Src, t.Width, stream)
	case t.Kind == DeviceToHost:
		return w.cuda.CopyDtoH(t.Dst, t.Src, t.Width, stream)
	}
	return w.cuda.CopyDtoD(t.Dst, t.Src, t.Width, stream)
}

// turned swaps rows and slices.
func (t Transfer) turned() Transfer {
	t.Rows, t.slices = t.slices, t.Rows
	t.DstPitch, t.dstSlicePitch = t.dstSlicePitch, t.DstPitch
	t.SrcPitch, t.srcSlicePitch = t.srcSlicePitch, t.SrcPitch
	return t
}

// issueWhole queues a fill or a strided copy with one driver call.
func (w *worker) issueWhole(t Transfer, stream cuda.Handle) error {
	if t.Kind == Fill {
		return w.cuda.Memset(t.Dst, t.DstPitch, t.Value, t.Unit, t.Width, t.Rows, stream)
	}
	dst := cuda.Rows{Start: t.Dst, Pitch: t.DstPitch, OnHost: t.Kind == DeviceToHost}
	src := cuda.Rows{Start: t.Src, Pitch: t.SrcPitch, OnHost: t.Kind == HostToDevice}
	if t.slices > 1 {
		dst.Height, src.Height = t.dstSlicePitch/t.DstPitch, t.srcSlicePitch/t.SrcPitch
	}
	return w.cuda.CopyRows(dst, src, t.Width, t.Rows, t.slices, stream)
}

func (w *worker) pitchesFit(t Transfer) bool {
	return max(t.DstPitch, t.SrcPitch) <= w.info.MaxPitchBytes
}

func (w *worker) issueSlices(t Transfer, stream cuda.Handle) error {
	// To the driver, slices are a whole number of rows apart.
	stacked := func(pitch, slicePitch int64) bool {
		return pitch > 0 && slicePitch%pitch == 0 && slicePitch/pitch >= t.Rows
	}
	if t.Kind != Fill && w.pitchesFit(t) && stacked(t.DstPitch, t.dstSlicePitch) && stacked(t.SrcPitch, t.srcSlicePitch) {
		if err := w.issueWhole(t, stream); cuda.CodeOf(err) != cuda.CodeInvalidValue {
			return err
		}
	}
	if turned := t.turned(); w.pitchesFit(turned) && (t.Rows < t.slices || !w.pitchesFit(t)) {
		t = turned
	}
	for slice := t.slices - 1; slice >= 0; slice-- {
		one := t
		one.slices, one.Dst, one.Src = 1, t.Dst+gpu.Pointer(slice*t.dstSlicePitch), t.Src+gpu.Pointer(slice*t.srcSlicePitch)
		if err := w.issue(one, stream); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) issueRows(t Transfer, stream cuda.Handle) error {
	if w.pitchesFit(t) {
		if err := w.issueWhole(t, stream); cuda.CodeOf(err) != cuda.CodeInvalidValue {
			return err
		}
	}
	for row := t.Rows - 1; row >= 0; row-- {
		one := t
		one.Rows, one.Dst, one.Src = 1, t.Dst+gpu.Pointer(row*t.DstPitch), t.Src+gpu.Pointer(row*t.SrcPitch)
		if err := w.issue(one, stream); err != nil {
			return err
		}
		// Millions of rows are slow, but they are no stall.
		w.health.queues[w.issuing].steps.Add(1)
		w.health.queues[workerQueue].steps.Add(1)
	}
	return nil
}
