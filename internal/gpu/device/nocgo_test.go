//go:build !cgo

package device_test

import "testing"

func TestOpenWithoutCgo(t *testing.T) {
	wantUnavailable(t, "", "without cgo", "CGO_ENABLED=1")
}
