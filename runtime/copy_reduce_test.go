package runtime

import (
	"testing"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/gputest"
)

type orderedNumber interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr | ~float32 | ~float64
}

func sumAndProduct[T Number]() map[Operator]func(a, b T) T {
	return map[Operator]func(a, b T) T{Sum: func(a, b T) T { return a + b }, Product: func(a, b T) T { return a * b }}
}

func allOperators[T orderedNumber]() map[Operator]func(a, b T) T {
	operators := sumAndProduct[T]()
	operators[Min], operators[Max] = func(a, b T) T { return min(a, b) }, func(a, b T) T { return max(a, b) }
	return operators
}

// smallNumbers have both signs, and sums and products that floats hold exactly.
func smallNumbers[T orderedNumber](seed uint64) func(n int) T {
	next := scrambled[int8](seed)
	return func(n int) T { return T(next(n)) }
}

func smallComplex[T complex64 | complex128](seed uint64) func(n int) T {
	parts := smallNumbers[float64](seed)
	return func(n int) T { return T(complex(parts(2*n), parts(2*n+1))) }
}

// reducesExactly gives each operator a row of its own.
func reducesExactly[T Number](t *testing.T, j *job, r route, values func(seed uint64) func(int) T, operators map[Operator]func(a, b T) T) {
	t.Helper()
	rt, src, dst := j.ranks[r.requester], newModel(j, r.src, values(1), 5, 99), newModel(j, r.dst, values(2), 5, 99)
	var events []Event
	for o, f := range operators {
		to, from := dst.rows(int(o), 1), src.rows(int(o), 1)
		events = append(events, Reduce[T](bg, rt, to.Region, from.Region, o))
		to.combine(from, f)
	}
	check(t, rt.Wait(bg, events...))
	dst.verify(j)
}

func TestEveryOperatorOnEveryKindOfNumber(t *testing.T) {
	type kelvin float32
	for name, r := range map[string]route{
		"local":    {src: site{0, allocated}, dst: site{0, attached}},
		"streamed": {src: site{0, attached}, dst: site{1, allocated}, requester: 2},
		"gpu":      {src: site{0, onDevice}, dst: site{1, onDevice}, requester: 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := spec{ranks: 3, nodes: 3}
			if r.usesGPU() {
				s.cuda = gputest.Library(t)
			}
			j := newJob(t, s)
			reducesExactly(t, j, r, scrambled[int], allOperators[int]())
			reducesExactly(t, j, r, scrambled[int8], allOperators[int8]())
			reducesExactly(t, j, r, scrambled[int16], allOperators[int16]())
			reducesExactly(t, j, r, scrambled[int32], allOperators[int32]())
			reducesExactly(t, j, r, scrambled[int64], allOperators[int64]())
			reducesExactly(t, j, r, scrambled[uint], allOperators[uint]())
			reducesExactly(t, j, r, scrambled[uint8], allOperators[uint8]())
			reducesExactly(t, j, r, scrambled[uint16], allOperators[uint16]())
			reducesExactly(t, j, r, scrambled[uint32], allOperators[uint32]())
			reducesExactly(t, j, r, scrambled[uint64], allOperators[uint64]())
			reducesExactly(t, j, r, scrambled[uintptr], allOperators[uintptr]())
			reducesExactly(t, j, r, smallNumbers[kelvin], allOperators[kelvin]())
			reducesExactly(t, j, r, smallNumbers[float64], allOperators[float64]())
			reducesExactly(t, j, r, smallComplex[complex64], sumAndProduct[complex64]())
			reducesExactly(t, j, r, smallComplex[complex128], sumAndProduct[complex128]())
		})
	}
}

// reductionPath is the path that a reduction must report.
func (r route) reductionPath() string {
	link := map[string]string{"mapped": "shm", "shm": "shm", "tcp": "tcp"}[r.network]
	switch {
	case r.local() && r.usesGPU():
		return "staged-host"
	case r.local():
		return "memcpy"
	case r.usesGPU():
		return "staged-" + link
	case r.network == "mapped" && r.requester == r.dst.rank && r.src.storage == allocated:
		return "mapped"
	}
	return link
}

// Runs of three float64 are 24 B, and the buffers end inside a run and inside a number.
func TestReducedElementsStraddleEveryBuffer(t *testing.T) {
	onEachRoute(t, "-gex:obsize 4099 -gex:obcount 2", func(t *testing.T, j *job, rt *Runtime, r route) {
		const n = 2000
		src := newModel(j, r.src, smallNumbers[float64](1), n, 4).sub([]int{0, 1}, []int{n, 4})
		dst := newModel(j, r.dst, smallNumbers[float64](2), n, 5).sub([]int{0, 1}, []int{n, 4})
		var path dma.Path
		check(t, rt.Wait(bg, Reduce[float64](bg, rt, dst.Region, src.Region, Sum, RecordPath(&path)), Reduce[float64](bg, rt, dst.rows(1, 0).Region, src.rows(n, 0).Region, Min)))
		dst.combine(src, allOperators[float64]()[Sum])
		if dst.verify(j); path.String() != r.reductionPath() {
			t.Errorf("took %v, want %s", path, r.reductionPath())
		}
	})
}

func TestReductionOfAFieldOverALinkThatSplitsNumbers(t *testing.T) {
	type sample struct {
		Weight float64
		Value  complex128
	}
	simulate(t, spec{ranks: 2, simBytes: 211}, func(t *testing.T, j *job) {
		values := smallComplex[complex128](1)
		rt, src := j.ranks[0], newModel(j, site{0, allocated}, smallComplex[complex128](2), 500)
		dst := newModel(j, site{1, allocated}, func(n int) sample { return sample{7, values(n)} }, 500)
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
			total, ones := regionAt[int64](j, site{3, c.storage}, 1), make([]dma.Region, 8)
			for rank := range ones {
				ones[rank] = j.store(regionAt[int64](j, site{rank, allocated}, 1), bytesOf([]int64{1}))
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

// Each way in which a reduction is applied runs at once, on many chunks.
func TestLargeReductionsAreAtomicAgainstEachOther(t *testing.T) {
	onEachNetwork(t, "", func(_ *testing.T, j *job, routes []route) {
		const n = 140_001
		home := site{1, allocated}
		sites := []site{{0, allocated}, {1, attached}, {2, attached}}
		if routes[0].usesGPU() {
			home, sites = site{1, onDevice}, []site{{0, onDevice}, {1, onDevice}, {1, allocated}}
		}
		dst := newModel(j, home, scrambled[int64](9), n)
		var srcs []model[int64]
		for seed, at := range sites {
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
	j.want(dst, noise(1, n))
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
	j.want(far, noise(1, n))
	wantError(t, j.close()[1], ErrGPU)
}
