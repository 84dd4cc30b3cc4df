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
	for block := range b.Window * ranks {
		b.patternOf(block, block%ranks, self, ranks, phase{}).fill(b.block(in, block))
	}
	if err := b.check(in, self, ranks, phase{}); err != nil {
		t.Fatal(err)
	}
	for what, wrong := range map[string]pattern{
		"another rank":     b.patternOf(5, 2, self+1, ranks, phase{}),
		"another exchange": b.patternOf(2, 2, self, ranks, phase{}),
		"another phase":    b.patternOf(5, 2, self, ranks, phase{number: 1}),
	} {
		wrong.fill(b.block(in, 5))
		if b.check(in, self, ranks, phase{}) == nil {
			t.Errorf("what was meant for %s passed", what)
		}
	}
}

func TestAllreduceNoticesAWrongSum(t *testing.T) {
	const ranks, count = 3, 100
	timed := phase{number: 1}
	sum := func(p phase, addends ...int) []float32 {
		sums, own := make([]float32, count), make([]float32, count)
		for _, rank := range addends {
			termsOf(rank, p).fill(own)
			for i, term := range own {
				sums[i] += term
			}
		}
		return sums
	}
	right := sum(timed, 2, 0, 1)
	if err := (Allreduce{}).check(right, ranks, timed); err != nil {
		t.Fatal(err)
	}
	for what, wrong := range map[string][]float32{
		"a missing rank":       sum(timed, 0, 1),
		"a rank counted twice": sum(timed, 0, 1, 1),
		"the warm-up's sum":    sum(phase{}, 0, 1, 2),
		"a shifted sum":        right[1:],
	} {
		if (Allreduce{}).check(wrong, ranks, timed) == nil {
			t.Errorf("%s passed", what)
		}
	}
}

func TestBroadcastNoticesWrongData(t *testing.T) {
	const ranks, count = 2, 10
	b, timed := Broadcast{Size: count * FloatBytes, Window: 2}, phase{number: 1}
	buffers := make([]float32, b.Window*count)
	termsOf(1, timed).fill(buffers[:count])
	termsOf(0, timed).fill(buffers[count:])
	if err := b.check(buffers, ranks, timed); err != nil {
		t.Fatal(err)
	}
	for what, wrong := range map[string]terms{"another rank's data": termsOf(1, timed), "the warm-up's data": termsOf(0, phase{})} {
		wrong.fill(buffers[count:])
		if b.check(buffers, ranks, timed) == nil {
			t.Errorf("%s passed", what)
		}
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
