package bench

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/runtime"
)

const (
	cubeSide  = 256
	faceBytes = cubeSide * cubeSide * 8
	// MaxFaces is the largest window that leaves an untouched layer between those that a rank sends and receives.
	MaxFaces = cubeSide/2 - 1
)

// Axes names the cube's dimensions.
var Axes = []string{"z", "y", "x"}

// Face measures strided copies from the last Window layers of one rank's cube to the first layers of the next rank's.
type Face struct {
	// Dimension is an index into [Axes].
	Dimension, Window int
	Memory            Memory
}

// Header implements [Measurement].
func (Face) Header() string { return "axis" + rateHeader("face", "faces") }

// A FaceResult is what [Face] measures.
type FaceResult struct {
	Axis string `json:"axis"`
	Rate
}

// Text implements [Result].
func (r FaceResult) Text() string { return fmt.Sprintf("%4s%s", r.Axis, r.Rate.Text()) }

// BytesPerRank implements [Measurement].
func (Face) BytesPerRank(int) float64 { return cubeSide * faceBytes }

// Run implements [Measurement].
func (b Face) Run(ctx context.Context, rt *runtime.Runtime, duration time.Duration) (Result, error) {
	cube, err := newArray[float64](ctx, rt, b.Memory, cubeSide, cubeSide, cubeSide)
	if err != nil {
		return nil, err
	}
	previous, next := ringNeighbors(rt)
	pairs, err := layerPairs(cube.ofRank[next], cube.region, b.Dimension, 0, cubeSide-b.Window, b.Window)
	if err != nil {
		return nil, err
	}

	t := trial{source: cube.mirror, destination: cube.mirror}
	if sendsInRing(rt, rt.Rank()) {
		t.prepare = func(p phase) { b.fill(cube.elements, pattern{rt.Rank(), next, p.number}) }
		t.send = func(p phase) (sample, error) { return Style{}.repeat(ctx, rt, pairs, b.Window, p.duration) }
	}
	if sendsInRing(rt, previous) {
		t.check = func(p phase, _ []sample) error { return b.check(cube.elements, pattern{previous, rt.Rank(), p.number}) }
	}
	samples, err := t.run(ctx, rt, duration)
	if err != nil {
		return nil, err
	}
	return FaceResult{Axes[b.Dimension], newRate(samples, faceBytes, b.Window)}, cube.free(ctx, rt)
}

// cells yields the index in the cube of every element of some layers. It does its own arithmetic, so that it checks the
// library's handling of strides.
func (b Face) cells(first, count int) iter.Seq[int] {
	strides := []int{cubeSide * cubeSide, cubeSide, 1}
	across := strides[b.Dimension]
	within := slices.Delete(strides, b.Dimension, b.Dimension+1)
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

func (b Face) fill(cube []float64, p pattern) {
	stream := p.stream()
	for cell := range b.cells(cubeSide-b.Window, b.Window) {
		cube[cell] = float64(stream.Uint64())
	}
}

func (b Face) check(cube []float64, p pattern) error {
	stream := p.stream()
	for cell := range b.cells(0, b.Window) {
		if cube[cell] != float64(stream.Uint64()) {
			return fmt.Errorf("the %s face from rank %d did not arrive intact", Axes[b.Dimension], p.sender)
		}
	}
	for cell := range b.cells(b.Window, 1) {
		if cube[cell] != 0 {
			return fmt.Errorf("the %s face from rank %d spilled into the next layer", Axes[b.Dimension], p.sender)
		}
	}
	return nil
}
