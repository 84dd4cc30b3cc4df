package layout

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/base/memfd"
	"github.com/sluice/sluice/internal/base/region"
)

func TestTouchFindsEveryBadPageOfALayoutAndNoOther(t *testing.T) {
	const pages = 12
	page := int64(os.Getpagesize())
	memory, err := unix.Mmap(-1, 0, int(pages*page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(memory) }()
	protect := func(p int64, access int) {
		if err := unix.Mprotect(memory[p*page:][:page], access); err != nil {
			t.Fatal(err)
		}
	}
	for _, l := range []Layout{
		{Offset: page - 1, Run: 3*page + 2},
		{Offset: 100, Run: 8, Dims: 1, Outer: [region.MaxDims]region.Dim{{Count: 30, Stride: page/3 + 1}}},
		{Offset: page - 4, Run: 8, Dims: 1, Outer: [region.MaxDims]region.Dim{{Count: 3, Stride: 4 * page}}},
		{Run: 4, Dims: 2, Outer: [region.MaxDims]region.Dim{{Count: 5, Stride: 2 * page}, {Count: 9, Stride: 4}}},
	} {
		var used [pages]bool
		for position := range l.Bytes() {
			offset, _ := l.RunAt(position)
			used[offset/page] = true
		}
		for p := range int64(pages) {
			protect(p, unix.PROT_READ)
			_, readFaulted := memfd.Guard(func() { Touch(memory, &l, 0, l.Bytes(), false) })
			address, faulted := memfd.Guard(func() { Touch(memory, &l, 0, l.Bytes(), true) })
			offset, within := memfd.OffsetIn(memory, address)
			if readFaulted || faulted != used[p] || faulted && (!within || offset/page != p) {
				t.Errorf("%v with page %d read-only: reading faulted: %v; writing: %v, at %d", &l, p, readFaulted, faulted, offset)
			}
			protect(p, unix.PROT_READ|unix.PROT_WRITE)
		}
	}
}

func TestGuardPassesOtherPanicsOn(t *testing.T) {
	defer func() {
		if r := recover(); r != "a bug" {
			t.Errorf("recovered %v", r)
		}
	}()
	memfd.Guard(func() { panic("a bug") })
}
