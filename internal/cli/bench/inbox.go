package bench

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/runtime"
)

// A message is what one rank of the pipeline sends to the next. Messages are numbered from 0.
type message struct {
	number uint64
	body   []byte
}

// distinctBodies is the number of messages after which a body repeats. It is prime, so that the repeats do not line up
// with iterations or buffers.
const distinctBodies = 65521

// bodies holds the bodies of all messages, as overlapping slices of one pattern. Making or checking a message therefore
// costs no more than copying it.
type bodies []byte

func newBodies(p pattern, size int) bodies {
	b := make(bodies, distinctBodies+size)
	p.fill(b)
	return b
}

func (b bodies) message(number uint64) message {
	return message{number, b[number%distinctBodies:][:len(b)-distinctBodies]}
}

// currentInbox receives the messages for this process's rank.
var currentInbox atomic.Pointer[inbox]

var deliverTask = runtime.Register("bench.deliver", func(_ context.Context, m message) (struct{}, error) {
	currentInbox.Load().receive(m)
	return struct{}{}, nil
})

// An inbox verifies the messages of one phase. It accepts them in any order, and uses a fixed amount of memory.
type inbox struct {
	bodies bodies
	// Before each window of messages, the inbox sleeps for the length of pause. It never sleeps later than until.
	window int64
	pause  time.Duration
	until  time.Time

	// mu is held during a pause, so that the pause stops all the rank's workers.
	mu                sync.Mutex
	received, damaged int64
	// digest is the sum of the hashes of the messages' numbers.
	digest uint64
}

// hash is the finalizer of SplitMix64. In a sum of hashes, lost messages and repeated ones do not cancel out.
func hash(n uint64) uint64 {
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}

func (in *inbox) receive(m message) {
	intact := bytes.Equal(m.body, in.bodies.message(m.number).body)
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.pause > 0 && in.received%in.window == 0 {
		time.Sleep(min(in.pause, time.Until(in.until)))
	}
	in.received++
	in.digest += hash(m.number)
	if !intact {
		in.damaged++
	}
}

// verify returns how many messages arrived. It returns an error unless each message arrived exactly once and intact.
func (in *inbox) verify(sent int64) (received int64, err error) {
	var digest uint64
	for number := range uint64(sent) {
		digest += hash(number)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.received != sent:
		err = fmt.Errorf("%d messages were sent, and %d arrived", sent, in.received)
	case in.damaged > 0:
		err = fmt.Errorf("%d of %d messages did not arrive intact", in.damaged, sent)
	case in.digest != digest:
		err = fmt.Errorf("some of %d messages arrived twice, and others not at all", sent)
	}
	return in.received, err
}
