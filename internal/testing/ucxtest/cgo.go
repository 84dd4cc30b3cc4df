//go:build cgo

package ucxtest

const hasCgo = true
