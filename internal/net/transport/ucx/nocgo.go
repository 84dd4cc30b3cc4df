//go:build !cgo

package ucx

import (
	"errors"

	"github.com/sluice/sluice/internal/net/transport"
)

var errNoCgo = errors.New("this program was built without cgo, which loading UCX needs; rebuild it with CGO_ENABLED=1 and a C compiler")

// New says why there is no UCX.
func New(config Config) (transport.Transport, error) {
	_ = config.Endpoint.Close()
	return nil, errNoCgo
}

// Describe says why there is no UCX.
func Describe() (Info, error) { return Info{}, errNoCgo }
