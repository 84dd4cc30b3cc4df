package engine

import (
	"slices"
	"testing"
)

func TestRetriesAreSpacedUpToALimit(t *testing.T) {
	var (
		r        retry
		attempts []int
	)
	for number := range 3500 {
		if r.due() {
			attempts = append(attempts, number)
			r.failed()
			r.failed() // By another copy that waited for the same attempt.
		}
	}
	if want := []int{0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 1023, 2047, 3071}; !slices.Equal(attempts, want) {
		t.Errorf("attempts at copies %v, want %v", attempts, want)
	}
	r.succeeded()
	for range 2 {
		if !r.due() {
			t.Error("a copy was kept from a path that works")
		}
	}
}
