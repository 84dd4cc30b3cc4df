// Package gpusuite holds the GPU tests that run unchanged on the stand-in driver and on
// real hardware. Each is a job of real processes that uses only the public API.
//
//	go test ./runtime/internal/gpusuite          # on the stand-in
//	go test ./runtime/internal/gpusuite -real    # on this host's GPUs
//
// The binary that "go test -c" makes needs only the driver to run with -real.
package gpusuite
