package main

import (
	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/runtime"
)

const cellBytes = 8

// A launcher queues the kernels of kernels.cu.
type launcher interface {
	// open returns a new stream, which lasts as long as the process.
	open(ordinal int) (gpu.Stream, error)
	warm(stream gpu.Stream, cells grid, column int) error
	step(ordinal int, stream gpu.Stream, next, now grid) error
}

// kernels is nil unless the program was built by build.sh.
var kernels launcher

// A grid is a region as a kernel sees it. Its rows are pitch cells apart.
type grid struct {
	first                gpu.Pointer
	rows, columns, pitch int
}

func gridOf(rt *runtime.Runtime, r dma.Region) (grid, error) {
	first, strides, err := rt.GPUPointer(r)
	if err != nil {
		return grid{}, err
	}
	return grid{first: first, rows: r.Shape()[0], columns: r.Shape()[1], pitch: strides[0] / cellBytes}, nil
}
