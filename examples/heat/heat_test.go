package main

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/testing/exampletest"
)

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func serial(side, steps int) []float64 {
	now, next := make([]float64, side*side*side), make([]float64, side*side*side)
	at := func(z, y, x int) float64 {
		if min(z, y, x) < 0 || max(z, y, x) >= side {
			return 0
		}
		return now[(z*side+y)*side+x]
	}
	for i := range now {
		now[i] = initialHeat(i/side/side, i/side%side, i%side)
	}
	for range steps {
		for i := range now {
			z, y, x := i/side/side, i/side%side, i%side
			around := at(z-1, y, x) + at(z+1, y, x) + at(z, y-1, x) + at(z, y+1, x) + at(z, y, x-1) + at(z, y, x+1)
			next[i] = now[i] + float64(rate*(around-float64(6*now[i])))
		}
		now, next = next, now
	}
	return now
}

func TestMatchesASerialLoopToTheBit(t *testing.T) {
	hash := sha256.New()
	if err := binary.Write(hash, binary.LittleEndian, serial(21, 25)); err != nil {
		t.Fatal(err)
	}
	for _, job := range []struct{ ranks, nodes int }{{1, 1}, {2, 1}, {2, 2}, {5, 3}, {8, 2}, {8, 8}} {
		t.Run(fmt.Sprintf("%d ranks on %d nodes", job.ranks, job.nodes), func(t *testing.T) {
			status, stdout, stderr := exampletest.Run(t, job.ranks, job.nodes, "-side 21 -steps 25")
			if status != 0 || stderr != "" {
				t.Fatalf("status %d\n%s", status, stderr)
			}
			if want := fmt.Sprintf("%d ranks, sha256 %x\n", job.ranks, hash.Sum(nil)); stdout != want {
				t.Errorf("got %q, want %q", stdout, want)
			}
		})
	}
}
