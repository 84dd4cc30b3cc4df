//go:build !cgo

package device

import "errors"

func load(string) (cuda, error) {
	return nil, errors.New("this program was built without cgo, which loading the CUDA driver needs; " +
		"rebuild it with CGO_ENABLED=1 and a C compiler")
}
