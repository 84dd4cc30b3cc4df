//go:build cgo

package gpusuite

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/runtime"
)

var (
	onHardware = flag.Bool("real", false, "use this host's GPUs in place of the stand-in")

	bg = context.Background()
	// self is set in a process that is a rank.
	self *rank
)

func TestMain(m *testing.M) {
	launch.Intercept()
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // Only speed depends on it.
	flag.Parse()
	if *onHardware && !rendezvous.Launched(os.Getenv) {
		if err := findGPU(); err != nil {
			fmt.Fprintln(os.Stderr, "-real needs a GPU:", err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

func findGPU() error {
	rt, err := runtime.Init(bg, nil)
	if err != nil {
		return err
	}
	_, err = rt.GPUs()
	return errors.Join(err, rt.Close())
}

// A job describes the ranks that a test needs, and the exit status and output that it expects.
type job struct {
	ranks, nodes int
	args         string
	env          []string
	status       int
	// prints has phrases that the ranks must print. If it is nil, they must print nothing.
	prints []string
}

// A rank is one process of a job.
type rank struct {
	*runtime.Runtime
	*app
	t   *testing.T
	gpu dma.Memory
}

// run starts the calling test again as each rank of the job, where it calls body.
func (j job) run(t *testing.T, body func(r *rank)) {
	t.Helper()
	if rendezvous.Launched(os.Getenv) {
		rt := testenv.Must(runtime.Init(bg, strings.Fields(j.args)))
		self = &rank{Runtime: rt, t: t, gpu: testenv.Must(rt.GPUMemories())[0]}
		ordinal, _ := self.gpu.GPU()
		self.app = newApp(ordinal)
		self.barrier()
		body(self)
		self.check(rt.Close())
		return
	}
	var stdout, stderr strings.Builder
	config := launch.Config{
		Ranks: j.ranks, Nodes: j.nodes, Program: testenv.Must(os.Executable()), Env: j.env, Stdout: &stdout, Stderr: &stderr,
		Args: []string{"-test.run=^" + t.Name() + "$", "-test.timeout=30s", fmt.Sprint("-real=", *onHardware)},
	}
	if !*onHardware {
		config.Env = append(config.Env, "LD_LIBRARY_PATH="+filepath.Dir(gputest.Library(t)))
	}
	t.Chdir(t.TempDir())
	status, err := launch.Run(t.Context(), config)
	if status != j.status || err != nil || j.prints == nil && gputest.WithoutAdvice(stderr.String()) != "" {
		t.Fatalf("status %d, want %d; %v\n%s%s", status, j.status, err, &stdout, &stderr)
	}
	for _, phrase := range j.prints {
		if !strings.Contains(stderr.String(), phrase) {
			t.Errorf("%q is missing from the ranks' output", phrase)
		}
	}
	if stderr.Len() > 0 {
		t.Log(&stderr)
	}
}

func (r *rank) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("rank %d: %v", r.Rank(), err)
	}
}

func (r *rank) wait(events ...runtime.Event) {
	r.t.Helper()
	r.check(r.Wait(bg, events...))
}

func (r *rank) barrier() {
	r.t.Helper()
	r.check(r.World().Barrier(bg))
}

// wantPending checks that e does not fire within d. A slow host can make it miss a bug, but not fail wrongly.
func (r *rank) wantPending(e runtime.Event, d time.Duration, what string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(bg, d)
	defer cancel()
	if err := r.Wait(ctx, e); !errors.Is(err, context.DeadlineExceeded) {
		r.t.Fatalf("%s: %v", what, err)
	}
}

// all gathers a value from every rank.
func all[T any](r *rank, own T) []T { return testenv.Must(runtime.AllGather(bg, r.World(), own)) }

func (r *rank) onGPU(bytes int) dma.Region {
	return testenv.Must(runtime.Alloc[byte](r.Runtime, r.gpu, bytes))
}

func (r *rank) pointer(region dma.Region) gpu.Pointer {
	r.t.Helper()
	first, _, err := r.GPUPointer(region)
	r.check(err)
	return first
}

// store sets the elements of any rank's region, and returns the region.
func store[T any](r *rank, region dma.Region, data []T) dma.Region {
	r.t.Helper()
	attached := testenv.Must(runtime.Attach(r.Runtime, data, region.Shape()...))
	r.wait(r.Copy(bg, region, attached))
	r.check(r.Detach(bg, attached))
	return region
}

func load[T any](r *rank, region dma.Region) []T {
	r.t.Helper()
	data := make([]T, int(region.Bytes())/region.ElementBytes())
	attached := testenv.Must(runtime.Attach(r.Runtime, data, region.Shape()...))
	r.wait(r.Copy(bg, attached, region))
	r.check(r.Detach(bg, attached))
	return data
}

func want[T comparable](r *rank, region dma.Region, data []T) {
	r.t.Helper()
	for i, got := range load[T](r, region) {
		if got != data[i] {
			r.t.Fatalf("element %d of %v is %v, want %v", i, region, got, data[i])
		}
	}
}

func repeated(value byte, n int) []byte { return bytes.Repeat([]byte{value}, n) }
