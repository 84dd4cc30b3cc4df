package runtime

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/dma"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/ucxtest"
)

// A damage makes accesses to a mapped file fault, from a given page-aligned offset to the end.
type damage func(file *os.File, memory []byte, from int) error

func truncated(file *os.File, _ []byte, from int) error { return file.Truncate(int64(from)) }
func readOnly(_ *os.File, memory []byte, from int) error {
	return unix.Mprotect(memory[from:], unix.PROT_READ)
}

// inaccessible makes memory fault as if it were unmapped, but keeps other mappings from reusing its addresses.
func inaccessible(_ *os.File, memory []byte, from int) error {
	return unix.Mprotect(memory[from:], unix.PROT_NONE)
}

// attachDamaged returns a region of ones. Accesses to about the last two thirds of it fault.
func attachDamaged(t *testing.T, rt *Runtime, shape []int, breakMapping damage) (r dma.Region, detach func()) {
	t.Helper()
	n := shape[0] * shape[1]
	file := must(os.Create(filepath.Join(t.TempDir(), "data")))
	defer func() { check(t, file.Close()) }()
	must(file.Write(bytes.Repeat([]byte{1}, n)))
	memory := must(unix.Mmap(int(file.Fd()), 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	r = must(Attach(rt, memory, shape...))
	check(t, breakMapping(file, memory, n/3&^(os.Getpagesize()-1)))
	return r, func() { check(t, errors.Join(rt.Detach(bg, r), unix.Munmap(memory))) }
}

// leftHalf returns the first half of each row.
func leftHalf(r dma.Region) dma.Region {
	return must(r.Sub([]int{0, 0}, []int{r.Shape()[0], r.Shape()[1] / 2}))
}

// gridCopyKinds submit an operation from one contiguous grid of bytes to another.
var gridCopyKinds = map[string]func(rt *Runtime, dst, src dma.Region) Event{
	"copy":    func(rt *Runtime, dst, src dma.Region) Event { return rt.Copy(bg, dst, src) },
	"strided": func(rt *Runtime, dst, src dma.Region) Event { return rt.Copy(bg, leftHalf(dst), leftHalf(src)) },
	"reduce":  func(rt *Runtime, dst, src dma.Region) Event { return Reduce[byte](bg, rt, dst, src, Max) },
	"blocks": func(rt *Runtime, dst, src dma.Region) Event {
		half := src.Shape()[0] / 2
		return rt.CopyBlocks(bg, dst, src, []dma.Block{{Dst: half, Count: half}, {Src: half, Count: half}})
	},
}

// checkBadMemory uses damaged memory of rank 1 as one end of every kind of operation. sound makes the other end. Valid
// copies that are submitted just before and after each operation must arrive intact.
func checkBadMemory(t *testing.T, j *job, sound func(shape []int) dma.Region) {
	owner := j.ranks[1]
	for _, shape := range [][]int{{4, 16}, {8 << 10, 16}, {2, 64 << 10}, {64, 64 << 10}} {
		other := sound(shape)
		const bystanderBytes = 100_000
		near := must(Attach(owner, testenv.Noise(1, bystanderBytes)))
		try := func(what, phrase string, submit func(rt *Runtime) Event) {
			t.Helper()
			for _, rt := range j.ranks {
				before, after := j.zeros(0, bystanderBytes), j.zeros(0, bystanderBytes)
				first, failing, last := rt.Copy(bg, before, near), submit(rt), rt.Copy(bg, after, near)
				err := rt.Wait(bg, failing)
				if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), phrase) {
					t.Fatalf("%s of %v, requested by rank %d: got %v, want %q", what, shape, rt.Rank(), err, phrase)
				}
				check(t, rt.Wait(bg, first, last))
				j.want(before, testenv.Noise(1, bystanderBytes))
				j.want(after, testenv.Noise(1, bystanderBytes))
				check(t, errors.Join(j.ranks[0].Free(before), j.ranks[0].Free(after)))
			}
		}
		for name, breakMapping := range map[string]damage{"truncated": truncated, "inaccessible": inaccessible, "read-only": readOnly} {
			const unreadable, unwritable = "source: the memory that rank 1 attached cannot be read", "destination: the memory that rank 1 attached cannot be written"
			bad, detach := attachDamaged(t, owner, shape, breakMapping)
			for kind, submit := range gridCopyKinds {
				try(kind+" to "+name, unwritable, func(rt *Runtime) Event { return submit(rt, bad, other) })
				if name != "read-only" {
					try(kind+" from "+name, unreadable, func(rt *Runtime) Event { return submit(rt, other, bad) })
				}
			}
			try("fill of "+name, unwritable, func(rt *Runtime) Event { return Fill(bg, rt, bad, byte(7)) })
			detach()
		}
		check(t, owner.Wait(bg, owner.Copy(bg, near, j.filled(0, 2, bystanderBytes))))
		j.want(near, testenv.Noise(2, bystanderBytes))
	}
}

func TestBadMemoryFailsOnlyItsCopy(t *testing.T) {
	for name, c := range map[string]struct {
		spec
		otherRank int
	}{
		"within a rank": {spec{ranks: 2}, 1},
		"shm":           {spec{ranks: 2}, 0},
		"tcp":           {spec{ranks: 3, nodes: 3}, 0},
		"one buffer":    {spec{ranks: 2, nodes: 2, args: "-gex:obcount 1 -gex:obsize 8k"}, 0},
		"tls":           {spec{ranks: 2, nodes: 2, args: "-ll:tls 1"}, 0},
		"checksums":     {spec{ranks: 2, nodes: 2, args: "-gex:cksum 1"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, c.spec)
			checkBadMemory(t, j, func(shape []int) dma.Region {
				return must(Attach(j.ranks[c.otherRank], make([]byte, shape[0]*shape[1]), shape...))
			})
		})
	}
}

func TestBadMemoryDoesNotReachTheGPUDriver(t *testing.T) {
	for rank := range 2 {
		t.Run(fmt.Sprint("GPU of rank ", rank), func(t *testing.T) {
			j, _ := gpuJob(t, 2, "")
			checkBadMemory(t, j, func(shape []int) dma.Region {
				return must(Alloc[byte](j.ranks[rank], memoryOf(j.ranks[rank], true), shape...))
			})
		})
	}
}

func TestBadMemoryDoesNotReachUCX(t *testing.T) {
	ucxtest.Loaded(t, func(t *testing.T, _ ucxtest.Install) {
		j := newJob(t, spec{ranks: 2, args: "-ll:networks ucx", adjust: emulatePuts})
		attach := func(rank int, shape ...int) dma.Region {
			return must(Attach(j.ranks[rank], make([]byte, shape[0]*shape[1]), shape...))
		}
		checkBadMemory(t, j, func(shape []int) dma.Region { return attach(0, shape...) })
		// The pair still uses RDMA, both ways.
		for from := range 2 {
			j.copyBy("ucx-put", from, attach(1-from, 4, writeBytes/4), attach(from, 4, writeBytes/4))
		}
	})
}

func TestSmallReductionOfAttachedMemoryIsDoneOnceByItsCaller(t *testing.T) {
	rt := newJob(t, spec{ranks: 1}).ranks[0]
	const n = 1 << 15
	sums := make([]int64, n)
	dst := must(Attach(rt, sums))
	if done := Reduce[int64](bg, rt, dst, must(Attach(rt, slices.Repeat([]int64{1}, n))), Sum); done != (Event{}) {
		t.Error("the reduction was not done when its submit returned")
	}
	wantError(t, rt.Wait(bg, Reduce[int64](bg, rt, dst, attachAs[int64](t, rt, n, n/2, 10), Sum)), ErrInvalid, "source: ", "cannot be read")
	if got := slices.Compact(sums); !slices.Equal(got, []int64{11, 1}) {
		t.Errorf("the destination holds runs of %v, want of 11 and 1", got)
	}
}

// attachAs returns a region of n elements with one value. Only the first readable elements can be read.
func attachAs[T any](t *testing.T, rt *Runtime, n, readable int, value T, shape ...int) dma.Region {
	memory := must(unix.Mmap(-1, 0, n*int(unsafe.Sizeof(value)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	elements := unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), n)
	for i := range elements {
		elements[i] = value
	}
	r := must(Attach(rt, elements, shape...))
	check(t, inaccessible(nil, memory, readable*int(unsafe.Sizeof(value))))
	t.Cleanup(func() { check(t, errors.Join(rt.Detach(bg, r), unix.Munmap(memory))) })
	return r
}

func TestFailedReductionAppliesOnlyItsOwnOperands(t *testing.T) {
	for _, args := range []string{"", "-gex:cksum 1"} {
		j := newJob(t, spec{ranks: 2, nodes: 2, args: args})
		// The first shape is packed into output buffers, and the second is sent in place. Both fault within a fragment.
		for _, shape := range [][]int{{1 << 15, 16}, {2, 1 << 18}} {
			const n, old, operand = 1 << 19, 0x0102030405060708, 3
			rt, want := j.ranks[1], []int64{old, old * operand}
			src := attachAs[int64](t, rt, n, n/3&^8191, operand, shape...)
			products := slices.Repeat([]int64{old}, n)
			dst := must(Attach(j.ranks[0], products, shape...))
			hi := []int{shape[0], shape[1] - 1}
			err := rt.Wait(bg, Reduce[int64](bg, rt, must(dst.Sub([]int{0, 0}, hi)), must(src.Sub([]int{0, 0}, hi)), Product))
			wantError(t, err, ErrInvalid, "cannot be read")
			check(t, j.ranks[0].Detach(bg, dst))
			if got := slices.Compact(slices.Sorted(slices.Values(products))); !slices.Equal(got, want) {
				t.Errorf("with %q and the shape %v, the destination holds %x, want only %x", args, shape, got, want)
			}
		}
	}
}

func TestUnreadableIndexFailsTheGather(t *testing.T) {
	j := newJob(t, spec{ranks: 2})
	const rows = 1 << 15
	index := attachAs[int32](t, j.ranks[1], rows, rows/2, 5)
	for _, rt := range j.ranks {
		err := rt.Wait(bg, rt.Gather(bg, j.zeros(0, rows), j.zeros(1, rows), index))
		wantError(t, err, ErrInvalid, "index: ", "the memory that rank 1 attached cannot be read at byte")
	}
}
