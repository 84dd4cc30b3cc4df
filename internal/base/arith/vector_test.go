package arith

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
)

// combinePortably is Combine without the vector loops.
func combinePortably(k Kernel, dst, a, b []byte) {
	o := k.operator()
	if k.Averages() && !k.Halves() {
		o = Sum
	}
	numbers[k.numberType()].combine(o, dst, a, b)
}

func noise(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// specialValues returns the encodings of zero, one, infinity, the smallest normal number and a quiet NaN, and of their
// neighbors, with both signs. As integers, they include the smallest and the largest.
func specialValues(t numberType) (values [][]byte) {
	size := numbers[t].bytes
	if t.isComplex() {
		size /= 2
	}
	fractionBits := map[int]int{1: 3, 2: 10, 4: 23, 8: 52}[size]
	if t == typeBFloat16 {
		fractionBits = 7
	}
	sign, normal := uint64(1)<<(8*size-1), uint64(1)<<fractionBits
	for _, bits := range []uint64{0, normal, sign/2 - normal, sign - normal, sign - normal/2} {
		for _, near := range []uint64{bits - 1, bits, bits + 1} {
			values = append(values, binary.LittleEndian.AppendUint64(nil, near)[:size], binary.LittleEndian.AppendUint64(nil, near^sign)[:size])
		}
	}
	if !t.isComplex() {
		return values
	}
	var pairs [][]byte
	for i, re := range values {
		for j := i % 5; j < len(values); j += 5 {
			pairs = append(pairs, slices.Concat(re, values[j]))
		}
	}
	return pairs
}

// operands returns every pair of special values, and then random bits.
func operands(t numberType) (a, b []byte) {
	values := specialValues(t)
	for _, x := range values {
		for _, y := range values {
			a, b = append(a, x...), append(b, y...)
		}
	}
	return append(a, noise(1, 1<<16)...), append(b, noise(2, 1<<16)...)
}

func firstDifference(got, want []byte, size int) int {
	for at := 0; !bytes.Equal(got[at:], want[at:]); at += size {
		if !bytes.Equal(got[at:][:size], want[at:][:size]) {
			return at
		}
	}
	return -1
}

func TestVectorsGiveThePortableBitsInEitherOrder(t *testing.T) {
	for _, k := range allKernels() {
		a, b := operands(k.numberType())
		want, size := make([]byte, len(a)), k.ElementBytes()
		combinePortably(k, want, a, b)
		for name, combine := range map[string]func(dst []byte){
			"apart":            func(dst []byte) { k.Combine(dst, a, b) },
			"into a":           func(dst []byte) { copy(dst, a); k.Combine(dst, dst, b) },
			"into b":           func(dst []byte) { copy(dst, b); k.Combine(dst, a, dst) },
			"swapped":          func(dst []byte) { k.Combine(dst, b, a) },
			"portably swapped": func(dst []byte) { combinePortably(k, dst, b, a) },
			"portably into b":  func(dst []byte) { copy(dst, b); combinePortably(k, dst, a, dst) },
		} {
			got := make([]byte, len(a))
			combine(got)
			if !bytes.Equal(got, want) {
				at := firstDifference(got, want, size)
				t.Errorf("%v of %x and %x, %s: got %x, want %x", k, a[at:][:size], b[at:][:size], name, got[at:][:size], want[at:][:size])
			}
		}
	}
}

func TestVectorsScaleToThePortableBits(t *testing.T) {
	for number := range numberTypes {
		k, values := kernelOf(Average, number), append(bytes.Join(specialValues(number), nil), noise(1, 1<<14)...)
		for _, denominator := range []int{1, 2, 3, 7, 64, 4095, 4096} {
			numerator := 1
			if k.Halves() {
				numerator = 4
			}
			got, want := bytes.Clone(values), bytes.Clone(values)
			k.Scale(got, numerator, denominator)
			numbers[number].scale(want, numerator, denominator)
			if !bytes.Equal(got, want) {
				t.Errorf("%v, over %d: byte %d differs", k, denominator, firstDifference(got, want, 1))
			}
		}
	}
}

func TestKernelsAtEveryLengthAndAlignment(t *testing.T) {
	const longest, margin = 200, 64
	a, b, before := noise(1, longest+2*margin), noise(2, longest+2*margin), noise(3, longest+2*margin)
	got, want := bytes.Clone(before), bytes.Clone(before)
	for _, k := range allKernels() {
		for n := 0; n <= longest; n += k.ElementBytes() {
			for shift := range 32 {
				x, y := a[shift*3%margin:][:n], b[shift*7%margin:][:n]
				copy(got, before)
				copy(want, before)
				k.Combine(got[shift:][:n], x, y)
				combinePortably(k, want[shift:][:n], x, y)
				if k.Averages() {
					k.Scale(got[shift:][:n], 1, 3+shift%2)
					numbers[k.numberType()].scale(want[shift:][:n], 1, 3+shift%2)
				}
				if !bytes.Equal(got, want) {
					t.Fatalf("%v of %d B at offset %d: byte %d differs", k, n, shift, firstDifference(got, want, 1))
				}
			}
		}
	}
}

func TestLongArraysAreDoneToTheEnd(t *testing.T) {
	const n = 2<<20 + 36
	k, values := kernelOf(Average, typeFloat32), encode(t, slices.Repeat([]float32{3}, n/4))
	k.Apply(values, values)
	k.Scale(values, 1, 3)
	if !bytes.Equal(values, encode(t, slices.Repeat([]float32{2}, n/4))) {
		t.Error("(3+3)/3 is not 2 everywhere")
	}
}

func TestKernelsFaultOnlyPastTheirOperandsAndUnderAGuard(t *testing.T) {
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	if err := unix.Mprotect(memory[page:], unix.PROT_NONE); err != nil {
		t.Fatal(err)
	}
	good, last, straddling := make([]byte, 160), memory[page-160:page], memory[page-80:page+80]
	for _, k := range allKernels() {
		k.Combine(last, last, last)
		for role, f := range map[string]func(){
			"dst": func() { k.Combine(straddling, good, good) }, "a": func() { k.Combine(good, straddling, good) },
			"b": func() { k.Combine(good, good, straddling) }, "values": func() { k.Scale(straddling, 1, 3) },
		} {
			address, faulted := memfd.Guard(f)
			if _, within := memfd.OffsetIn(straddling, address); !faulted || !within {
				t.Errorf("%v with a protected %s: faulted is %t, at %#x", k, role, faulted, address)
			}
		}
	}
}

// BenchmarkKernels has a copy of each size, to compare with. The operands are ordinary numbers of every type.
func BenchmarkKernels(b *testing.B) {
	for _, n := range []int{8 << 10, 256 << 10, 64 << 20} {
		dst, x, y := bytes.Repeat([]byte{0x3f}, n), bytes.Repeat([]byte{0x3f}, n), bytes.Repeat([]byte{0x3e}, n)
		run := func(name string, f func()) {
			b.Run(fmt.Sprintf("%d/%s", n, name), func(b *testing.B) {
				b.SetBytes(int64(n))
				for b.Loop() {
					f()
				}
			})
		}
		run("copy", func() { copy(dst, x) })
		for _, k := range allKernels() {
			run(k.String()+"/vector", func() { k.Combine(dst, x, y) })
			run(k.String()+"/portable", func() { combinePortably(k, dst, x, y) })
			if k.Averages() {
				for _, members := range []int{3, 4} {
					run(fmt.Sprintf("%v/with Scale by %d", k, members), func() { k.Combine(dst, x, y); k.Scale(dst, 1, members) })
				}
			}
		}
	}
}
