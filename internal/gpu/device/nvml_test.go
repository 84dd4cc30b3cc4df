package device_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// withNVML runs the test again in a new process, since NVML loads once. There, NVML
// lacks omitted unless that is empty, and GPU 0 of 3 is lost as soon as it is monitored.
func withNVML(t *testing.T, omitted string, test func(*device.Driver)) {
	t.Helper()
	const childEnv = "SLUICE_TEST_NVML"
	if os.Getenv(childEnv) != "" {
		driver, err := device.Open("", nil)
		testenv.Check(t, err)
		test(driver)
		return
	}
	library := gputest.Library(t)
	if omitted != "" {
		gputest.OmitFromNVML(t, library, omitted)
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=1m", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Env = append(os.Environ(), childEnv+"=1", "GORACE=atexit_sleep_ms=0",
		gputest.GPUsEnv+"=3", gputest.LostEnv+"=0:0:0", "LD_LIBRARY_PATH="+filepath.Dir(library))
	if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
}

// use opens a GPU, gives it work, and returns its last status. If it is to be lost, use waits for that.
func use(t *testing.T, driver *device.Driver, ordinal int, lost bool) snapshot.GPU {
	t.Helper()
	d := driver.Start(ordinal, device.Options{})
	testenv.Check(t, d.Ready())
	_, err := d.Alloc(64)
	testenv.Check(t, err)
	for lost && !d.Status().Lost {
		time.Sleep(time.Millisecond)
	}
	testenv.Check(t, d.Close(t.Context()))
	return d.Status()
}

// The stand-in NVML numbers the GPUs in reverse order, so its GPU 0 is CUDA's GPU 2.
func TestCUDAAndNVMLAreMatchedByUUID(t *testing.T) {
	withNVML(t, "", func(driver *device.Driver) {
		lost := use(t, driver, 0, true)
		if lost.Xid != 79 {
			t.Errorf("GPU 0 is %+v, want Xid 79", lost)
		}
		// By now every look-up by UUID fails too.
		info, err := driver.Describe(2)
		testenv.Check(t, err)
		if info.UUID == lost.UUID || info.Unwatched != "" || info.NVLinks != 4 || !slices.Equal(info.Peers, []int{0, 1}) ||
			info.PCI != "5a1c:1c:00.0" || info.NUMANode != -1 || info.MemoryBytes != 16<<30 || info.CUDAVersion != "13.2" {
			t.Errorf("GPU 2 is %+v", info)
		}
		if healthy := use(t, driver, 2, false); healthy.Lost || healthy.Xid != 0 || healthy.UUID != info.UUID {
			t.Errorf("GPU 2 is %+v", healthy)
		}
	})
}

func TestNVMLThatLacksASymbol(t *testing.T) {
	for symbol, c := range map[string]struct {
		unwatched    string
		noticed      bool
		xid, nvLinks int
	}{
		"nvmlInit_v2":                   {"will be reported as gpu-error or gpu-stalled", false, 0, -1},
		"nvmlDeviceGetHandleByUUID":     {"will be reported as gpu-error or gpu-stalled", false, 0, -1},
		"nvmlEventSetWait_v2":           {"reports will have no Xid", true, 0, 4},
		"nvmlDeviceGetUtilizationRates": {"noticed only by its Xid", true, 79, 4},
		"nvmlDeviceGetNvLinkState":      {"", true, 79, -1},
	} {
		t.Run(symbol, func(t *testing.T) {
			withNVML(t, symbol, func(driver *device.Driver) {
				info, err := driver.Describe(1)
				testenv.Check(t, err)
				named := strings.Contains(info.Unwatched, c.unwatched) && strings.HasSuffix(info.Unwatched, "lacks "+symbol)
				if named != (c.unwatched != "") || info.NVLinks != c.nvLinks {
					t.Errorf("got %+v, want %+v", info, c)
				}
				if status := use(t, driver, 0, c.noticed); status.Lost != c.noticed || status.Xid != c.xid {
					t.Errorf("got %+v, want %+v", status, c)
				}
			})
		})
	}
}
