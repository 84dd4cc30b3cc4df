package device

import (
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/cuda"
)

// issue queues a transfer on a stream, in as few calls as the driver allows. The driver may refuse any pitch that
// it did not choose itself, so a 3-D copy falls back to 2-D copies, and a 2-D copy to single rows.
//
// The driver gives the same error for a transfer that overruns its allocation. The fallbacks therefore start with the
// last slice or row, so that such a transfer is refused again before any byte moves.
func (w *worker) issue(t Transfer, stream cuda.Handle) error {
	if t.slices > 1 && t.Rows == 1 {
		t = t.transposed()
	}
	switch {
	case t.slices > 1:
		return w.issueSlices(t, stream)
	case t.Rows > 1:
		return w.issueRows(t, stream)
	case t.Kind == Fill:
		return w.issueOneCall(t, stream)
	case t.Kind == HostToDevice:
		return w.cuda.CopyHtoD(t.Dst, t.Src, t.Width, stream)
	case t.Kind == DeviceToHost:
		return w.cuda.CopyDtoH(t.Dst, t.Src, t.Width, stream)
	}
	return w.cuda.CopyDtoD(t.Dst, t.Src, t.Width, stream)
}

// transposed swaps rows and slices.
func (t Transfer) transposed() Transfer {
	t.Rows, t.slices = t.slices, t.Rows
	t.DstPitch, t.dstSlicePitch = t.dstSlicePitch, t.DstPitch
	t.SrcPitch, t.srcSlicePitch = t.srcSlicePitch, t.SrcPitch
	return t
}

// issueOneCall queues a fill or a strided copy with one driver call.
func (w *worker) issueOneCall(t Transfer, stream cuda.Handle) error {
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
	// The driver needs slices to be a whole number of rows apart.
	stacked := func(pitch, slicePitch int64) bool {
		return pitch > 0 && slicePitch%pitch == 0 && slicePitch/pitch >= t.Rows
	}
	if t.Kind != Fill && w.pitchesFit(t) && stacked(t.DstPitch, t.dstSlicePitch) && stacked(t.SrcPitch, t.srcSlicePitch) {
		if err := w.issueOneCall(t, stream); cuda.CodeOf(err) != cuda.CodeInvalidValue {
			return err
		}
	}
	if transposed := t.transposed(); w.pitchesFit(transposed) && (t.Rows < t.slices || !w.pitchesFit(t)) {
		t = transposed
	}
	for slice := t.slices - 1; slice >= 0; slice-- {
		one := t
		one.slices = 1
		one.Dst, one.Src = t.Dst+gpu.Pointer(slice*t.dstSlicePitch), t.Src+gpu.Pointer(slice*t.srcSlicePitch)
		if err := w.issue(one, stream); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) issueRows(t Transfer, stream cuda.Handle) error {
	if w.pitchesFit(t) {
		if err := w.issueOneCall(t, stream); cuda.CodeOf(err) != cuda.CodeInvalidValue {
			return err
		}
	}
	for row := t.Rows - 1; row >= 0; row-- {
		one := t
		one.Rows = 1
		one.Dst, one.Src = t.Dst+gpu.Pointer(row*t.DstPitch), t.Src+gpu.Pointer(row*t.SrcPitch)
		if err := w.issue(one, stream); err != nil {
			return err
		}
		// Count each row as progress, so that the watchdog does not take millions of rows for a stall.
		w.health.queues[w.issuing].steps.Add(1)
		w.health.queues[workerQueue].steps.Add(1)
	}
	return nil
}
