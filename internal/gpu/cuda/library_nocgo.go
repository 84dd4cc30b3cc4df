//go:build !cgo

package cuda

import "errors"

// Load fails, because loading a library needs cgo.
func Load(string) (API, error) {
	return nil, errors.New("this program was built without cgo, which loading the CUDA driver needs; " +
		"rebuild it with CGO_ENABLED=1 and a C compiler")
}
