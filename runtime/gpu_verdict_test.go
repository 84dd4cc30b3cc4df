package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/nvml"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/watchdog"
)

// A fakeSensor gives NVML readings that a test sends to it. A send returns once the GPU's watcher has the reading.
type fakeSensor chan nvml.Reading

func (fakeSensor) NVLinks() int { return -1 }
func (fakeSensor) Close()       {}

func (d fakeSensor) Read(stop <-chan struct{}) (r nvml.Reading) {
	select {
	case r = <-d:
	case <-stop:
	}
	return r
}

// A fakeGPU controls the driver and the sensor of a rank's gpu0.
type fakeGPU struct {
	*gputest.Control
	sensor fakeSensor
}

func sensorJob(t *testing.T, ranks, nodes int, args string) (*job, []fakeGPU) {
	t.Helper()
	gpus := make([]fakeGPU, ranks)
	j, controls := gpuJobOf(t, spec{ranks: ranks, nodes: nodes, args: "-ll:gpu_ids 0 " + args, adjust: func(rank int, env *environment) {
		gpus[rank].sensor = make(fakeSensor)
		env.sensors = func(string) (nvml.Sensor, error) { return gpus[rank].sensor, nil }
	}})
	for rank := range gpus {
		gpus[rank].Control = controls[rank]
	}
	return j, gpus
}

// wantGPUVerdict checks that err comes from a verdict on a rank's gpu0. It then closes the job, and checks the report.
func (j *job) wantGPUVerdict(err error, cause watchdog.Cause, culprit int, phrases ...string) {
	j.t.Helper()
	wantError(j.t, err, ErrGPU, fmt.Sprintf("%s: rank %d gpu0", cause, culprit))
	if report := verdictOf(j.t, err, cause); !slices.Equal(report.Culprits, []int{culprit}) || report.Rerun != "" {
		j.t.Errorf("got %+v, want rank %d blamed and no flags advised", report, culprit)
	}
	j.close()
	printed, verdict := gputest.WithoutAdvice(j.stderr.String()), fmt.Sprintf("cause=%s culprit=%d\n", cause, culprit)
	wantPhrases(j.t, printed, append(phrases, verdict, fmt.Sprintf("rank %d gpu0 (GPU-", culprit))...)
	// On a busy machine, a rank that times out waiting for the reporter prints the same report again.
	if strings.Count(printed, "sluice watchdog:") != strings.Count(printed, verdict) || strings.Contains(printed, "obcount") || strings.Contains(printed, "IPC was refused") {
		j.t.Errorf("want no other cause:\n%s", printed)
	}
}

// stallTimeout is long enough for the set-up on a busy machine.
const stallTimeout = 3 * time.Second

// timeoutFor returns a flag that shortens the timeout, if the cause needs one. A test that calls it must use
// shareCores, not t.Parallel.
func timeoutFor(cause watchdog.Cause) string {
	if cause != watchdog.GPUStalled {
		return ""
	}
	return fmt.Sprint(" -wd:timeout ", stallTimeout)
}

var gpuFaults = map[watchdog.Cause]struct {
	inject func(fakeGPU)
	// inError is a phrase of the copy's error, and inReport a phrase of the report.
	inError, inReport string
}{
	watchdog.GPULost: {func(c fakeGPU) {
		c.sensor <- nvml.Reading{Lost: true, Xid: 79}
		c.FailWith(0, 999)
	}, "Xid 79", "is lost, says NVML; its last error was Xid 79"},
	watchdog.GPUError: {func(c fakeGPU) {
		c.Fail(0)
		// The source of a copy by IPC makes no driver call, so it learns of the error only from NVML.
		c.sensor <- nvml.Reading{Xid: 13}
	}, "CUDA_ERROR_LAUNCH_FAILED (719)", "this is likely the application's"},
	watchdog.GPUStalled: {func(c fakeGPU) { c.Pause() }, "", " it finishes"},
}

func TestEachGPUFaultDuringAThirdPartyCopyGetsItsVerdict(t *testing.T) {
	shareCores(t)
	const source, destination, requester = 1, 2, 0
	for cause := range gpuFaults {
		tests := map[string]func(*testing.T){}
		for path, nodes := range map[string]int{"staged": 3, "ipc": 1} {
			for end, culprit := range map[string]int{"source": source, "destination": destination} {
				if path == "ipc" && culprit == source && cause == watchdog.GPUStalled {
					continue // See TestIPCNeedsNothingOfTheSourcesGPU.
				}
				tests[fmt.Sprintf("%s %s %s", cause, path, end)] = func(t *testing.T) {
					j, gpus := sensorJob(t, 3, nodes, "-gex:obcount 2"+timeoutFor(cause))
					// The staged size is more than the sockets between the two ranks can hold.
					size := map[string]int{"staged": 32 << 20, "ipc": 1 << 20}[path]
					rt, src, dst := j.ranks[requester], j.onGPU(source, size), j.onGPU(destination, size)
					gpus[destination].Pause()
					copied := rt.Copy(bg, dst, src, Label("halo"))
					eventually(t, "the copy reaching its destination", func() bool { return gpus[destination].Counts().Queued > 0 })

					gpuFaults[cause].inject(gpus[culprit])
					if path == "staged" && culprit == source {
						gpus[destination].Resume()
					}
					err := rt.Wait(bg, copied)
					gpus[source].Resume()
					gpus[destination].Resume()
					j.wantGPUVerdict(err, cause, culprit, gpuFaults[cause].inReport)
					wantPhrases(t, err.Error(), `"halo"`, gpuFaults[cause].inError)
				}
			}
		}
		testenv.AtOnce(t, tests)
	}
}

func TestApplicationsKernelIsDistinguishedFromAStall(t *testing.T) {
	// heldCopy returns a function that starts a copy within the GPU. The copy cannot run, as if a kernel used all the
	// cores.
	heldCopy := func(t *testing.T) (*job, fakeGPU, func() Event) {
		j, gpus := sensorJob(t, 1, 1, fmt.Sprint("-wd:timeout ", stallTimeout))
		src, dst := j.onGPU(0, 100), j.onGPU(0, 100)
		gpus[0].Pause()
		return j, gpus[0], func() Event { return j.ranks[0].Copy(bg, dst, src) }
	}
	outlasts := func(j *job, c fakeGPU, copied Event) {
		if !pending(j.ranks[0], copied, stallTimeout+time.Second) {
			j.t.Errorf("the copy ended with %v", j.ranks[0].Wait(bg, copied))
		}
		c.Resume()
		check(j.t, j.ranks[0].Wait(bg, copied))
	}
	t.Setenv("CUDA_MODULE_LOADING", "EAGER")
	testenv.AtOnce(t, map[string]func(*testing.T){
		"a kernel that only NVML sees": func(t *testing.T) {
			j, c, start := heldCopy(t)
			c.sensor <- nvml.Reading{Busy: true}
			outlasts(j, c, start())
		},
		"a task's kernel, without NVML": func(t *testing.T) {
			j, c, start := heldCopy(t)
			rt, app, finishes := j.ranks[0], c.App(0), make(chan func(), 1)
			task := spawnFunc(bg, rt, 0, func(ctx context.Context, _ *Runtime) error {
				stream, _ := TaskStream(ctx)
				finishes <- app.Kernel(uintptr(stream))
				return nil
			}, OnGPU(memoryOf(rt, true)))
			finish := <-finishes
			outlasts(j, c, start())
			if !pending(rt, task, time.Millisecond) {
				t.Error("the task ended before its kernel")
			}
			finish()
			check(t, rt.Wait(bg, task))
		},
		"a stream that waits for the stalled copy": func(t *testing.T) {
			j, c, start := heldCopy(t)
			rt, memory, stream := j.ranks[0], memoryOf(j.ranks[0], true), gpu.Stream(c.App(0).NewStream())
			c.sensor <- nvml.Reading{Idle: true}
			check(t, rt.HoldStream(bg, memory, stream, start()))
			err := rt.Wait(bg, rt.RecordStream(bg, memory, stream))
			c.Resume()
			j.wantGPUVerdict(err, watchdog.GPUStalled, 0, "no copy or fill within it finishes", "a stream is held by HoldStream")
		},
	})
}

// Whichever call meets the fault first, the report is printed before the application gets the error.
func TestEveryUseOfAFailedGPUEndsInTheVerdict(t *testing.T) {
	t.Setenv("CUDA_MODULE_LOADING", "EAGER") // Otherwise HoldStream does not use the GPU.
	task := func(f func(context.Context, fakeGPU)) func(*Runtime, dma.Memory, fakeGPU) error {
		return func(rt *Runtime, memory dma.Memory, c fakeGPU) error {
			return rt.Wait(bg, spawnFunc(bg, rt, 0, func(ctx context.Context, _ *Runtime) error {
				f(ctx, c)
				return errors.New("the launch failed")
			}, OnGPU(memory)))
		}
	}
	failed := func(use func(*Runtime, dma.Memory, fakeGPU) error) func(*Runtime, dma.Memory, fakeGPU) error {
		return func(rt *Runtime, memory dma.Memory, c fakeGPU) error {
			c.Fail(0)
			return use(rt, memory, c)
		}
	}
	tests := map[string]func(*testing.T){}
	for name, use := range map[string]func(*Runtime, dma.Memory, fakeGPU) error{
		"in a task":     task(func(_ context.Context, c fakeGPU) { c.Fail(0) }),
		"before a task": failed(task(func(context.Context, fakeGPU) {})),
		"after a task has returned": func(rt *Runtime, memory dma.Memory, c fakeGPU) error {
			app, queries := c.App(0), c.Counts().EventQueries
			running := spawnFunc(bg, rt, 0, func(ctx context.Context, _ *Runtime) error {
				stream, _ := TaskStream(ctx)
				app.Kernel(uintptr(stream))
				return nil
			}, OnGPU(memory))
			eventually(t, "the wait for the kernel", func() bool { return c.Counts().EventQueries > queries })
			c.Fail(0)
			return rt.Wait(bg, running)
		},
		"Alloc":        failed(func(rt *Runtime, m dma.Memory, _ fakeGPU) error { return errorOf(Alloc[byte](rt, m, 1<<20)) }),
		"AllocPinned":  failed(func(rt *Runtime, m dma.Memory, _ fakeGPU) error { return errorOf(AllocPinned[byte](rt, m, 1)) }),
		"RecordStream": failed(func(rt *Runtime, m dma.Memory, _ fakeGPU) error { return rt.Wait(bg, rt.RecordStream(bg, m, 0)) }),
		"HoldStream":   failed(func(rt *Runtime, m dma.Memory, _ fakeGPU) error { return rt.HoldStream(bg, m, 0) }),
	} {
		tests[name] = func(t *testing.T) {
			j, gpus := sensorJob(t, 1, 1, "-wd:action error")
			err := use(j.ranks[0], j.onGPU(0, 1).Memory(), gpus[0])
			j.wantGPUVerdict(err, watchdog.GPUError, 0)
			wantPhrases(t, err.Error(), "CUDA_ERROR_LAUNCH_FAILED")
		}
	}
	testenv.AtOnce(t, tests)
}

func TestAnErrorThatNoKernelCausesIsNotBlamedOnTheApplication(t *testing.T) {
	t.Parallel()
	const uncorrectableECC = 214
	j, gpus := sensorJob(t, 1, 1, "-wd:action error")
	rt, dst := j.ranks[0], j.onGPU(0, 100)
	gpus[0].FailWith(0, uncorrectableECC)
	j.wantGPUVerdict(rt.Wait(bg, Fill(bg, rt, dst, byte(1))), watchdog.GPUError, 0, "unlikely to be the application's")
}

func TestXidOfAnotherProcessIsNoVerdict(t *testing.T) {
	j, gpus := sensorJob(t, 1, 1, "")
	region := j.onGPU(0, 100)
	records := gpus[0].Counts().EventRecords
	gpus[0].sensor <- nvml.Reading{Xid: 31}
	eventually(t, "a check of the context", func() bool { return gpus[0].Counts().EventRecords > records })
	j.want(j.store(region, testenv.Noise(1, 100)), testenv.Noise(1, 100))
	if status := j.ranks[0].engine.GPUStatus()[0]; status.Xid != 31 || status.Lost || status.Error != "" {
		t.Errorf("%+v", status)
	}
}

func TestGPUThatNeverFinishesIsNotASilentHang(t *testing.T) {
	j, gpus := gpuJob(t, 1, "-wd:timeout 200ms -wd:action error")
	rt, src, dst := j.ranks[0], j.onGPU(0, 8), j.zeros(0, 8)
	gpus[0].Pause()
	err := rt.Wait(bg, rt.Copy(bg, dst, src))
	wantPhrases(t, verdictOf(t, err, watchdog.GPUStalled).String(), "no copy from it finishes")
	if !pending(rt, MemorySafe(err), 20*time.Millisecond) {
		t.Error("memory was called safe while the GPU could still write it")
	}
	gpus[0].Resume()
	check(t, rt.Wait(bg, MemorySafe(err)))
	j.close()
}

// The culprit and rank 0 each have the other's GPU memory open by IPC.
func TestHealthyRanksOutliveEachGPUFault(t *testing.T) {
	shareCores(t)
	const culprit = 1
	tests := map[string]func(*testing.T){}
	for cause, fault := range gpuFaults {
		tests[string(cause)] = func(t *testing.T) {
			j, gpus := sensorJob(t, 3, 1, "-wd:action error"+timeoutFor(cause))
			rt, healthy, doomed := j.ranks[0], j.onGPU(0, dedicatedBytes), j.onGPU(culprit, dedicatedBytes)
			j.copiesBy("gpu-ipc", healthy, doomed)
			j.copiesBy("gpu-ipc", doomed, healthy)
			fault.inject(gpus[culprit])
			err := rt.Wait(bg, rt.Copy(bg, doomed, healthy))
			verdictOf(t, rt.Wait(bg, rt.Copy(bg, doomed, healthy)), cause)

			check(t, rt.Free(healthy))
			j.copiesBy("gpu-ipc", j.onGPU(2, dedicatedBytes), j.onGPU(0, dedicatedBytes))
			gpus[culprit].Resume()
			j.wantGPUVerdict(err, cause, culprit)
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
	j.want(j.store(healthy, testenv.Noise(1, 100)), testenv.Noise(1, 100))
	j.wantGPUVerdict(err, watchdog.GPUError, 0)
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

func TestGPUThatPausesCausesOnlyAWarning(t *testing.T) {
	j, gpus := gpuJob(t, 1, "-wd:action warn -wd:timeout 200ms")
	rt, dst, src := j.ranks[0], j.onGPU(0, 100), j.filled(0, 1, 100)
	gpus[0].Pause()
	copied := rt.Copy(bg, dst, src)
	eventually(t, "the warning", func() bool { return strings.Contains(j.stderr.String(), "looks like gpu-stalled") })
	gpus[0].Resume()
	check(t, rt.Wait(bg, copied))
	j.want(dst, testenv.Noise(1, 100))
	check(t, errors.Join(j.close()...))
}
