package sim

import (
	"runtime/debug"
	"syscall"

	"github.com/sluice/sluice/internal/net/transport"
)

// Guarded implements transport.Guardable, so that attached memory is read and written in place, as with TCP.
func (c routedConn) Guarded() transport.Conn { return guardedConn(c) }

type guardedConn struct{ *conn }

func (g guardedConn) Read(p []byte) (n int, err error) {
	defer surviveFault(debug.SetPanicOnFault(true), &err)
	return g.conn.Read(p)
}

func (g guardedConn) Write(parts [][]byte) (n int, full bool, err error) {
	defer surviveFault(debug.SetPanicOnFault(true), &err)
	full, err = g.write(parts, &n)
	return n, full, err
}

func surviveFault(panicked bool, err *error) {
	debug.SetPanicOnFault(panicked)
	cause := recover()
	if _, isFault := cause.(interface{ Addr() uintptr }); isFault {
		*err = syscall.EFAULT
	} else if cause != nil {
		panic(cause)
	}
}
