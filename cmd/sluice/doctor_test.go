package main

import (
	"flag"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/cli/doctor"
	"github.com/sluice/sluice/internal/testing/gputest"
)

// quickDoctor copies more than one output buffer's worth, and a size that is not a multiple of any buffer size.
const quickDoctor = "doctor -size 300001 -time 1ms"

// outcomes returns each check's path and baseline, or the reason why the check failed or was skipped.
func outcomes(t *testing.T, report doctor.Report) map[string]string {
	t.Helper()
	got := map[string]string{}
	for _, c := range report.Checks {
		if c.Status != doctor.Verified {
			got[c.Name] = string(c.Status) + ": " + c.Reason
			continue
		}
		if c.From == "" {
			continue
		}
		raw := c.Baseline.BytesPerSecond
		if c.BytesPerSecond <= 0 || raw <= 0 || c.Ratio != c.BytesPerSecond/raw {
			t.Errorf("the figures do not add up in %+v", c)
		}
		against := []string{c.Baseline.Name}
		if c.Stages != nil {
			against = nil
		}
		for _, stage := range c.Stages {
			against = append(against, stage.Name)
			if stage.BytesPerSecond < raw || !slices.Contains(c.Stages, c.Baseline) {
				t.Errorf("the baseline is not the slowest stage in %+v", c)
			}
		}
		got[c.Name] = c.Path + " against " + strings.Join(against, ", ")
	}
	return got
}

var (
	hostOutcomes = map[string]string{
		"host, within a rank":     "memcpy against memcpy",
		"host, within a node":     "mapped against memcpy",
		"attached, within a node": "shm against memcpy",
		"host, across nodes":      "tcp against memcpy",
	}
	oneGPUOutcomes = map[string]string{
		"pageable host to GPU":       "host-gpu against cuMemcpyAsync",
		"GPU to pageable host":       "host-gpu against cuMemcpyAsync",
		"pinned host to GPU":         "host-gpu against cuMemcpyAsync",
		"GPU to pinned host":         "host-gpu against cuMemcpyAsync",
		"GPU, in-device":             "gpu against cuMemcpyAsync",
		"GPU to GPU, within a rank":  "skipped: no rank can see two GPUs",
		"GPU to GPU, within a node":  "gpu-ipc against cuMemcpyAsync",
		"GPU to host, within a node": "staged-shm against device-to-host, host over shm",
		"GPU to GPU, across nodes":   "staged-tcp against device-to-host, host over tcp, host-to-device",
	}
)

// wantOutcomes checks the report against the union of the maps in want. Later maps override earlier ones.
func wantOutcomes(t *testing.T, report doctor.Report, want ...map[string]string) {
	t.Helper()
	all, got := map[string]string{}, outcomes(t, report)
	for _, some := range want {
		maps.Copy(all, some)
	}
	for name, outcome := range all {
		if got[name] != outcome {
			t.Errorf("%s: got %q, want %q", name, got[name], outcome)
		}
	}
}

func TestDoctorTakesEveryPathOfTheJob(t *testing.T) {
	const oneNode, oneRank, noSHM = "skipped: the job has one node", "skipped: no node has two ranks", "skipped: -ll:networks leaves out shm, so ranks do not share memory"
	for _, c := range []struct {
		name, line, gpus string
		differences      map[string]string
	}{
		{"one GPU", quickDoctor, "1", nil},
		{"two GPUs", quickDoctor, "2", map[string]string{"GPU to GPU, within a rank": "gpu-peer against cuMemcpyAsync"}},
		{"under a launcher", "run -n 2 -- SELF " + quickDoctor, "2", map[string]string{
			"GPU to GPU, within a rank": "skipped: no rank has two GPUs; give each two with -ll:gpu 2",
			"host, across nodes":        oneNode, "GPU to GPU, across nodes": oneNode,
		}},
		{"a rank to a node", quickDoctor + " -n 2", "1", map[string]string{
			"host, within a node": oneRank, "attached, within a node": oneRank, "GPU to GPU, within a node": oneRank, "GPU to host, within a node": oneRank,
		}},
		{"without shm", quickDoctor + " -ll:networks tcp", "1", map[string]string{
			"host, within a node": noSHM, "GPU to GPU, within a node": noSHM,
			"attached, within a node": "tcp against memcpy", "GPU to host, within a node": "staged-tcp against device-to-host, host over tcp",
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			report := decode[doctor.Report](t, sluice(t, c.line+" -json").with(standIn(t)...).with(gputest.GPUsEnv+"="+c.gpus).succeeds())
			wantOutcomes(t, report, hostOutcomes, oneGPUOutcomes, c.differences)
			if !report.OK || len(report.Checks) != len(hostOutcomes)+len(oneGPUOutcomes)+1 {
				t.Errorf("got %+v", report)
			}
		})
	}
}

func TestDoctorPrintsWhatItFound(t *testing.T) {
	stdout := sluice(t, quickDoctor+" -gex:obcount 5").with(standIn(t)...).under("prlimit", "--nofile=700", "--memlock=65536").succeeds()
	for _, pattern := range []string{
		`^node +0, on .* \(ranks 0-1\)\n +1, on .* \(rank 2\)$`,
		`^driver +the driver supports CUDA \d+\.\d+$`,
		`gpu0: .*, 16 GiB, GPU-[-0-9a-f]+$`,
		`gpu1: PCI \S+, NUMA node \w+, active NVLinks 4, peer access to gpu0$`,
		`^GPUs used +gpu0 gpu1$`,
		`^transports +shm\n +tcp: 127\.0\.0\.1\n +no ucx: (there is no active RDMA port|the job runs on one host)`,
		`^limits +cores \d+, .* descriptors 700, locked memory 64 KiB`,
		`^pool +5 output buffers of 256 KiB$`,
		`^main tcp +0 -> 2 +lo +127\.0\.0\.1:\d+ +127\.0\.0\.1:\d+ +\S+\nbulk tcp +0 -> 2 +lo +127\.0\.0\.1:\d+ +127\.0\.0\.1:\d+ +[\d.]+$`,
		`^GPU to GPU, within a node +0 gpu0 -> 1 gpu1 +gpu-ipc( +[\d.]+){3}  cuMemcpyAsync$`,
		`^  stages: device-to-host [\d.]+, host over tcp [\d.]+, host-to-device [\d.]+$`,
		`^every rank and GPU +verified: 293.0 KiB was copied to each memory of each rank, 9 in all$`,
		`^14 verified, 0 failed, 0 skipped\n\z`,
	} {
		find(t, stdout, pattern)
	}
}

func TestDoctorUsesTheBaselineOfTheFallbackPath(t *testing.T) {
	stdout, stderr := sluice(t, quickDoctor).with(standIn(t)...).with(gputest.RefuseIPCEnv + "=1").exits(0)
	find(t, stdout, `^GPU to GPU, within a node .* staged-shm .*\n  stages: device-to-host .*, host over shm .*, host-to-device .*\n  Sluice could not use gpu-ipc and fell back`)
	find(t, stderr, `CUDA IPC was refused.*801`)
}

func TestDoctorContinuesAfterAFailure(t *testing.T) {
	// The GPU has room for the source or the destination, but not for both.
	stdout, _ := sluice(t, "doctor -size 3MiB -time 1ms -ll:gpu 1 -ll:fsize 5").with(standIn(t)...).exits(1)
	find(t, stdout, `^GPU, in-device .* FAILED: .*-ll:fsize`)
	find(t, stdout, `^12 verified, 1 failed, 1 skipped\n\z`)
}

func TestDoctorJSONHasNoNulls(t *testing.T) {
	for flags, empty := range map[string]string{"": `"peers":\[\]`, "-ll:gpu 0": `"gpus":\[\],"visible_gpus":\[\],"no_gpu":"-ll:gpu 0 asks`} {
		stdout := sluice(t, quickDoctor+" -json -n 1 "+flags).with(standIn(t)...).with(gputest.GPUsEnv + "=1").succeeds()
		find(t, stdout, empty)
		if strings.Contains(stdout, "null") {
			t.Errorf("got %s", stdout)
		}
	}
}

func TestDoctorNoticesWrongBytes(t *testing.T) {
	const corrupt = "failed: the bytes that arrived are not those that were sent"
	stdout, _ := sluice(t, quickDoctor+" -json").with(standIn(t)...).with(gputest.GPUsEnv+"=1", gputest.ShortEnv+"=1:16").exits(1)
	report := decode[doctor.Report](t, stdout)
	wantOutcomes(t, report, hostOutcomes, oneGPUOutcomes, map[string]string{
		"GPU to GPU, within a node": corrupt,
		"every rank and GPU": "failed: rank 0 gpu0 -> rank 1 gpu0: the bytes that arrived are not those that were sent; " +
			"rank 1 gpu0 -> rank 2 host: the bytes that arrived are not those that were sent; " +
			"rank 1 gpu0 -> rank 2 gpu0: the bytes that arrived are not those that were sent",
	})
	if report.OK {
		t.Error("the report is OK")
	}
}

func TestDoctorReachesEveryGPUOfTheMachine(t *testing.T) {
	stdout := sluice(t, quickDoctor+" -n 2").with(standIn(t)...).with(gputest.GPUsEnv + "=5").succeeds()
	find(t, stdout, `^GPUs used +gpu0 gpu1 gpu2 \(rank 0\)\n +gpu3 gpu4 gpu0 \(rank 1\)$`)
	find(t, stdout, `^every rank and GPU +verified: .* 8 in all$`)
}

var noCgo = flag.Bool("nocgo", false, "also test a build without cgo")

func TestWithoutAGPUAllElseRunsAndDoctorSaysWhy(t *testing.T) {
	for _, c := range []struct {
		name, reason string
		prepare      func(t *testing.T) func(*invocation) *invocation
	}{
		// On a machine that has a driver, the test hides the GPUs instead.
		{"no driver", `libcuda.so.1: cannot open|the driver sees no GPU`, func(*testing.T) func(*invocation) *invocation {
			return func(c *invocation) *invocation { return c }
		}},
		{"NVIDIA's stub", `NVIDIA's link-time stub, not a driver`, func(t *testing.T) func(*invocation) *invocation {
			env := "LD_LIBRARY_PATH=" + filepath.Dir(gputest.StubLibrary(t))
			return func(c *invocation) *invocation { return c.with(env) }
		}},
		{"no cgo", `built without cgo.* CGO_ENABLED=1`, func(t *testing.T) func(*invocation) *invocation {
			if !*noCgo {
				t.Skip("this compiles every dependency a second time; ask for it with -nocgo")
			}
			program, env := filepath.Join(t.TempDir(), "sluice"), standIn(t)
			t.Setenv("CGO_ENABLED", "0")
			goTool(t, "build", stripped, "-o", program, ".")
			return func(c *invocation) *invocation {
				c.Path, c.Args[0] = program, program
				return c.with(env...)
			}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			withoutGPU := c.prepare(t)
			stdout := withoutGPU(sluice(t, quickDoctor)).succeeds()
			find(t, stdout, `^GPUs +no usable GPU: .*(?:`+c.reason+`)`)
			find(t, stdout, `^GPU, in-device +skipped: no rank has a GPU$`)
			find(t, stdout, `^5 verified, 0 failed, 9 skipped\n\z`)

			withoutGPU(sluice(t, "bench pingpong -time 1ms")).succeeds()
			stdout, stderr := withoutGPU(sluice(t, "bench copy -mem gpu")).exits(1)
			find(t, stderr, `^sluice: rank 0: -mem gpu: .*(?:`+c.reason+`).*; leave out -mem`)
			if stdout != "" {
				t.Errorf("standard output has %q", stdout)
			}
		})
	}
}
