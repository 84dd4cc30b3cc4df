// Package nvml watches the health of GPUs through NVIDIA's management library.
package nvml

// A Sensor is what NVML knows of one GPU.
type Sensor interface {
	// NVLinks counts the active links, or is -1.
	NVLinks() int
	// Read waits a moment for news, or until stop is closed.
	Read(stop <-chan struct{}) Reading
	Close()
}

// A Reading is the state of a GPU.
type Reading struct {
	// Xid is the number of an error that the driver has just logged, or 0.
	Xid int
	// Lost says that the GPU cannot be reached. Busy says that it is running a kernel, and
	// Idle that it is not; neither is set if that is unknown.
	Lost, Busy, Idle bool
}
