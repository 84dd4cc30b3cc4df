package binding

// #cgo CFLAGS: -I${SRCDIR}/../../include
import "C"
