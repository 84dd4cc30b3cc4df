package datapath

import (
	"slices"
	"testing"
)

func TestRetriesAreSpacedUpToALimit(t *testing.T) {
	var (
		r        Retry
		attempts []int
	)
	for number := range 3500 {
		due := r.Due()
		if due {
			attempts = append(attempts, number)
			r.Failed()
			r.Failed() // By another copy that waited for the same attempt.
		}
	}
	if want := []int{0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 1023, 2047, 3071}; !slices.Equal(attempts, want) {
		t.Errorf("attempts at copies %v, want %v", attempts, want)
	}
	r.Succeeded()
	for range 2 {
		due := r.Due()
		if !due {
			t.Error("a copy was kept from a path that works")
		}
	}
}
