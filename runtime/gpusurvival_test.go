package runtime

import (
	"errors"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// The culprit has another rank's memory open, and its own is open on that rank.
func TestHealthyRanksOutliveEachGPUFault(t *testing.T) {
	shareCores(t)
	const culprit = 1
	tests := map[string]func(*testing.T){}
	for cause, fault := range gpuFaults {
		tests[string(cause)] = func(t *testing.T) {
			j, boards := watchedJob(t, 3, 1, "-wd:action error"+timeoutFor(cause))
			rt, healthy, doomed := j.ranks[0], j.onGPU(0, aloneBytes), j.onGPU(culprit, aloneBytes)
			j.copiesBy("gpu-ipc", healthy, doomed)
			j.copiesBy("gpu-ipc", doomed, healthy)
			fault.strike(boards[culprit])
			err := rt.Wait(bg, rt.Copy(bg, doomed, healthy))
			verdictOf(t, rt.Wait(bg, rt.Copy(bg, doomed, healthy)), cause)

			check(t, rt.Free(healthy))
			j.copiesBy("gpu-ipc", j.onGPU(2, aloneBytes), j.onGPU(0, aloneBytes))
			boards[culprit].Resume()
			j.blamesGPU(err, cause, culprit)
		}
	}
	testenv.AtOnce(t, tests)
}

func TestARanksOtherGPUOutlivesAnError(t *testing.T) {
	t.Parallel()
	j, gpus := gpuJob(t, 1, "-wd:action error")
	rt, doomed := j.ranks[0], j.onGPU(0, 100)
	healthy := must(Alloc[byte](rt, must(rt.GPUMemories())[1], 100))
	gpus[0].Fail(0)
	err := rt.Wait(bg, rt.Copy(bg, doomed, healthy))
	j.want(j.store(healthy, noise(1, 100)), noise(1, 100))
	j.blamesGPU(err, watchdog.GPUError, 0)
}

func TestEachOfARanksGPUsGetsAVerdictOfItsOwn(t *testing.T) {
	t.Parallel()
	j, gpus := gpuJob(t, 1, "-wd:action error")
	defer j.abandon()
	rt, src := j.ranks[0], j.filled(0, 1, 100)
	for ordinal, memory := range must(rt.GPUMemories()) {
		dst := must(Alloc[byte](rt, memory, 100))
		gpus[0].Fail(ordinal)
		if report := verdictOf(t, rt.Wait(bg, rt.Copy(bg, dst, src)), watchdog.GPUError); report.GPU.Ordinal != ordinal {
			t.Errorf("gpu%d failed, and the report is:\n%v", ordinal, report)
		}
	}
}

func TestAGPUThatPausesOnlyDrawsAWarning(t *testing.T) {
	j, gpus := gpuJob(t, 1, "-wd:action warn -wd:timeout 200ms")
	rt, dst, src := j.ranks[0], j.onGPU(0, 100), j.filled(0, 1, 100)
	gpus[0].Pause()
	copied := rt.Copy(bg, dst, src)
	eventually(t, "the warning", func() bool { return strings.Contains(j.stderr.String(), "looks like gpu-stalled") })
	gpus[0].Resume()
	check(t, rt.Wait(bg, copied))
	j.want(dst, noise(1, 100))
	check(t, errors.Join(j.close()...))
}
