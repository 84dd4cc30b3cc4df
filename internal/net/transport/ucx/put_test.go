//go:build cgo

package ucx

import (
	"errors"
	"net"
	"testing"
)

// UCX 1.22 ends the flush of about one dropped put in a hundred with success.
func TestPutFailsWithItsConnectionWhateverUCXSays(t *testing.T) {
	// The steps are the write's end, the flush's end and the report of the result.
	for breaksBefore, want := range []error{net.ErrClosed, net.ErrClosed, net.ErrClosed, nil} {
		c := &conn{network: &network{}, state: open, requests: 2, puts: 1}
		p := &put{conn: c, requests: 2}
		var got error
		for at, step := range []func(){
			func() { p.completed(nil) },
			func() { p.completed(nil) },
			func() { _, got = c.network.finished.Pop().end() },
		} {
			if at == breaksBefore {
				c.forceClose()
			}
			step()
		}
		if !errors.Is(got, want) {
			t.Errorf("with a break before step %d the put ended with %v, want %v", breaksBefore, got, want)
		}
	}
}
