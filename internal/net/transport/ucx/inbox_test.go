//go:build cgo

package ucx

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// UCX's TCP keeps messages in order, but several rails need not.
func TestInboxRestoresTheOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	stream := make([]byte, 100_000)
	for i := range stream {
		stream[i] = byte(random.Uint32())
	}
	in := inbox{ring: make([]byte, 1000)}
	var (
		travelling [][2]int
		got        []byte
	)
	for sent := 0; len(got) < len(stream); {
		if size := min(random.IntN(300), len(stream)-sent, len(got)+len(in.ring)-sent); random.IntN(2) == 0 {
			travelling, sent = append(travelling, [2]int{sent, sent + size}), sent+size
		} else if len(travelling) > 0 {
			at := random.IntN(len(travelling))
			m := travelling[at]
			travelling = append(travelling[:at], travelling[at+1:]...)
			testenv.Check(t, in.store(header{position: uint64(m[0])}, stream[m[0]:m[1]]))
		}
		p := make([]byte, random.IntN(400))
		got = append(got, p[:in.load(p)]...)
	}
	if !bytes.Equal(got, stream) {
		t.Error("other bytes came out than went in")
	}
}

func TestAReaderThatKeepsUpTouchesLittleOfTheRing(t *testing.T) {
	in, message := inbox{ring: make([]byte, 1000)}, []byte("0123456789")
	for position := 0; position < 2*len(in.ring); position += len(message) {
		testenv.Check(t, in.store(header{position: uint64(position)}, message))
		if got := make([]byte, len(message)); in.load(got) != len(got) || !bytes.Equal(got, message) {
			t.Fatalf("read %q at %d", got, position)
		}
	}
	if touched := len(bytes.TrimRight(in.ring, "\x00")); touched != len(message) {
		t.Errorf("messages of %d B touched %d B", len(message), touched)
	}
}

func FuzzMessage(f *testing.F) {
	own := token{1}
	f.Add([]byte(header{}.append(nil, &own)), []byte("abc"))
	f.Add([]byte(header{}.append(nil, &token{2})), []byte("abc"))
	f.Add([]byte(header{position: 6}.append(nil, &own)), []byte("abc"))
	f.Add([]byte(header{position: 1<<64 - 1, last: true}.append(nil, &own)), []byte("ab"))
	f.Add([]byte(header{read: 1}.append(nil, &own)), []byte{})
	f.Add(own[:], []byte("abc"))
	f.Fuzz(func(t *testing.T, raw, payload []byte) {
		n := &network{conns: map[token]*conn{}}
		c := &conn{network: n, in: inbox{ring: make([]byte, 8)}}
		n.conns[own] = c
		n.received(raw, payload)
		if hasToken := len(raw) == headerBytes && token(raw) == own; hasToken != (c.in.started || errors.Is(c.err, errOverrun)) {
			t.Errorf("a message that has the token (%v) left %+v, %v", hasToken, c.in, c.err)
		}
		if c.in.furthest > 8 || c.out.read > 0 {
			t.Errorf("the window did not hold: %+v, %d B of credit", c.in, c.out.read)
		}
	})
}
