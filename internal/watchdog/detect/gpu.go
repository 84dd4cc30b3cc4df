package detect

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// gpuErrorDelay is how long a GPU's error waits to be reported. A GPU that falls off its bus gives
// CUDA errors too, and NVML needs a moment to tell the two faults apart.
const gpuErrorDelay = 500 * time.Millisecond

type gpuHistory struct{ fault, uploads, downloads, within, polls, calls stallTimer }

func (d *Detector) checkGPU(now time.Duration, rank int, g snapshot.GPU) {
	h := d.gpus[g.Ordinal]
	if h == nil {
		h = &gpuHistory{}
		d.gpus[g.Ordinal] = h
	}
	add := func(cause watchdog.Cause, stall time.Duration, what string) {
		evidence := fmt.Sprintf("rank %d gpu%d", rank, g.Ordinal)
		if g.UUID != "" {
			evidence += " (" + g.UUID + ")"
		}
		evidence += what
		if g.Xid != 0 {
			evidence += fmt.Sprintf("; its last error was Xid %d", g.Xid)
		}
		d.found = append(d.found, snapshot.Finding{
			Cause: cause, Culprits: []int{rank}, Stalled: stall, Evidence: evidence, Warning: cause == watchdog.GPUStalled && stall < d.timeout,
			GPU: &watchdog.GPUFault{Ordinal: g.Ordinal, UUID: g.UUID, Xid: g.Xid, Error: g.Error, KernelFault: g.KernelFault, StreamHeld: g.Held},
		})
	}
	faultyFor := h.fault.observe(now, g.Error != "", 0)
	if g.Lost {
		add(watchdog.GPULost, 0, " is lost, says NVML")
	} else if faultyFor >= gpuErrorDelay {
		add(watchdog.GPUError, 0, " has a sticky error: "+g.Error)
	}
	if g.Lost || g.Error != "" {
		return
	}
	// Uploads and downloads use copy engines, which work beside kernels. But a kernel may delay a copy within the GPU,
	// which needs its cores, or a driver call such as a free, which may in turn block all other calls.
	behindKernel := g.Computing && g.Calls.Pending && g.Polls.Pending
	const stuckCall = ": a driver call for a copy has not returned"
	inCall := h.polls.observe(now, g.Polls.Pending && !behindKernel, g.Polls.Marks)
	if inCall >= d.warn {
		add(watchdog.GPUStalled, inCall, stuckCall)
	}
	for _, q := range []struct {
		timer   *stallTimer
		work    snapshot.Work
		excused bool
		what    string
	}{
		{&h.uploads, g.Uploads, behindKernel, ": no copy to it finishes"},
		{&h.downloads, g.Downloads, behindKernel, ": no copy from it finishes"},
		{&h.within, g.Within, g.Computing && !g.Idle, ": no copy or fill within it finishes"},
		{&h.calls, g.Calls, g.Computing, ": a driver call has not returned"},
	} {
		stall := q.timer.observe(now, q.work.Pending && !q.excused, q.work.Marks)
		// A copy is pending just before its driver call begins, so its timer expires first. Still blame the call.
		if inCall > stall/2 {
			q.what = stuckCall
		}
		if stall >= d.warn {
			add(watchdog.GPUStalled, stall, q.what)
		}
	}
}

func (r draft) explainGPU(f snapshot.Finding) {
	r.GPU = f.GPU
	switch {
	case f.Cause == watchdog.GPULost:
		r.Advice = []string{"no flag cures this: the GPU needs a reset or its host a reboot; its kernel log has the Xid's details"}
	case f.Cause == watchdog.GPUStalled:
		r.Advice = []string{"look for an Xid in the host's kernel log, and at nvidia-smi for other users of the GPU; if such pauses are expected, raise -wd:timeout"}
		if f.GPU != nil && f.GPU.StreamHeld {
			r.Advice = append(r.Advice, "a stream is held by HoldStream, and a CUDA call that waits for it may be blocking the copies; try without CUDA_MODULE_LOADING=EAGER")
		}
	case f.GPU != nil && f.GPU.KernelFault:
		r.Advice = []string{
			"this is likely the application's: kernels cause such errors, and Sluice launches none",
			"only a new process can use the GPU again; run the program under compute-sanitizer to find the kernel",
		}
	default:
		r.Advice = []string{
			"this is unlikely to be the application's: such errors come from the GPU or its driver",
			"only a new process can use the GPU again; look for an Xid in the host's kernel log",
		}
	}
}
