package detect

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/watchdog"
)

// faultAfter is how long a GPU's error waits to be reported. A GPU that falls off its
// bus gives CUDA errors too, and NVML needs a moment to tell the two apart.
const faultAfter = 500 * time.Millisecond

type gpuHistory struct{ fault, uploads, downloads, within, polls, calls stillness }

func (d *Detector) judgeGPU(findings []snapshot.Finding, now time.Duration, rank int, g snapshot.GPU) []snapshot.Finding {
	for _, f := range d.examineGPU(now, rank, g) {
		f.GPU = &watchdog.GPUFault{Ordinal: g.Ordinal, UUID: g.UUID, Xid: g.Xid, Error: g.Error, KernelFault: g.KernelFault, StreamHeld: g.Held}
		findings = append(findings, f)
	}
	return findings
}

func (d *Detector) examineGPU(now time.Duration, rank int, g snapshot.GPU) (findings []snapshot.Finding) {
	h := d.gpus[g.Ordinal]
	if h == nil {
		h = &gpuHistory{}
		d.gpus[g.Ordinal] = h
	}
	name, here := fmt.Sprintf("rank %d gpu%d", rank, g.Ordinal), []int{rank}
	if g.UUID != "" {
		name += " (" + g.UUID + ")"
	}
	xid := ""
	if g.Xid != 0 {
		xid = fmt.Sprintf("; its last error was Xid %d", g.Xid)
	}
	switch faulty := h.fault.observe(now, g.Error != "", 0); {
	case g.Lost:
		return []snapshot.Finding{{Cause: watchdog.GPULost, Culprits: here, Evidence: name + " is lost, says NVML" + xid}}
	case faulty >= faultAfter:
		return []snapshot.Finding{{Cause: watchdog.GPUError, Culprits: here, Evidence: name + " has a sticky error: " + g.Error + xid}}
	case g.Error != "":
		return nil
	}
	// Copy engines work beside kernels. But a copy within a GPU may need its cores, and
	// many driver calls wait for them. Such a call, a free for one, may hold up all others.
	heldUp := g.Computing && g.Calls.Pending && g.Polls.Pending
	const stuckCall = "a driver call for a copy has not returned"
	inCall := h.polls.observe(now, g.Polls.Pending && !heldUp, g.Polls.Marks)
	findings = d.judge(findings, inCall, watchdog.GPUStalled, here, "%s: %s%s", name, stuckCall, xid)
	for _, q := range []struct {
		history *stillness
		work    snapshot.Work
		excused bool
		what    string
	}{
		{&h.uploads, g.Uploads, heldUp, "no copy to it finishes"},
		{&h.downloads, g.Downloads, heldUp, "no copy from it finishes"},
		{&h.within, g.Within, g.Computing && !g.Idle, "no copy or fill within it finishes"},
		{&h.calls, g.Calls, g.Computing, "a driver call has not returned"},
	} {
		still := q.history.observe(now, q.work.Pending && !q.excused, q.work.Marks)
		// A copy is pending a moment before the call for it begins, and so runs out of time first.
		if inCall > still/2 {
			q.what = stuckCall
		}
		findings = d.judge(findings, still, watchdog.GPUStalled, here, "%s: %s%s", name, q.what, xid)
	}
	return findings
}

func (r draft) explainGPU(f snapshot.Finding) {
	switch r.GPU = f.GPU; {
	case f.Cause == watchdog.GPULost:
		r.Advice = []string{"no flag cures this: the GPU needs a reset or its host a reboot; its kernel log has the Xid's details"}
	case f.Cause == watchdog.GPUStalled:
		r.Advice = []string{"look for an Xid in the host's kernel log, and at nvidia-smi for other users of the GPU; if such pauses are expected, raise -wd:timeout"}
		if f.GPU != nil && f.GPU.StreamHeld {
			r.Advice = append(r.Advice, "a stream is held by HoldStream, and a CUDA call that waits for it may be in the copies' way; try without CUDA_MODULE_LOADING=EAGER")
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
