package binding

// #cgo CFLAGS: -I${SRCDIR}/../../include
// #cgo LDFLAGS: -lrt
import "C"
