//go:build !amd64

package ledger

import goruntime "runtime"

// QuickCaller is the same as Caller on this processor.
func QuickCaller() Site {
	var pc [1]uintptr
	goruntime.Callers(3, pc[:])
	return Site(pc[0])
}
