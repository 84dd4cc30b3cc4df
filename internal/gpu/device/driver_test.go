package device_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func wantUnavailable(t *testing.T, library string, parts ...string) {
	t.Helper()
	_, err := device.Open(library, noSensors)
	testenv.WantError(t, err, append(parts, "no usable GPU: ")...)
}

func TestOpenSaysWhyThereIsNoGPU(t *testing.T) {
	t.Run("no library", func(t *testing.T) {
		wantUnavailable(t, gputest.Library(t)+".absent", "cannot load", "libcuda.so.1.absent")
	})
	t.Run("missing symbol", func(t *testing.T) {
		old := gputest.Library(t) + ".old"
		gcc := exec.CommandContext(t.Context(), "gcc", "-shared", "-fPIC", "-o", old, "-x", "c", "-")
		gcc.Stdin = strings.NewReader("int cuInit(unsigned flags) { return 0; }")
		testenv.Check(t, gcc.Run())
		wantUnavailable(t, old, "lacks cuDriverGetVersion")
	})
	t.Run("no device", func(t *testing.T) {
		t.Setenv(gputest.GPUsEnv, "0")
		wantUnavailable(t, gputest.Library(t), "cuInit: CUDA_ERROR_NO_DEVICE (100)", "CUDA_VISIBLE_DEVICES")
	})
	for code, want := range map[int]string{
		34:  "cuInit: CUDA error 34: the library is NVIDIA's link-time stub",
		802: "nvidia-fabricmanager",
		803: "kernel module",
		804: "forward compatibility",
		999: "cuInit: CUDA_ERROR_UNKNOWN (999)",
	} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			library := gputest.Library(t)
			gputest.Attach(t, library).FailCall("cuInit", code, 0)
			wantUnavailable(t, library, want)
		})
	}
}

func TestOpenFindsTheDefaultLibrary(t *testing.T) {
	const childEnv = "SLUICE_TEST_DEFAULT_LIBRARY"
	if os.Getenv(childEnv) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), childEnv+"=1", gputest.GPUsEnv+"=3", gputest.MemoryEnv+"=1000",
			"LD_LIBRARY_PATH="+filepath.Dir(gputest.Library(t)))
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	driver, err := device.Open("", noSensors)
	testenv.Check(t, err)
	d := driver.Start(2, device.Options{})
	info, err := driver.Describe(2)
	testenv.Check(t, errors.Join(err, d.Ready()))
	if driver.Count() != 3 || d.Ordinal() != 2 || info.Name != "Stand-in GPU" {
		t.Errorf("opened GPU %d of %d, named %q", d.Ordinal(), driver.Count(), info.Name)
	}
	_, err = d.Alloc(1001)
	testenv.WantError(t, err, "1000 of 1000 free")
	testenv.Check(t, d.Close(t.Context()))
}

func TestDeviceOrdinalIsChecked(t *testing.T) {
	r := newFixture(t)
	for _, ordinal := range []int{-1, 2} {
		d := r.driver.Start(ordinal, device.Options{})
		testenv.WantError(t, d.Ready(), fmt.Sprintf("gpu%d: it does not exist", ordinal), "2 GPUs")
		testenv.Check(t, d.Close(t.Context()))
	}
}

func TestFailedStartLeaksNothing(t *testing.T) {
	for _, call := range []string{"cuDeviceGetName", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent_v2", "cuStreamCreateWithPriority"} {
		t.Run(call, func(t *testing.T) {
			r := newFixture(t)
			r.control.FailCall(call, 2, 0)
			d := r.driver.Start(1, device.Options{})
			testenv.WantError(t, d.Ready(), "gpu1: "+strings.TrimSuffix(call, "_v2")+": CUDA_ERROR_OUT_OF_MEMORY (2)")
			testenv.Check(t, d.Close(t.Context()))
		})
	}
}

func TestDevicesShareAGPU(t *testing.T) {
	r := newFixture(t)
	second := r.open(0)
	_, err := second.Alloc(64)
	testenv.Check(t, err)
	p := r.alloc(64)
	testenv.Check(t, second.Close(t.Context()))
	testenv.Check(t, <-r.submit(upload(p, r.host(64))))
}

func TestLibrariesAreIndependent(t *testing.T) {
	failed, healthy := newFixture(t), newFixture(t)
	failed.control.Fail(0)
	failed.closeError = "(719)"
	healthy.alloc(64)
}

func TestManyLoadsLeakNothing(t *testing.T) {
	count := func(dir string) int {
		entries, err := os.ReadDir(dir)
		testenv.Check(t, err)
		return len(entries)
	}
	const loads = 100
	newFixture(t) // The first load does the one-time setup of the process.
	threads, descriptors := count("/proc/self/task"), count("/proc/self/fd")
	for range loads {
		r := newFixture(t)
		r.alloc(64)
		testenv.Check(t, r.Close(t.Context()))
	}
	// Go keeps a few spare threads, but not one for each load.
	if now := count("/proc/self/task"); now > threads+loads/2 {
		t.Errorf("threads went from %d to %d", threads, now)
	}
	if now := count("/proc/self/fd"); now > descriptors {
		t.Errorf("descriptors went from %d to %d", descriptors, now)
	}
}
