package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"testing"
)

var fullGreeting = Greeting{
	Reply: Accepted, Lane: 129, Checksum: true, Planned: true, Ticket: 7,
	Position: Position{ControlBytes: math.MaxUint64, Items: 3, ItemBytes: 1 << 40}, Received: 11,
}

func TestGreetingWithAnyBitChangedIsRefused(t *testing.T) {
	if got, err := ReadGreeting(bytes.NewReader(fullGreeting.Bytes())); got != fullGreeting || err != nil {
		t.Fatalf("the intact greeting was read as %+v, %v", got, err)
	}
	for bit := range 8 * greetingBytes {
		b := fullGreeting.Bytes()
		b[bit/8] ^= 1 << (bit % 8)
		if got, err := ReadGreeting(bytes.NewReader(b)); !errors.Is(err, ErrMalformed) {
			t.Errorf("with bit %d changed it was read as %+v, %v", bit, got, err)
		}
	}
}

// With sealed set, the input gets a right checksum, which a fuzzer would seldom find.
func FuzzReadGreeting(f *testing.F) {
	f.Add(append(fullGreeting.Bytes(), "a frame"...), false)
	f.Add(fullGreeting.Bytes()[:greetingBytes-1], false)
	f.Add(bytes.Repeat([]byte{0xff}, greetingBytes), true)
	f.Fuzz(func(t *testing.T, input []byte, sealed bool) {
		if input = bytes.Clone(input); sealed && len(input) >= greetingBytes {
			binary.LittleEndian.PutUint32(input[greetingBytes-4:], crc32.ChecksumIEEE(input[:greetingBytes-4]))
		}
		r := bytes.NewReader(input)
		g, err := ReadGreeting(r)
		if taken := len(input) - r.Len(); taken > greetingBytes || err == nil && taken < greetingBytes {
			t.Fatalf("it took %d B and returned %v", taken, err)
		}
		if again, errAgain := ReadGreeting(bytes.NewReader(g.Bytes())); again != g || errAgain != nil || err != nil && g != (Greeting{}) {
			t.Errorf("it returned %+v, %v, which is read again as %+v, %v", g, err, again, errAgain)
		}
	})
}
