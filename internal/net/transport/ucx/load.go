//go:build cgo

package ucx

/*
#cgo LDFLAGS: -ldl -lpthread
#include "load.h"
*/
import "C"

import (
	"fmt"
	"sync"
	"syscall"
)

// The oldest UCX whose requests take a memory handle.
const oldestMajor, oldestMinor = 1, 13

type version struct{ major, minor, patch int }

// load returns the version of UCX, which stays loaded.
var load = sync.OnceValues(func() (version, error) {
	var failure C.shim_message
	errno := C.load_ucx(&failure)
	if errno != 0 {
		return version{}, fmt.Errorf("cannot start a thread to load UCX: %w", syscall.Errno(errno))
	}
	if failure.text[0] != 0 {
		return version{}, fmt.Errorf("cannot load UCX: %s; install UCX %d.%d or later, or add its lib folder to LD_LIBRARY_PATH",
			C.GoString(&failure.text[0]), oldestMajor, oldestMinor)
	}
	var parts [3]C.uint
	C.shim_version(&parts[0])
	v := version{major: int(parts[0]), minor: int(parts[1]), patch: int(parts[2])}
	if v.major != oldestMajor || v.minor < oldestMinor {
		return v, fmt.Errorf("found UCX %d.%d, but need %d.%d or a later %[3]d.x; put one first in LD_LIBRARY_PATH", v.major, v.minor, oldestMajor, oldestMinor)
	}
	return v, nil
})
