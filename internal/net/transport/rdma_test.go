package transport_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A putPair is two connected ends, of which a writes the memory of b.
type putPair struct {
	t        *testing.T
	a, b     *end
	src      transport.Memory
	from, to transport.Registration
}

func newPutPair(t *testing.T, a, b *end, dst, src []byte) *putPair {
	t.Helper()
	if _, ok := b.Transport.(transport.Registrar); !ok || b.checked {
		t.Skip("this transport has no puts")
	}
	connect(t, a, b)
	register := func(e *end, memory []byte) transport.Registration {
		r, err := e.Transport.(transport.Registrar).Register(transport.Memory{Host: memory})
		testenv.Check(t, err)
		t.Cleanup(r.Close)
		return r
	}
	return &putPair{t: t, a: a, b: b, src: transport.Memory{Host: src}, from: register(a, src), to: register(b, dst)}
}

// start puts the source at an offset, and returns a function that waits for the result.
func (p *putPair) start(offset int64) (wait func() error) {
	var results []error
	p.a.armWhenIdle()
	p.a.conn.(transport.Putter).Put(p.to.Key(), offset, p.from, p.src, func(err error) { results = append(results, err) })
	if len(results) > 0 {
		p.t.Fatal("Put called done itself")
	}
	return func() error {
		// A network with no hardware for puts needs the target to poll.
		for p.b.Arm(); len(results) == 0; {
			e := p.a
			select {
			case <-p.a.bell:
			case <-p.b.bell:
				e = p.b
			case <-time.After(hangTimeout):
				p.t.Fatal("no ring for a put")
			}
			e.poll()
			e.Arm()
		}
		for range 1000 {
			p.a.poll()
			p.b.poll()
		}
		if len(results) > 1 {
			p.t.Fatal("done was called twice")
		}
		return results[0]
	}
}

func testPut(t *testing.T, a, b *end) {
	src := testenv.Noise(1, 3<<20+5)
	memory := make([]byte, 3+len(src)+2)
	p := newPutPair(t, a, b, memory[:3+len(src)], src)
	testenv.Check(t, p.start(3)())
	for _, offset := range []int64{-1, 4, 1<<63 - 1} {
		if err := p.start(offset)(); !errors.Is(err, transport.ErrNotRegistered) {
			t.Errorf("a put at %d, outside the memory: %v", offset, err)
		}
	}
	if !bytes.Equal(memory, append(append(make([]byte, 3), src...), 0, 0)) {
		t.Error("the memory does not hold exactly the one put")
	}
}

func testPutOverClosedConnection(t *testing.T, a, b *end) {
	p := newPutPair(t, a, b, []byte("..."), []byte("abc"))
	b.hangUp()
	testenv.Check(t, a.spin())
	if p.start(0)() == nil {
		t.Error("the put succeeded")
	}
}

// The put has left, but its target has not polled since.
func testPutAfterRevoke(t *testing.T, a, b *end) {
	memory := make([]byte, 1<<20)
	p := newPutPair(t, a, b, memory, testenv.Noise(1, len(memory)))
	wait, putter := p.start(0), b.conn.(transport.Putter)
	b.hangUp()
	putter.Revoke()
	p.to.Close()
	clear(memory)
	if wait() == nil {
		t.Error("the put succeeded")
	}
	if !bytes.Equal(memory, make([]byte, len(memory))) {
		t.Error("bytes arrived after Revoke")
	}
}
