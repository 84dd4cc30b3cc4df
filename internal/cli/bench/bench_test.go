package bench

import (
	"slices"
	"testing"
)

func TestRateIsPerSender(t *testing.T) {
	got := newRate([]sample{{1, 100, "tcp"}, {}, {3, 300, "tcp+mapped"}}, 10, 2)
	if want := (Rate{Ranks: 3, Size: 10, Window: 2, OpsPerSecond: 200, BytesPerSecond: 2000, Path: "mapped+tcp"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestPatternNoticesWrongData(t *testing.T) {
	right, memory := pattern{sender: 1, receiver: 2, phase: 1}, make([]byte, 120_001)
	right.fill(memory)
	if right.verify(memory, 1) != nil {
		t.Fatal("the right data failed")
	}
	for _, wrong := range []pattern{{2, 2, 1}, {1, 1, 1}, {1, 2, 0}} {
		if wrong.verify(memory, 1) == nil {
			t.Errorf("the data of %+v passed for %+v", right, wrong)
		}
	}
	memory[len(memory)-1]++
	if right.verify(memory, 1) == nil {
		t.Error("a wrong last byte passed")
	}
}

func TestAlltoallNoticesMisplacedData(t *testing.T) {
	const self, ranks = 1, 3
	b := Alltoall{Size: 10, Window: 2}
	in := make([]byte, ranks*b.Window*b.Size)
	for from := range ranks {
		pattern{from, self, 0}.fill(b.part(in, from))
	}
	if err := b.check(in, self, ranks, phase{}); err != nil {
		t.Fatal(err)
	}
	pattern{2, self + 1, 0}.fill(b.part(in, 2))
	if b.check(in, self, ranks, phase{}) == nil {
		t.Error("what was meant for another rank passed")
	}
}

func TestFaceNoticesWrongData(t *testing.T) {
	// The z faces are at the two ends of the cube's memory, so the pages between them are never touched.
	const face = cubeSide * cubeSide
	b, cube := Face{Dimension: 0, Window: 1}, make([]float64, cubeSide*face)
	b.fill(cube, pattern{})
	copy(cube, cube[len(cube)-face:])
	if err := b.check(cube, pattern{}); err != nil {
		t.Fatal(err)
	}
	for what, cell := range map[string]int{"a wrong last element": face - 1, "a write beyond the face": face} {
		was := cube[cell]
		cube[cell] = -1
		if b.check(cube, pattern{}) == nil {
			t.Errorf("%s passed", what)
		}
		cube[cell] = was
	}
}

func TestFaceXIsOfSingleElements(t *testing.T) {
	for axis, want := range map[string]int{"x": 65536, "y": 256, "z": 1} {
		runs, last := 0, -2
		for cell := range (Face{Dimension: slices.Index(Axes, axis)}).cells(0, 1) {
			if cell != last+1 {
				runs++
			}
			last = cell
		}
		if runs != want {
			t.Errorf("the %s face has %d runs, want %d", axis, runs, want)
		}
	}
}
