package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

func (h hangs) gpuFaultIsNamed(t *testing.T) {
	const hang, timeout = gputest.HangEnv + "=", "-wd:timeout 3s"
	tests := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		nodes              int
		fault, args        string
		cause              watchdog.Cause
		culprit, statement string
	}{
		"lost":  {3, gputest.LostEnv + "=1:0:200", "", watchdog.GPULost, "1", ` is lost, says NVML`},
		"error": {3, gputest.FailEnv + "=2:700:100", "", watchdog.GPUError, "2", ` has a sticky error: \w+: CUDA_ERROR_ILLEGAL_ADDRESS \(700\)`},

		"a copy call never returns": {3, hang + "1:cuMemcpyDtoHAsync_v2:100", timeout, watchdog.GPUStalled, "1", `: a driver call for a copy has not returned`},
		"a context never opens":     {3, hang + "0:cuDevicePrimaryCtxRetain:0", timeout, watchdog.GPUStalled, "0", `: a driver call has not returned`},
		"an allocation never ends":  {3, hang + "2:cuMemAlloc_v2:0", timeout, watchdog.GPUStalled, "2", `: a driver call has not returned`},
		"an IPC handle never opens": {1, hang + "2:cuIpcOpenMemHandle_v2:0", timeout, watchdog.GPUStalled, "2", `: a driver call has not returned`},
	} {
		tests[name] = func(t *testing.T) {
			job := h.command(t, 3, c.nodes, "gpu -ll:gpu_ids 0 "+c.args).with(standIn(t)...).with(c.fault)
			// The copies continue until standard input is closed.
			_, err := job.StdinPipe()
			testenv.Check(t, err)
			_, stderr := job.exits(70)
			checkVerdict(t, stderr, c.cause, c.culprit, `^  rank `+c.culprit+` gpu0 \(GPU-[0-9a-f-]{36}\)`+c.statement)
		}
	}
	testenv.AtOnce(t, tests)
}

func (h hangs) jobGoesOnWithoutNVML(t *testing.T) {
	library := gputest.Library(t)
	testenv.Check(t, os.Remove(gputest.NVML(library)))
	_, stderr := h.command(t, 3, 1, "gpu").with("LD_LIBRARY_PATH=" + filepath.Dir(library)).exits(0)
	find(t, stderr, `cannot watch all of the GPUs' health.*a lost GPU will be reported as gpu-error or gpu-stalled`)
	if strings.Count(stderr, "\n") != 1 {
		t.Errorf("want one notice for the job:\n%s", stderr)
	}
}
