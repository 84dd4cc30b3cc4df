package runtime

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/dma"
)

func TestTransposeOnEveryPath(t *testing.T) {
	onEachPlacement(t, "-gex:obsize 4099", func(t *testing.T, j *job, rt *Runtime, p placement) {
		matrix, flipped := newModel(j, p.src, scrambled[int64](1), 37, 150), newModel(j, p.dst, scrambled[int64](2), 150, 37)
		check(t, rt.Wait(bg, rt.Copy(bg, flipped.Region, must(matrix.Transpose()))))
		flipped.assign(matrix.transposed(1, 0))
		flipped.verify(j)

		src := newModel(j, p.src, scrambled[[3]byte](3), 3, 5, 7, 4).transposed(2, 0, 3, 1).sub([]int{1, 0, 1, 0}, []int{7, 3, 3, 5})
		dst := newModel(j, p.dst, scrambled[[3]byte](4), 4, 6, 6, 2).sub([]int{1, 0, 0, 0}, []int{4, 6, 5, 2}).transposed(1, 0, 3, 2)
		check(t, rt.Wait(bg, rt.Copy(bg, dst.Region, src.Region)))
		dst.assign(src)
		dst.verify(j)
	})
}

type (
	velocity struct{ DX, DY float32 }
	molecule struct {
		Mass float64
		velocity
		kind [3]byte
		Spin uint8
		Note int32
	}
)

func TestFieldsGoFromStructsToArraysAndBack(t *testing.T) {
	onEachPlacement(t, "-gex:obsize 4099", func(t *testing.T, j *job, rt *Runtime, p placement) {
		const n = 700
		structs := newModel(j, p.src, func(i int) molecule {
			return molecule{float64(i), velocity{1, float32(-i)}, [3]byte{1, byte(i), 3}, 9, 77}
		}, n)
		fields := func(of dma.Region) []dma.Region {
			return []dma.Region{must(Field[molecule](of, "Mass")), must(Field[molecule](of, "DY")), must(Field[molecule](of, "kind"))}
		}
		masses, speeds, kinds := newModel(j, p.dst, scrambled[float64](1), n), newModel(j, p.dst, scrambled[float32](2), n), newModel(j, p.dst, scrambled[[3]byte](3), n)
		arrays := []dma.Region{masses.Region, speeds.Region, kinds.Region}
		back := newModel(j, p.src, func(int) molecule { return molecule{Spin: 5, Note: -1} }, n)

		before := rt.Stats()
		check(t, rt.Wait(bg, rt.CopyFields(bg, fields(back.Region), arrays, After(rt.CopyFields(bg, arrays, fields(structs.Region))))))
		if after := rt.Stats(); after.Started != before.Started+2 || after.Completed != before.Completed+2 {
			t.Errorf("two operations took the counts from %+v to %+v", before, after)
		}
		for i, m := range structs.cells {
			masses.cells[i], speeds.cells[i], kinds.cells[i] = m.Mass, m.DY, m.kind
			back.cells[i].Mass, back.cells[i].DY, back.cells[i].kind = m.Mass, m.DY, m.kind
		}
		masses.verify(j)
		speeds.verify(j)
		kinds.verify(j)
		back.verify(j)
	})
}

func TestFieldsOfOneRegionOverlapOnlyThemselves(t *testing.T) {
	j := newJob(t, spec{ranks: 1})
	rt := j.ranks[0]
	m := newModel(j, location{0, allocated}, func(i int) molecule { return molecule{velocity: velocity{DX: float32(i)}} }, 4, 4)
	both := must(Field[molecule](m.Region, "velocity"))
	check(t, rt.Wait(bg, rt.Copy(bg, must(Field[velocity](both, "DY")), must(Field[molecule](m.Region, "DX")))))
	for i := range m.cells {
		m.cells[i].DY = m.cells[i].DX
	}
	wantError(t, rt.Wait(bg, rt.Copy(bg, must(Field[velocity](both, "DY")), must(Field[molecule](m.Region, "DY")))), ErrInvalid, "overlap")
	m.verify(j)
}

// drawView returns a random view of m, with a random order of dimensions. The view has the given shape where that fits.
func drawView[T any](t *rapid.T, m model[T], shape []int) model[T] {
	order, lo, hi := make([]int, len(shape)), make([]int, len(shape)), make([]int, len(shape))
	for d := range order {
		order[d] = d
	}
	m = m.transposed(rapid.Permutation(order).Draw(t, "order")...)
	for d, extent := range shape {
		extent = min(extent, m.shape[d])
		lo[d] = rapid.IntRange(0, m.shape[d]-extent).Draw(t, "corner")
		hi[d] = lo[d] + extent
	}
	return m.sub(lo, hi)
}

func TestCopyWithinARegionIsRefusedOnlyIfItOverlaps(t *testing.T) {
	shared := newJob(t, spec{ranks: 1})
	rapid.Check(t, func(t *rapid.T) {
		j, rt := shared.under(t), shared.ranks[0]
		m := newModel(j, location{0, allocated}, scrambled[int16](1), rapid.SliceOfN(rapid.SampledFrom([]int{4, 1, 2, 5}), 1, 4).Draw(t, "shape")...)
		for range 20 {
			dst := drawView(t, m, rapid.SliceOfN(rapid.IntRange(1, 3), len(m.shape), len(m.shape)).Draw(t, "extents"))
			src := drawView(t, m, dst.shape)
			if !slices.Equal(src.shape, dst.shape) {
				continue
			}
			err := rt.Wait(bg, rt.Copy(bg, dst.Region, src.Region))
			if read := src.places(); slices.ContainsFunc(dst.places(), func(place int) bool { return slices.Contains(read, place) }) {
				wantError(t, err, ErrInvalid, "overlap", "copy through a third region")
			} else {
				check(t, err)
				dst.assign(src)
			}
		}
		m.verify(j)
	})
}
