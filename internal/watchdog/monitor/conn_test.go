package monitor

import (
	"errors"
	"io"
	"syscall"
	"testing"
)

// An endedStream fails its first write, and only then shows its reader the end.
type endedStream struct {
	writeErr error
	written  chan struct{}
}

func (s endedStream) Write([]byte) (int, error) {
	close(s.written)
	return 0, s.writeErr
}

func (s endedStream) Read([]byte) (int, error) {
	<-s.written
	return 0, io.EOF
}

func (endedStream) Close() error { return nil }

func TestResetThatOnlyAWriteSawIsNoOrderlyClose(t *testing.T) {
	for writeErr, inOrder := range map[error]bool{syscall.ECONNRESET: false, syscall.ETIMEDOUT: false, syscall.EPIPE: true} {
		m := &Monitor{ctx: t.Context()}
		c, _ := m.newConn(1)
		c.send(message{Ping: &ping{}})
		if err := m.exchange(c, endedStream{writeErr, make(chan struct{})}); errors.Is(err, errClosedInOrder) != inOrder {
			t.Errorf("after a write that gave %q, the connection ended with %q", writeErr, err)
		}
	}
}
