//go:build !cgo

package gputest

import "errors"

const haveCgo = false

func dial(string) (remote, error) { return nil, errors.New("this test was built without cgo") }

func endApp(string) {}
