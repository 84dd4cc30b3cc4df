package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/runtime"
)

const faceHelp = `usage: sluice bench face [-n 2] [-nodes 1] [-axis x|y|z] [-window 1] [-mem host|gpu] [-time 1s] [-json] [RUNTIME FLAGS]

Each rank has a cube of 256x256x256 float64. Rank 0 copies the last face of its cube
along an axis to the first face of rank 1's, waits, and repeats. With more than two
ranks, each does so to the next in a ring. The data is checked afterwards.

On both sides, the x face is 65,536 single elements, the y face 256 runs of 2 KiB,
and the z face one run of 512 KiB. Without -axis it measures all three.

  sluice bench face -nodes 2 -axis x
`

const (
	cubeSide  = 256
	faceBytes = cubeSide * cubeSide * 8
	// mostFaces leaves an untouched layer between those that a rank sends and receives.
	mostFaces = cubeSide/2 - 1
)

// cubeAxes names the cube's dimensions.
var cubeAxes = []string{"z", "y", "x"}

func faceSuite(args []string) (*suite, error) {
	s := newSuite("face", faceHelp, 2, 1, "the copies in flight, `W`, each of its own layer of the cube")
	axes := []string{"x", "y", "z"}
	s.Func("axis", "the `AXIS` that the face lies across: x, y or z", func(text string) error {
		if axes = []string{text}; !slices.Contains(cubeAxes, text) {
			return errors.New("use x, y or z")
		}
		return nil
	})
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	if s.window > mostFaces {
		return nil, usageError("-window %d: the cube has room for at most %d faces in flight", s.window, mostFaces)
	}
	s.header = "axis" + rateHeader("face", "faces")
	for _, axis := range axes {
		s.rows = append(s.rows, faceBench{dimension: slices.Index(cubeAxes, axis), window: s.window, memory: s.memory})
	}
	return s, nil
}

// A faceBench copies the last window layers of one cube to the first of another.
type faceBench struct {
	dimension, window int
	memory            memoryKind
}

type faceResult struct {
	Axis string `json:"axis"`
	rate
}

func (r faceResult) text() string { return fmt.Sprintf("%4s%s", r.Axis, r.rate.text()) }

func (faceBench) bytesPerRank(int) float64 { return cubeSide * faceBytes }

func (b faceBench) run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (result, error) {
	cube, err := newArray[float64](ctx, rt, b.memory, cubeSide, cubeSide, cubeSide)
	if err != nil {
		return nil, err
	}
	previous, next := ringNeighbors(rt)
	pairs, err := layerPairs(cube.ofRank[next], cube.region, b.dimension, 0, cubeSide-b.window, b.window)
	if err != nil {
		return nil, err
	}

	t := trial{source: cube.mirror, destination: cube.mirror}
	if sendsInRing(rt, rt.Rank()) {
		t.prepare = func(p phase) { b.fill(cube.elements, pattern{rt.Rank(), next, p.number}) }
		t.send = func(p phase) (sample, error) { return copyStyle{}.repeat(ctx, rt, pairs, b.window, p.duration) }
	}
	if sendsInRing(rt, previous) {
		t.check = func(p phase, _ []sample) error { return b.check(cube.elements, pattern{previous, rt.Rank(), p.number}) }
	}
	samples, err := t.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	return faceResult{cubeAxes[b.dimension], newRate(samples, faceBytes, b.window)}, cube.free(rt)
}

// cells yields the places in the cube of the elements of some layers. It shares no
// arithmetic with the library, whose strides it checks.
func (b faceBench) cells(first, count int) iter.Seq[int] {
	strides := []int{cubeSide * cubeSide, cubeSide, 1}
	across := strides[b.dimension]
	within := slices.Delete(strides, b.dimension, b.dimension+1)
	return func(yield func(int) bool) {
		for index := first; index < first+count; index++ {
			for cell := range cubeSide * cubeSide {
				if !yield(index*across + cell/cubeSide*within[0] + cell%cubeSide*within[1]) {
					return
				}
			}
		}
	}
}

func (b faceBench) fill(cube []float64, p pattern) {
	stream := p.stream()
	for cell := range b.cells(cubeSide-b.window, b.window) {
		cube[cell] = float64(stream.Uint64())
	}
}

func (b faceBench) check(cube []float64, p pattern) error {
	stream := p.stream()
	for cell := range b.cells(0, b.window) {
		if cube[cell] != float64(stream.Uint64()) {
			return fmt.Errorf("the %s face from rank %d did not arrive intact", cubeAxes[b.dimension], p.sender)
		}
	}
	for cell := range b.cells(b.window, 1) {
		if cube[cell] != 0 {
			return fmt.Errorf("the %s face from rank %d spilled into the next layer", cubeAxes[b.dimension], p.sender)
		}
	}
	return nil
}
