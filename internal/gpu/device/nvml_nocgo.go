//go:build !cgo

package device

import "errors"

// openNVML is the [Sensors] of NVIDIA's management library.
func openNVML(string) (Sensor, error) {
	return nil, errors.New("this program was built without cgo, which NVML needs")
}
