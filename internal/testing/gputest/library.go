// Package gputest provides stand-ins for NVIDIA's driver library and for NVML, which tests load in
// place of the real ones. They are written in C (testdata/standin, testdata/nvml), and say nothing about speed.
// A test gets a copy from [Library] (library.go, build.go), injects faults and reads counts through
// a [Control] (control.go), and makes an application's own CUDA calls through an [App] (app.go).
//
// The stand-in driver is as strict as the driver's documentation allows:
//
//   - The host faults on a device pointer, and new device memory is not zero.
//   - Copies run later, on another thread, and read their source only then.
//   - A call fails without a current context, or with another context's handle.
//   - A copy is refused if it leaves its allocation, or lies partly in pinned
//     memory. So is a pitch below the width or above [MaxPitchBytes], and one
//     between devices that is not a multiple of 4.
//   - Memory that queued work still uses cannot be freed or unpinned (401).
//   - A free waits while a kernel or a value wait holds a stream of its GPU, and
//     is refused while an importer has the memory open. Addresses are reused.
//   - Each copy of the library stands for a process: it can open the IPC handles
//     of any other, in this process or not, but not its own.
//   - While a stream captures a graph in global mode, a call that allocates, frees,
//     maps, pins, queries or waits fails (900) and invalidates the capture, unless
//     its thread is in relaxed mode. An event recorded there cannot be queried (907).
//   - Work that was queued before an RDMA write arrived misses it, unless it is flushed.
//   - What it does not model is refused (801), never ignored.
package gputest

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// The stand-in reads these variables when it is first initialized. Tests in
// the same process can use [Control.Configure] instead.
const (
	// GPUsEnv is the number of GPUs, from 0 to 64. The default is 2.
	GPUsEnv = "SLUICE_STANDIN_GPUS"
	// MemoryEnv is each GPU's memory in bytes. The default is 16 GiB, of which
	// only what is written takes room.
	MemoryEnv = "SLUICE_STANDIN_MEMORY"
)

// These variables inject faults into real processes. A value that starts with a rank affects only the process with
// that SLUICE_RANK, which defaults to 0. A malformed value ends the process.
const (
	// FailEnv is "RANK:CODE:N". After N copies, the next one is accepted and
	// its GPU gets the sticky error CODE.
	FailEnv = "SLUICE_STANDIN_FAIL"
	// HangEnv is "RANK:SYMBOL:N". After N calls of SYMBOL, every later call of it blocks.
	HangEnv = "SLUICE_STANDIN_HANG"
	// LostEnv is "RANK:ORDINAL:MILLISECONDS". That long after the process first
	// registers for the events of the GPU with that CUDA ordinal, or asks for its
	// utilization, NVML reports Xid 79, and from then on that the GPU is lost.
	// The driver does not notice.
	LostEnv = "SLUICE_STANDIN_LOST"
	// ShortEnv is "RANK:N". Every copy whose rows have more than N bytes leaves
	// out the last N of each, and reports success.
	ShortEnv = "SLUICE_STANDIN_SHORT"
	// RefuseIPCEnv, if 1, does what [Control.RefuseIPC] does, on every rank.
	RefuseIPCEnv = "SLUICE_STANDIN_REFUSE_IPC"
)

// MaxPitchBytes is the largest pitch that the stand-in's 2-D and 3-D copies take.
const MaxPitchBytes = 1 << 20

// Library returns the path of a new copy of the stand-in driver, which is removed when the test ends. Each copy
// has its own GPUs and state, so tests may run in parallel. The file is named libcuda.so.1, and its directory
// holds only it and the stand-in NVML, so the directory can be a subprocess's LD_LIBRARY_PATH.
func Library(tb testing.TB) string {
	tb.Helper()
	if !haveCgo {
		testenv.Missing(tb, "this test needs cgo to load the stand-in GPU driver")
	}
	testenv.Program(tb, "gcc")
	library := filepath.Join(tb.TempDir(), "libcuda.so.1")
	install(tb, library, driverImage)
	install(tb, NVML(library), nvmlImage)
	// Registered here, this runs after the clean-ups of whatever uses the library.
	tb.Cleanup(func() { endApp(library) })
	return library
}

// NVML returns the path of the stand-in NVML beside library, a path from
// [Library]. It has the number of GPUs that [GPUsEnv] gives, with the driver's
// UUIDs but in the opposite order. Each has 6 NVLinks, of which 4 are active.
func NVML(library string) string { return filepath.Join(filepath.Dir(library), "libnvidia-ml.so.1") }

// OmitFromNVML replaces the NVML beside library with one that lacks symbol, such as "nvmlEventSetWait_v2", as an
// older version would. Call it before anything loads that NVML.
func OmitFromNVML(tb testing.TB, library, symbol string) {
	tb.Helper()
	install(tb, NVML(library), func() ([]byte, error) { return nvmlImageWithout(symbol) })
}

func install(tb testing.TB, path string, build func() ([]byte, error)) {
	tb.Helper()
	image, err := build()
	if err != nil {
		tb.Fatalf("building the stand-in %s: %v", filepath.Base(path), err)
	}
	if err := os.WriteFile(path, image, 0o600); err != nil {
		tb.Fatal(err)
	}
}

var advice = regexp.MustCompile(`(?m)^sluice: advice: .* -gex:obcount .*\n`)

// WithoutAdvice removes the advice to use a larger pool from a job's output. A job with too few buffers for its
// GPUs prints that advice on any host that is slow enough to keep it busy for two seconds.
func WithoutAdvice(output string) string { return advice.ReplaceAllString(output, "") }
