package memfd

import (
	"os"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
	"golang.org/x/sys/unix"
)

func TestSharedFile(t *testing.T) {
	page := int64(os.Getpagesize())
	fd, err := Create("test", 2*page)
	testenv.Check(t, err)
	defer func() { _ = unix.Close(fd) }()
	mapAt := func(offset, bytes int64) []byte {
		memory, err := Map(fd, offset, bytes)
		testenv.Check(t, err)
		t.Cleanup(func() { Unmap(memory) })
		return memory
	}
	Word(mapAt(0, 2*page), int(page)+8).Store(7)
	if got := Word(mapAt(page, page), 8).Load(); got != 7 {
		t.Errorf("the second mapping holds %d", got)
	}
	if _, err := Map(fd, page, page+1); err == nil {
		t.Error("mapped past the end of the file, where a touch would fault")
	}
	if unix.Ftruncate(fd, page) == nil {
		t.Error("the file can shrink under its mappings")
	}
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC == 0 {
		t.Errorf("a child would inherit the file: flags %#x, %v", flags, err)
	}
}

func TestImpossibleSizesAreErrors(t *testing.T) {
	if _, err := Private(1 << 62); err == nil {
		t.Error("mapped 4 EiB")
	}
	if _, err := Create("test", -1); err == nil {
		t.Error("created a file of -1 B")
	}
}
