package memfd

import (
	"runtime/debug"
	"unsafe"
)

// Guard calls f, which accesses memory that may have been unmapped, truncated or protected. If an access faults, f
// stops there and Guard returns the address.
func Guard(f func()) (address uintptr, faulted bool) {
	before := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(before)
		switch r := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			address, faulted = r.Addr(), true
		default:
			panic(r)
		}
	}()
	f()
	return 0, false
}

// OffsetIn returns the offset of an address in memory, and whether the address lies within it.
func OffsetIn(memory []byte, address uintptr) (offset int64, within bool) {
	distance := address - uintptr(unsafe.Pointer(unsafe.SliceData(memory)))
	return int64(distance), distance < uintptr(len(memory))
}
