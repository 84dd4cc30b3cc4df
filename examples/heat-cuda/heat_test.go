package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/cli/launch"
	"github.com/sluice/sluice/internal/job/rendezvous"
	"github.com/sluice/sluice/internal/testing/gputest"
)

const libraryEnv = "SLUICE_TEST_LIBRARY"

func TestMain(m *testing.M) {
	launch.Intercept()
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // Only speed depends on it.
	os.Exit(m.Run())
}

// emulated computes on the host, because the stand-in driver runs no kernels. Like a real kernel, it waits for the
// earlier work on its stream and for nothing else.
type emulated struct {
	control *gputest.Control
	app     *gputest.App
}

func (e *emulated) open(ordinal int) (gpu.Stream, error) {
	e.app = e.control.App(ordinal)
	return gpu.Stream(e.app.NewStream()), nil
}

func (e *emulated) warm(_ gpu.Stream, cells grid, column int) error {
	return e.write(cells, func(y, x int) float64 { return initialHeat(y, column+x) })
}

func (e *emulated) step(_ int, stream gpu.Stream, next, now grid) error {
	for !e.app.Idle(uintptr(stream)) {
		time.Sleep(100 * time.Microsecond)
	}
	cells, corner := make([]float64, (now.rows+2)*now.pitch), uint64(now.first)-uint64((now.pitch+1)*cellBytes)
	if _, err := binary.Decode(e.app.Read(corner, int64(len(cells)*cellBytes)), binary.NativeEndian, cells); err != nil {
		return err
	}
	return e.write(next, func(y, x int) float64 { return relaxed(cells, (y+1)*now.pitch+x+1, now.pitch) })
}

func (e *emulated) write(g grid, cell func(y, x int) float64) error {
	for i := range g.rows * g.columns {
		y, x := i/g.columns, i%g.columns
		value, err := binary.Append(nil, binary.NativeEndian, cell(y, x))
		if err != nil {
			return err
		}
		e.app.Write(uint64(g.first)+uint64((y*g.pitch+x)*cellBytes), value)
	}
	return nil
}

func TestStreamAndCopiesKeepTheirOrder(t *testing.T) {
	if rendezvous.Launched(os.Getenv) {
		kernels, os.Args = &emulated{control: gputest.Attach(t, os.Getenv(libraryEnv))}, []string{"heat-cuda", "-side", "21", "-steps", "25"}
		main()
		return
	}
	library, self := gputest.Library(t), "-test.run=^"+t.Name()+"$"
	t.Setenv(libraryEnv, library)
	t.Setenv("LD_LIBRARY_PATH", filepath.Dir(library))
	for _, job := range []struct {
		ranks, nodes int
		loading      string
	}{{1, 1, "LAZY"}, {5, 2, "EAGER"}, {3, 2, "LAZY"}} {
		t.Setenv("CUDA_MODULE_LOADING", job.loading)
		var stdout, stderr strings.Builder
		status, err := launch.Run(t.Context(), launch.Config{
			Ranks: job.ranks, Nodes: job.nodes, Program: os.Args[0], Args: []string{self}, Stdout: &stdout, Stderr: &stderr,
		})
		want := fmt.Sprintf("%d ranks, 21x21 cells, 25 steps: the same to the bit", job.ranks)
		if status != 0 || err != nil || stderr.Len() > 0 || !strings.Contains(stdout.String(), want) {
			t.Errorf("%+v: status %d, %v\n%s%s", job, status, err, &stdout, &stderr)
		}
	}
}

func TestOneWrongBitIsNoticed(t *testing.T) {
	err := compare([]float64{1, 1, 1 + 0x1p-52, 1}, func(int, int) float64 { return 1 }, 2)
	if err == nil || !strings.Contains(err.Error(), "row 1, column 0") {
		t.Errorf("got %v", err)
	}
}
