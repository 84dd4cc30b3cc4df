package layout

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestRunKernelsAgreeWithCopy(t *testing.T) {
	src, before := testenv.Noise(1, 64<<10), testenv.Noise(2, 64<<10)
	try := func(move func(dst, src []byte), dstAt, srcAt, n int) {
		got, want := slices.Clone(before[:n+256]), slices.Clone(before[:n+256])
		move(got[dstAt:][:n], src[srcAt:][:n])
		copy(want[dstAt:][:n], src[srcAt:])
		if !bytes.Equal(got, want) {
			t.Fatalf("%d B from offset %d to %d", n, srcAt, dstAt)
		}
	}
	for dstAt := range lineBytes + 1 {
		for n := range 2 * longBytes {
			try(Move, dstAt, n%lineBytes, n)
		}
		try(Move, dstAt, dstAt, 40_001)
		try(Move, dstAt, 7, 40_001)
		for n := pageBytes; n <= pageBytes+4*lineBytes; n++ {
			try(moveUncached, dstAt, n%lineBytes, n)
		}
	}
}

func TestBlockKernelsAgreeWithAPlainLoop(t *testing.T) {
	src, before := testenv.Noise(1, 1<<20), testenv.Noise(2, 1<<20)
	widths := rapid.OneOf(rapid.SampledFrom([]int64{1, 2, 4, 8, 16, 63, 64, 65, 2048, 30_000}), rapid.Int64Range(1, 40), rapid.Int64Range(1, 700))
	gaps, offsets := rapid.SampledFrom([]int64{0, 1, 56, 300, 2040}), rapid.Int64Range(0, 2*lineBytes)
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			b := Block{Dst: offsets.Draw(t, "dst"), Src: offsets.Draw(t, "src"), Width: widths.Draw(t, "width"), Rows: rapid.Int64Range(1, 9).Draw(t, "rows")}
			b.DstPitch, b.SrcPitch = b.Width+gaps.Draw(t, "dst gap"), b.Width+gaps.Draw(t, "src gap")
			untouched := before[:b.Dst+(b.Rows+1)*b.DstPitch+lineBytes]
			want := slices.Clone(untouched)
			for row := range b.Rows {
				copy(want[b.Dst+row*b.DstPitch:][:b.Width], src[b.Src+row*b.SrcPitch:])
			}
			got := slices.Clone(untouched)
			moveBlockPortably(got[b.Dst:], src[b.Src:], &b)
			if !bytes.Equal(got, want) {
				t.Fatalf("%+v, portably", b)
			}
			for _, uncached := range []bool{false, true} {
				copy(got, untouched)
				moveBlock(got[b.Dst:], src[b.Src:], &b, uncached)
				if !bytes.Equal(got, want) {
					t.Fatalf("%+v with uncached %t", b, uncached)
				}
			}
		}
	})
}

func rowsOf(width, count, pitch int64) Layout {
	var l Layout
	l.Fold(0, width, []int64{count}, []int64{pitch})
	return l
}

func TestWhichLayoutsOutgrowThePrivateCache(t *testing.T) {
	for l, want := range map[Layout]bool{
		rowsOf(8, 1<<16, 2048): true, rowsOf(8, 1<<20, 2056): true, rowsOf(8, 1<<52, 64): true,
		rowsOf(8, 1<<16, 2056): true, rowsOf(8, 256, 1<<20): true,
		rowsOf(8, 1024, 272): false, rowsOf(8, 1<<30, 16): false, Dense(1 << 30): false,
	} {
		if got := l.outgrowsPrivateCache(); got != want {
			t.Errorf("%v: got %t, want %t", &l, got, want)
		}
	}
}

// touched returns memory whose pages exist.
func touched(n int64) []byte { return bytes.Repeat([]byte{1}, int(n)) }

func BenchmarkMove(b *testing.B) {
	for _, n := range []int64{512, 1024, 7200, 32 << 10, 256 << 10} {
		dst, src := touched(n), touched(n)
		for name, move := range map[string]func(dst, src []byte){"builtin": func(dst, src []byte) { copy(dst, src) }, "kernel": Move} {
			b.Run(fmt.Sprintf("%d/%s", n, name), func(b *testing.B) {
				b.SetBytes(n)
				for b.Loop() {
					move(dst, src)
				}
			})
		}
	}
}

// BenchmarkRows has the x and y faces of a cube of 256³ float64 among its layouts.
func BenchmarkRows(b *testing.B) {
	dst, src := touched(136<<20), touched(136 << 20)[2048-8:]
	for _, l := range []Layout{
		rowsOf(8, 1<<16, 2048), rowsOf(8, 1<<16, 2064), rowsOf(8, 1<<10, 272), rowsOf(4, 1<<16, 1024), rowsOf(16, 1<<16, 2048),
		rowsOf(2048, 256, 512<<10), rowsOf(240, 30, 256),
	} {
		dense := Dense(l.Bytes())
		for _, way := range []struct {
			name     string
			to, from *Layout
		}{{"copy", &l, &l}, {"pack", &dense, &l}, {"unpack", &l, &dense}} {
			run := func(kind string, move func()) {
				b.Run(fmt.Sprintf("%dx%d@%d/%s/%s", l.Outer[0].Count, l.Run, l.Outer[0].Stride, way.name, kind), func(b *testing.B) {
					b.SetBytes(dense.Run)
					for b.Loop() {
						move()
					}
				})
			}
			block := NextBlock(way.to, 0, way.from, 0, dense.Run)
			run("portable", func() { moveBlockPortably(dst, src, &block) })
			run("kernel", func() { Copy(dst, way.to, src, way.from, 0, dense.Run) })
		}
	}
}

// transposeOf returns the layout that goes through a matrix by columns.
func transposeOf(elementBytes, rows, columns, pitch int64) Layout {
	var l Layout
	l.Fold(0, elementBytes, []int64{columns, rows}, []int64{elementBytes, pitch})
	return l
}

func TestTilesResumeAnywhere(t *testing.T) {
	const rows, pitch = 150, 4096
	matrix, packed := testenv.Noise(1, rows*pitch), testenv.Noise(2, 1<<17)
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int64{1, 2, 4, 8, 16}).Draw(t, "element")
		columns := rapid.Int64Range(2, 20).Draw(t, "columns")
		across := transposeOf(size, rows, columns, pitch)
		// The other end's runs need not end where the columns do.
		run := size * rapid.SampledFrom([]int64{rows * columns, rows, rows / 3, 1}).Draw(t, "run")
		along := rowsOf(run, across.Bytes()/run, run+size)
		at := rapid.Int64Range(0, across.Bytes()).Draw(t, "at")
		n := across.Bytes() - at - rapid.Int64Range(0, across.Bytes()-at).Draw(t, "left out")
		if !across.Transposed() || !across.outgrowsPrivateCache() && !along.outgrowsPrivateCache() {
			t.Fatalf("%v is not tiled", &across)
		}
		wantMatrix, wantPacked := slices.Clone(matrix), slices.Clone(packed)
		for position := at; position < at+n; position++ {
			element := position / size
			i, k := element%rows*pitch+element/rows*size+position%size, position+position/run*size
			wantMatrix[i], wantPacked[k] = packed[k], matrix[i]
		}
		gotMatrix, gotPacked := slices.Clone(matrix), slices.Clone(packed)
		Copy(gotMatrix, &across, packed, &along, at, n)
		Copy(gotPacked, &along, matrix, &across, at, n)
		if m, p := bytes.Equal(gotMatrix, wantMatrix), bytes.Equal(gotPacked, wantPacked); !m || !p {
			t.Fatalf("%v and %v: into the first %v, out of it %v", &across, &along, m, p)
		}
	})
}

// BenchmarkTranspose goes in pieces, as a large copy does.
func BenchmarkTranspose(b *testing.B) {
	const piece = 256 << 10
	dst, src := touched(32<<20), touched(32<<20)
	for _, c := range [][2]int64{{8, 256}, {8, 500}, {8, 2000}, {8, 2048}, {4, 2048}} {
		across := transposeOf(c[0], c[1], c[1], c[0]*c[1])
		along := Dense(across.Bytes())
		for i, ends := range [][2]*Layout{{&along, &across}, {&across, &along}} {
			b.Run(fmt.Sprintf("%dx%dx%d/%s", c[1], c[1], c[0], []string{"read", "write"}[i]), func(b *testing.B) {
				b.SetBytes(along.Run)
				for b.Loop() {
					for at := int64(0); at < along.Run; at += piece {
						Copy(dst, ends[0], src, ends[1], at, min(piece, along.Run-at))
					}
				}
			})
		}
	}
}
