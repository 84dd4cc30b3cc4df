//go:build !cgo

package pmix

import "errors"

var errNoCgo = errors.New("this program was built with CGO_ENABLED=0, and cannot load " + libraryName + "; build it with cgo")

func load() error                             { return errNoCgo }
func initialize() (rank, size int, err error) { return 0, 0, errNoCgo }
func put(string, string) error                { return errNoCgo }
func getFromRoot(string) (string, error)      { return "", errNoCgo }
func finalize() error                         { return errNoCgo }
func abort(int)                               {}
