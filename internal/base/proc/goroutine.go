package proc

import (
	goruntime "runtime"
	"strconv"
	"strings"
)

// Goroutine returns the number by which a stack dump names the calling goroutine.
func Goroutine() uint64 {
	var buffer [32]byte // Enough for the start of a dump: "goroutine 7 [running]:".
	header := string(buffer[:goruntime.Stack(buffer[:], false)])
	digits, _, _ := strings.Cut(strings.TrimPrefix(header, "goroutine "), " ")
	number, _ := strconv.ParseUint(digits, 10, 64)
	return number
}
