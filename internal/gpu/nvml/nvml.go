// Package nvml reads the health of a GPU from NVML, NVIDIA's management library, which it loads at run time
// through go-nvml.
//
//   - nvml.go declares the [Sensor], and sensor_cgo.go implements it.
//   - forward.h and symbols.c define NVML's functions, so that a program starts on a host without NVML.
//   - symbols_test.go generates symbols.c.
package nvml

// A Sensor reads the state of one GPU.
type Sensor interface {
	// NVLinks returns the number of active NVLinks, or -1 if it is unknown.
	NVLinks() int
	// Read waits briefly for an Xid, or until stop is closed, and returns the GPU's state.
	Read(stop <-chan struct{}) Reading
	Close()
}

// A Reading is the state of a GPU.
type Reading struct {
	// Xid is the number of an error that the driver has just logged, or 0.
	Xid int
	// Lost is set if the GPU cannot be reached. Busy is set if it is running a kernel, and Idle if it is not. If
	// that is unknown, neither is set.
	Lost, Busy, Idle bool
}
