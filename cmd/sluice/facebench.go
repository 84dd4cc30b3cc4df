package main

import (
	"errors"
	"slices"

	"github.com/sluice/sluice/internal/cli/bench"
)

const faceHelp = `usage: sluice bench face [-n 2] [-nodes 1] [-axis x|y|z] [-window 1] [-mem host|gpu] [-time 1s] [-json] [RUNTIME FLAGS]

Each rank has a cube of 256x256x256 float64. Rank 0 copies the last face of its cube
along an axis to the first face of rank 1's, waits, and repeats. With more than two
ranks, each does so to the next in a ring. The data is checked afterwards.

On both sides, the x face is 65,536 single elements, the y face 256 runs of 2 KiB,
and the z face one run of 512 KiB. Without -axis it measures all three.

  sluice bench face -nodes 2 -axis x
`

func faceSuite(args []string) (*suite, error) {
	s := newSuite("face", faceHelp, 2, 1, "the copies in flight, `W`, each of its own layer of the cube")
	axes := []string{"x", "y", "z"}
	s.Func("axis", "the `AXIS` that the face lies across: x, y or z", func(text string) error {
		if axes = []string{text}; !slices.Contains(bench.Axes, text) {
			return errors.New("use x, y or z")
		}
		return nil
	})
	s.copiesRegions = true
	if err := s.parse(args); err != nil {
		return nil, err
	}
	if s.window > bench.MostFaces {
		return nil, usageError("-window %d: the cube has room for at most %d faces in flight", s.window, bench.MostFaces)
	}
	for _, axis := range axes {
		s.rows = append(s.rows, bench.Face{Dimension: slices.Index(bench.Axes, axis), Window: s.window, Memory: s.memory})
	}
	return s, nil
}
