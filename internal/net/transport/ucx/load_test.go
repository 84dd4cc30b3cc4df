//go:build cgo

package ucx

import (
	"os"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

func testMemoryEventsAreOff(t *testing.T) {
	_, err := Describe()
	testenv.Check(t, err)
	if ucxtest.Count(t, ucxtest.MayPatch) != 0 {
		t.Error("UCX's memory events are on")
	}
}

// A thread that UCX starts as it loads inherits these from the thread that loads it. With its signals blocked, the FUSE
// module could not stop it at exit.
func testUCXsThreadIsLikeAnyOther(t *testing.T) {
	inherited := regexp.MustCompile(`(?m)^(SigBlk|NoNewPrivs|Seccomp|Seccomp_filters):.*`)
	_, err := load()
	testenv.Check(t, err)
	// Any other thread may be in a signal handler, and so have its signals blocked.
	goruntime.LockOSThread()
	defer goruntime.UnlockOSThread()
	own, err := os.ReadFile("/proc/thread-self/status")
	testenv.Check(t, err)
	paths, err := filepath.Glob("/proc/self/task/*/status")
	testenv.Check(t, err)
	var got []string
	for _, path := range paths {
		status, _ := os.ReadFile(path) // Another thread may have ended.
		if strings.HasPrefix(string(status), "Name:\tfuse\n") {
			got = inherited.FindAllString(string(status), -1)
		}
	}
	if want := inherited.FindAllString(string(own), -1); !slices.Equal(got, want) {
		t.Errorf("UCX's thread has %q, want %q", got, want)
	}
}

func TestUCXThatIsTooOldKeepsNoSignalHandler(t *testing.T) {
	ucxtest.TooOld(t, func(t *testing.T, _ ucxtest.Install) {
		goruntime.LockOSThread()
		defer goruntime.UnlockOSThread()
		before := signals(t)
		if _, err := load(); err == nil || !strings.Contains(err.Error(), "undefined symbol: ucp_get_version; install UCX 1.13") {
			t.Errorf("load: %v", err)
		}
		if after := signals(t); after != before {
			t.Errorf("the signal handlers were %x, and are %x", before, after)
		}
	})
}
