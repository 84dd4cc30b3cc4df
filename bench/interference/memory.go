package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/runtime"
)

// A memoryMeter reads how much memory this rank owns. The resident size would not do, because it includes the pages of
// other ranks that this one has mapped. The meter adds up:
//
//   - the anonymous memory and the page tables, including those for the other ranks' pages;
//   - the pages of this rank's memory file, whichever rank touched them;
//   - the whole rings of its shared-memory connections, although the other ends count those too.
type memoryMeter struct {
	// file is the path of the memory file, which holds the regions from Alloc.
	file string
}

// newMemoryMeter finds the rank's memory file. The rank also has the files of its peers open, so it allocates a region
// and looks for the file that is mapped there.
func (r *rank) newMemoryMeter() (m memoryMeter, err error) {
	region, err := runtime.Alloc[byte](r.rt, r.rt.HostMemory(), 1)
	if err != nil {
		return m, err
	}
	memory, err := runtime.Slice[byte](r.rt, region)
	if err != nil {
		return m, err
	}
	all, err := readMappings()
	if err != nil {
		return m, err
	}
	address := uint64(uintptr(unsafe.Pointer(&memory[0])))
	files, _ := filepath.Glob("/proc/self/fd/*") // The pattern is well formed.
	for _, file := range files {
		var stat unix.Stat_t
		if unix.Stat(file, &stat) != nil {
			continue
		}
		for _, found := range all {
			if found.start <= address && address < found.end && found.inode == stat.Ino && found.device == stat.Dev {
				return memoryMeter{file}, r.rt.Free(region)
			}
		}
	}
	return m, errors.New("the rank's memory file is not among its open files")
}

func (m memoryMeter) read() (bytes int64, err error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	for _, key := range []string{"RssAnon:", "VmPTE:"} {
		var kibibytes int64
		_, rest, _ := strings.Cut(string(status), key)
		if _, err := fmt.Sscanf(rest, "%d kB", &kibibytes); err != nil {
			return 0, fmt.Errorf("reading %s in /proc/self/status: %w", key, err)
		}
		bytes += kibibytes << 10
	}
	all, err := readMappings()
	for _, found := range all {
		if found.isRings {
			bytes += int64(found.end - found.start)
		}
	}
	var stat unix.Stat_t
	err = errors.Join(err, unix.Stat(m.file, &stat))
	return bytes + stat.Blocks*512, err
}

// A mapping is a line of /proc/self/maps.
type mapping struct {
	start, end, device, inode uint64
	isRings                   bool
}

// readMappings returns the mappings of memory files.
func readMappings() (all []mapping, err error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(maps)) {
		if !strings.Contains(line, "/memfd:") {
			continue
		}
		var (
			m            = mapping{isRings: strings.Contains(line, "sluice-rings")}
			mode, offset string
			major, minor uint32
		)
		if _, err := fmt.Sscanf(line, "%x-%x %s %s %x:%x %d", &m.start, &m.end, &mode, &offset, &major, &minor, &m.inode); err != nil {
			return nil, fmt.Errorf("reading %q in /proc/self/maps: %w", line, err)
		}
		m.device = unix.Mkdev(major, minor)
		all = append(all, m)
	}
	return all, nil
}
