package auth

import (
	"net"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestBothEndsNeedTheSecretAndTheLabel(t *testing.T) {
	for _, c := range []struct {
		secret, label string
		want          bool
	}{{"ours", "0 to 1", true}, {"theirs", "0 to 1", false}, {"ours", "0 to 2", false}} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testenv.Check(t, err)
		accepted := make(chan bool)
		handshake := func(socket net.Conn, err error, secret, label string, dialed bool) bool {
			if err == nil {
				_, err = NewKey([]byte(secret)).Encrypt(socket, label, dialed)
				_ = socket.Close()
			}
			return err == nil
		}
		go func() {
			socket, err := listener.Accept()
			accepted <- handshake(socket, err, "ours", "0 to 1", false)
		}()
		socket, err := net.Dial("tcp", listener.Addr().String())
		if dialer, acceptor := handshake(socket, err, c.secret, c.label, true), <-accepted; dialer != c.want || acceptor != c.want {
			t.Errorf("%+v: the dialer succeeded: %v; the acceptor succeeded: %v", c, dialer, acceptor)
		}
		_ = listener.Close()
	}
}
