//go:build !cgo

package nvml

import "errors"

// Open opens the Sensor of the GPU with a UUID.
func Open(string) (Sensor, error) {
	return nil, errors.New("this program was built without cgo, which NVML needs")
}
