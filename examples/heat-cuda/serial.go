package main

import (
	"fmt"
	"math"
)

// rate is the fraction of the difference from its neighbours by which a cell changes in one step.
const rate = 0.1

// initialHeat and relaxed compute for one cell what the kernels warm and step compute.
func initialHeat(y, x int) float64 { return float64((y*31+x*7)%101) / 101 }

// The float64 conversions keep the compiler from fusing a multiplication with an addition.
func relaxed(cells []float64, i, pitch int) float64 {
	around := cells[i-pitch] + cells[i+pitch] + cells[i-1] + cells[i+1]
	return cells[i] + float64(rate*(around-float64(4*cells[i])))
}

// serial computes the whole plate on the host, and returns a function for its cells.
func serial(side int, steps uint) func(y, x int) float64 {
	pitch := side + 2
	index := func(y, x int) int { return (y+1)*pitch + x + 1 }
	now, next := make([]float64, pitch*pitch), make([]float64, pitch*pitch)
	for i := range side * side {
		now[index(i/side, i%side)] = initialHeat(i/side, i%side)
	}
	for range steps {
		for y := range side {
			for i := index(y, 0); i < index(y, side); i++ {
				next[i] = relaxed(now, i, pitch)
			}
		}
		now, next = next, now
	}
	return func(y, x int) float64 { return now[index(y, x)] }
}

func compare(cells []float64, want func(y, x int) float64, side int) error {
	for i, got := range cells {
		if y, x := i/side, i%side; math.Float64bits(got) != math.Float64bits(want(y, x)) {
			return fmt.Errorf("row %d, column %d is %v, but a serial loop gives %v", y, x, got, want(y, x))
		}
	}
	return nil
}
