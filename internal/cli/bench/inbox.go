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

// A message is what one rank of the pipeline sends the next. They are numbered from 0.
type message struct {
	number uint64
	body   []byte
}

// distinctBodies is how many messages go by before a body repeats. It is prime, so
// that the repeats do not line up with iterations or buffers.
const distinctBodies = 65521

// bodies holds those of all messages, as overlapping runs of one pattern. Making or
// checking a message then costs no more than a copy of it.
type bodies []byte

func newBodies(p pattern, size int) bodies {
	b := make(bodies, distinctBodies+size)
	p.fill(b)
	return b
}

func (b bodies) message(number uint64) message {
	return message{number, b[number%distinctBodies:][:len(b)-distinctBodies]}
}

// currentInbox is where this process's rank takes its messages.
var currentInbox atomic.Pointer[inbox]

var deliverTask = runtime.Register("bench.deliver", func(_ context.Context, m message) (struct{}, error) {
	currentInbox.Load().take(m)
	return struct{}{}, nil
})

// An inbox checks the messages of one phase, in any order and in fixed memory.
type inbox struct {
	bodies bodies
	// It pauses before each window of messages, but never beyond until.
	window int64
	pause  time.Duration
	until  time.Time

	// mu is held through a pause, which thus stops all of the rank's workers.
	mu                sync.Mutex
	received, damaged int64
	// digest is the sum of the scrambled numbers.
	digest uint64
}

// scramble keeps a message that is lost and one that comes twice from making up for
// each other in a sum. It is the finalizer of SplitMix64.
func scramble(n uint64) uint64 {
	n = (n ^ n>>30) * 0xbf58476d1ce4e5b9
	n = (n ^ n>>27) * 0x94d049bb133111eb
	return n ^ n>>31
}

func (in *inbox) take(m message) {
	intact := bytes.Equal(m.body, in.bodies.message(m.number).body)
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.pause > 0 && in.received%in.window == 0 {
		time.Sleep(min(in.pause, time.Until(in.until)))
	}
	in.received++
	in.digest += scramble(m.number)
	if !intact {
		in.damaged++
	}
}

// audit returns how many messages came, and fails unless each that was sent came
// once and intact.
func (in *inbox) audit(sent int64) (received int64, err error) {
	var digest uint64
	for number := range uint64(sent) {
		digest += scramble(number)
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
