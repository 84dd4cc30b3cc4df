package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestInboxPausesOncePerWindow(t *testing.T) {
	testenv.Bubble(t, func(t *testing.T) {
		began := time.Now()
		in := &inbox{bodies: newBodies(pattern{}, 1), window: 3, pause: time.Second, until: began.Add(2500 * time.Millisecond)}
		for number, wantSeconds := range []float64{1, 1, 1, 2, 2, 2, 2.5, 2.5, 2.5, 2.5} {
			in.receive(in.bodies.message(uint64(number)))
			if time.Since(began).Seconds() != wantSeconds {
				t.Errorf("message %d was taken after %v, want %v s", number, time.Since(began), wantSeconds)
			}
		}
	})
}

func TestInboxNoticesLostRepeatedAndDamagedMessages(t *testing.T) {
	b := newBodies(pattern{}, 100)
	m := b.message
	for _, c := range []struct {
		messages []message
		says     string
	}{
		{[]message{m(3), m(0), m(2), m(1)}, "<nil>"},
		{[]message{m(0), m(1), m(2)}, "4 messages were sent, and 3 arrived"},
		{[]message{m(0), m(0), m(3), m(3)}, "arrived twice"},
		{[]message{m(0), m(1), m(2), {3, m(2).body}}, "1 of 4 messages did not arrive intact"},
		{[]message{m(0), m(1), m(2), {3, m(3).body[:99]}}, "1 of 4 messages did not arrive intact"},
	} {
		in := &inbox{bodies: b}
		for _, next := range c.messages {
			in.receive(next)
		}
		if _, err := in.verify(4); !strings.Contains(fmt.Sprint(err), c.says) {
			t.Errorf("got %v, want %q", err, c.says)
		}
	}
}
