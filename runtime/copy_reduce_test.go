package runtime

import (
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

type integerNumber interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr
}

type orderedNumber interface {
	integerNumber | ~float32 | ~float64
}

func sumAndProduct[T Number]() map[Operator]func(a, b T) T {
	return map[Operator]func(a, b T) T{Sum: func(a, b T) T { return a + b }, Product: func(a, b T) T { return a * b }}
}

func allOperators[T orderedNumber]() map[Operator]func(a, b T) T {
	operators := sumAndProduct[T]()
	operators[Min], operators[Max] = func(a, b T) T { return min(a, b) }, func(a, b T) T { return max(a, b) }
	return operators
}

func integerOperators[T integerNumber]() map[Operator]func(a, b T) T {
	operators := allOperators[T]()
	operators[And], operators[Or], operators[Xor] = func(a, b T) T { return a & b }, func(a, b T) T { return a | b }, func(a, b T) T { return a ^ b }
	return operators
}

// reducesWithOneRounding is reducesExactly for a 16-bit float. Its operands are such that float64 has the exact results.
func reducesWithOneRounding[T interface {
	Reducible
	Float32() float32
}](t *testing.T, j *job, p placement, round func(float64) T) {
	t.Helper()
	operators := map[Operator]func(a, b T) T{}
	for o, f := range allOperators[float64]() {
		operators[o] = func(a, b T) T { return round(f(float64(a.Float32()), float64(b.Float32()))) }
	}
	reducesExactly(t, j, p, func(seed uint64) func(int) T {
		return func(n int) T { return round(float64(scrambled[int16](seed)(n)) / 100) }
	}, operators)
}

// smallNumbers returns positive and negative values whose sums and products are exact in floating point.
func smallNumbers[T orderedNumber](seed uint64) func(n int) T {
	next := scrambled[int8](seed)
	return func(n int) T { return T(next(n)) }
}

func smallComplex[T complex64 | complex128](seed uint64) func(n int) T {
	parts := smallNumbers[float64](seed)
	return func(n int) T { return T(complex(parts(2*n), parts(2*n+1))) }
}

// reducesExactly reduces one row with each operator, and checks the result.
func reducesExactly[T Reducible](t *testing.T, j *job, p placement, values func(seed uint64) func(int) T, operators map[Operator]func(a, b T) T) {
	t.Helper()
	rt, src, dst := j.ranks[p.requester], newModel(j, p.src, values(1), 9, 99), newModel(j, p.dst, values(2), 9, 99)
	var events []Event
	for o, f := range operators {
		to, from := dst.rows(int(o), 1), src.rows(int(o), 1)
		events = append(events, Reduce[T](bg, rt, to.Region, from.Region, o))
		to.combine(from, f)
	}
	check(t, rt.Wait(bg, events...))
	dst.verify(j)
}

func TestReductionIsExactForEveryOperatorAndNumberType(t *testing.T) {
	type kelvin float32
	for name, p := range map[string]placement{
		"local":    {src: location{0, allocated}, dst: location{0, attached}},
		"streamed": {src: location{0, attached}, dst: location{1, allocated}, requester: 2},
		"gpu":      {src: location{0, onDevice}, dst: location{1, onDevice}, requester: 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := spec{ranks: 3, nodes: 3}
			if p.usesGPU() {
				s.cuda = gputest.Library(t)
			}
			j := newJob(t, s)
			reducesExactly(t, j, p, scrambled[int], integerOperators[int]())
			reducesExactly(t, j, p, scrambled[int8], integerOperators[int8]())
			reducesExactly(t, j, p, scrambled[int16], integerOperators[int16]())
			reducesExactly(t, j, p, scrambled[int32], integerOperators[int32]())
			reducesExactly(t, j, p, scrambled[int64], integerOperators[int64]())
			reducesExactly(t, j, p, scrambled[uint], integerOperators[uint]())
			reducesExactly(t, j, p, scrambled[uint8], integerOperators[uint8]())
			reducesExactly(t, j, p, scrambled[uint16], integerOperators[uint16]())
			reducesExactly(t, j, p, scrambled[uint32], integerOperators[uint32]())
			reducesExactly(t, j, p, scrambled[uint64], integerOperators[uint64]())
			reducesExactly(t, j, p, scrambled[uintptr], integerOperators[uintptr]())
			reducesExactly(t, j, p, smallNumbers[kelvin], allOperators[kelvin]())
			reducesExactly(t, j, p, smallNumbers[float64], allOperators[float64]())
			reducesWithOneRounding(t, j, p, NewFloat16[float64])
			reducesWithOneRounding(t, j, p, NewBFloat16[float64])
			reducesExactly(t, j, p, smallComplex[complex64], sumAndProduct[complex64]())
			reducesExactly(t, j, p, smallComplex[complex128], sumAndProduct[complex128]())
		})
	}
}

// reductionPath is the path that a reduction must report.
func (p placement) reductionPath() string {
	link := map[string]string{"mapped": "shm", "shm": "shm", "tcp": "tcp"}[p.network]
	switch {
	case p.local() && p.usesGPU():
		return "staged-host"
	case p.local():
		return "memcpy"
	case p.usesGPU():
		return "staged-" + link
	case p.network == "mapped" && p.requester == p.dst.rank && p.src.storage == allocated:
		return "mapped"
	}
	return link
}

// A run of three float64 is 24 B, so the output buffers end inside a run and inside a number.
func TestReducedElementsStraddleEveryBuffer(t *testing.T) {
	onEachPlacement(t, "-gex:obsize 4099 -gex:obcount 2", func(t *testing.T, j *job, rt *Runtime, p placement) {
		const n = 2000
		src := newModel(j, p.src, smallNumbers[float64](1), n, 4).sub([]int{0, 1}, []int{n, 4})
		dst := newModel(j, p.dst, smallNumbers[float64](2), n, 5).sub([]int{0, 1}, []int{n, 4})
		var path dma.Path
		check(t, rt.Wait(bg, Reduce[float64](bg, rt, dst.Region, src.Region, Sum, RecordPath(&path)), Reduce[float64](bg, rt, dst.rows(1, 0).Region, src.rows(n, 0).Region, Min)))
		dst.combine(src, allOperators[float64]()[Sum])
		dst.verify(j)
		if path.String() != p.reductionPath() {
			t.Errorf("took %v, want %s", path, p.reductionPath())
		}
	})
}

func TestReductionFromAndIntoATranspose(t *testing.T) {
	j := newJob(t, spec{ranks: 2, nodes: 2})
	// At a pitch of 4 KiB, the columns are moved in tiles.
	matrix := newModel(j, location{0, attached}, scrambled[uint32](1), 300, 1024).sub([]int{0, 3}, []int{300, 40}).transposed(1, 0)
	for rank, rt := range j.ranks {
		dense := newModel(j, location{rank, allocated}, scrambled[uint32](2), 37, 300)
		into := Reduce[uint32](bg, rt, matrix.Region, dense.Region, Sum)
		check(t, rt.Wait(bg, Reduce[uint32](bg, rt, dense.Region, matrix.Region, Xor, After(into))))
		matrix.combine(dense, integerOperators[uint32]()[Sum])
		dense.combine(matrix, integerOperators[uint32]()[Xor])
		matrix.verify(j)
		dense.verify(j)
	}
}

func TestFieldReductionSurvivesALinkThatSplitsNumbers(t *testing.T) {
	type sample struct {
		Weight float64
		Value  complex128
	}
	simulate(t, spec{ranks: 2, simBytes: 211}, func(t *testing.T, j *job) {
		values := smallComplex[complex128](1)
		rt, src := j.ranks[0], newModel(j, location{0, allocated}, smallComplex[complex128](2), 500)
		dst := newModel(j, location{1, allocated}, func(n int) sample { return sample{7, values(n)} }, 500)
		check(t, rt.Wait(bg, Reduce[complex128](bg, rt, must(Field[sample](dst.Region, "Value")), src.Region, Product)))
		for i, v := range src.cells {
			dst.cells[i].Value *= v
		}
		dst.verify(j)
	})
}

func TestEightRanksReduceIntoOneElement(t *testing.T) {
	shareCores(t)
	for name, c := range map[string]struct {
		nodes   int
		storage storage
	}{"one machine": {1, allocated}, "eight": {8, allocated}, "attached": {2, attached}, "gpu": {2, onDevice}} {
		t.Run(name, func(t *testing.T) {
			s := spec{ranks: 8, nodes: c.nodes}
			if c.storage == onDevice {
				s.cuda = gputest.Library(t)
			}
			j := newJob(t, s)
			total, ones := regionAt[int64](j, location{3, c.storage}, 1), make([]dma.Region, 8)
			for rank := range ones {
				ones[rank] = j.store(regionAt[int64](j, location{rank, allocated}, 1), bytesOf([]int64{1}))
			}
			j.all(func(rt *Runtime) error {
				events := make([]Event, 1000)
				for i := range events {
					events[i] = Reduce[int64](bg, rt, total, ones[(rt.Rank()+i%2*i)%8], Sum)
				}
				return rt.Wait(bg, events...)
			})
			j.want(total, bytesOf([]int64{8000}))
		})
	}
}

// Reductions of many chunks reach one destination at the same time, by every path.
func TestLargeReductionsAreAtomicAgainstEachOther(t *testing.T) {
	onEachNetwork(t, "", func(_ *testing.T, j *job, placements []placement) {
		const n = 140_001
		home := location{1, allocated}
		locations := []location{{0, allocated}, {1, attached}, {2, attached}}
		if placements[0].usesGPU() {
			home, locations = location{1, onDevice}, []location{{0, onDevice}, {1, onDevice}, {1, allocated}}
		}
		dst := newModel(j, home, scrambled[int64](9), n)
		var srcs []model[int64]
		for seed, at := range locations {
			srcs = append(srcs, newModel(j, at, scrambled[int64](uint64(seed)), n))
			dst.combine(srcs[seed], func(old, operand int64) int64 { return old + 3*operand })
		}
		j.all(func(rt *Runtime) error {
			var events []Event
			for _, src := range srcs {
				events = append(events, Reduce[int64](bg, rt, dst.Region, src.Region, Sum))
			}
			return rt.Wait(bg, events...)
		})
		dst.verify(j)
	})
}

func TestSlowGPUHoldsUpTheSenderOfAReduction(t *testing.T) {
	j, gpus := gpuJob(t, 2, "")
	const n = 3 << 20
	rt, src, dst := j.ranks[0], j.filled(0, 1, n), j.onGPU(1, n)
	gpus[1].Pause()
	reduced := Reduce[uint8](bg, rt, dst, src, Max)
	eventually(t, "back-pressure from the GPU", func() bool { return j.ranks[1].core.Ledger.View(0).Paused })
	if received := j.ranks[1].core.Ledger.View(0).Received; received > 3<<19 {
		t.Errorf("%d B were read for a GPU that takes none", received)
	}
	gpus[1].Resume()
	check(t, rt.Wait(bg, reduced))
	j.want(dst, testenv.Noise(1, n))
}

func TestGPUFailureFailsFillsAndReductions(t *testing.T) {
	t.Parallel()
	j, gpus := gpuJob(t, 2, "")
	const n = 600_000
	dst, near, far := j.onGPU(1, n), j.zeros(1, n), j.filled(0, 1, n)
	ordinal, _ := dst.Memory().GPU()
	gpus[1].Fail(ordinal)
	for _, rt := range j.ranks {
		for _, e := range []Event{
			Fill(bg, rt, dst, uint8(1)), Reduce[uint8](bg, rt, dst, near, Sum), Reduce[uint8](bg, rt, near, dst, Sum),
			Reduce[uint8](bg, rt, dst, far, Sum), Reduce[uint8](bg, rt, far, dst, Product),
		} {
			wantError(t, rt.Wait(bg, e), ErrGPU, "gpu-error: rank 1 gpu1: ", "LAUNCH_FAILED")
		}
	}
	j.want(near, make([]byte, n))
	j.want(far, testenv.Noise(1, n))
	wantError(t, j.close()[1], ErrGPU)
}
