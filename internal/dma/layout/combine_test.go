package layout

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/base/arith"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func sumOf[T any](t testing.TB) arith.Kernel {
	t.Helper()
	k, err := arith.KernelFor(arith.Sum, arith.ElementOf(reflect.TypeFor[T]()))
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestCombineAgreesWithAPlainLoop(t *testing.T) {
	const rows = 300
	src, before := testenv.Noise(1, 3<<19), testenv.Noise(2, 3<<19)
	got, want := slices.Clone(before), slices.Clone(before)
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int64{1, 2, 4, 8, 12, 16, 24}).Draw(t, "element")
		columns := rapid.Int64Range(1, 20).Draw(t, "columns")
		total := size * rows * columns
		layouts := rapid.SampledFrom([]Layout{
			Dense(total), rowsOf(size, rows*columns, 2*size), rowsOf(size, rows*columns, 256), rowsOf(size*columns, rows, 4096),
			rowsOf(size*rows, columns, size*rows+8), rowsOf(size*rows/3, 3*columns, size*rows),
			transposeOf(size, rows, columns, 4096), transposeOf(size, rows, columns, 500), transposeOf(size, columns, rows, 8192),
		})
		to, from := layouts.Draw(t, "to"), layouts.Draw(t, "from")
		elements := rows*columns - rapid.Int64Range(0, rows*columns).Draw(t, "left out")
		starts := rapid.Int64Range(0, rows*columns-elements)
		dstAt, srcAt, n := size*starts.Draw(t, "dst at"), size*starts.Draw(t, "src at"), size*elements
		copy(got, before)
		copy(want, before)
		for i := range n {
			d, _ := to.RunAt(dstAt + i)
			s, _ := from.RunAt(srcAt + i)
			want[d] = 3*want[d] + src[s]
		}
		Combine(got, &to, dstAt, src, &from, srcAt, n, func(dst, src []byte) {
			if len(dst) != len(src) || int64(len(dst))%size != 0 {
				t.Fatalf("pieces of %d and %d B, with elements of %d", len(dst), len(src), size)
			}
			for i := range dst {
				dst[i] = 3*dst[i] + src[i]
			}
		})
		if !bytes.Equal(got, want) {
			t.Fatalf("%d B from %v at %d into %v at %d", n, &from, srcAt, &to, dstAt)
		}
	})
}

// BenchmarkCombine adds float32, and copies the same views to compare with. It goes in pieces, as a large reduction does.
func BenchmarkCombine(b *testing.B) {
	const piece = 256 << 10
	dst, src, sum := touched(136<<20), touched(136<<20), sumOf[float32](b)
	for _, c := range []struct {
		name string
		view Layout
	}{
		{"dense", Dense(piece)}, {"field", rowsOf(4, 1<<16, 12)}, {"vectors", rowsOf(12, 1<<16, 32)},
		{"short column", rowsOf(8, 1<<10, 272)}, {"long column", rowsOf(8, 1<<16, 2048)},
		{"rows of 64", rowsOf(64, 2048, 128)}, {"rows of 136", rowsOf(136, 1024, 256)}, {"rows of 240", rowsOf(240, 30, 256)},
		{"rows of 520", rowsOf(520, 256, 1024)}, {"rows of 2048", rowsOf(2048, 256, 512<<10)},
		{"transpose of 256", transposeOf(8, 256, 256, 8*256)}, {"transpose of 2000", transposeOf(8, 2000, 2000, 8*2000)},
		{"transpose of 2048", transposeOf(4, 2048, 2048, 4*2048)},
	} {
		n, dense := c.view.Bytes(), Dense(c.view.Bytes())
		for _, way := range []struct {
			name     string
			to, from *Layout
		}{{"from", &dense, &c.view}, {"into", &c.view, &dense}, {"both", &c.view, &c.view}} {
			run := func(kind string, do func(at, n int64)) {
				b.Run(fmt.Sprintf("%s/%s/%s", c.name, way.name, kind), func(b *testing.B) {
					b.SetBytes(n)
					for b.Loop() {
						for at := int64(0); at < n; at += piece {
							do(at, min(piece, n-at))
						}
					}
				})
			}
			run("copy", func(at, n int64) { Copy(dst, way.to, src, way.from, at, n) })
			run("sum", func(at, n int64) { Combine(dst, way.to, at, src, way.from, at, n, sum.Apply) })
		}
	}
}
