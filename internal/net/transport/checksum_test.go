package transport_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// A loopConn is a Conn that reads what was written to it, step bytes to a call. It is never full, even when it takes
// only a part.
type loopConn struct {
	bytes.Buffer
	step int
}

func (c *loopConn) Write(parts [][]byte) (int, bool, error) {
	all := bytes.Join(parts, nil)
	n, err := c.Buffer.Write(all[:min(len(all), c.step)])
	return n, false, err
}

func (c *loopConn) Read(p []byte) (int, error) { return copy(p, c.Next(min(len(p), c.step))), nil }
func (*loopConn) Close() error                 { return nil }

func readAll(c transport.Conn) (all []byte, err error) {
	for p := make([]byte, 7); ; {
		n, err := c.Read(p)
		all = append(all, p[:n]...)
		if n == 0 || err != nil {
			return all, err
		}
	}
}

func TestCheckedCatchesEveryFlippedBit(t *testing.T) {
	// intact holds, for each byte on the wire, the payload of the records before it.
	var intact [][]byte
	var payload []byte
	wire := &loopConn{step: 1 << 20}
	writer := transport.Checked(wire)
	for _, size := range []int{1, 40, 300} {
		_, _, err := writer.Write([][]byte{testenv.Noise(1, size)})
		testenv.Check(t, err)
		intact = append(intact, slices.Repeat([][]byte{payload}, wire.Len()-len(intact))...)
		payload = append(payload, testenv.Noise(1, size)...)
	}
	for bit := range 8 * wire.Len() {
		damaged := &loopConn{step: []int{3, 1 << 20}[bit%2]}
		damaged.Buffer.Write(wire.Bytes())
		damaged.Bytes()[bit/8] ^= 1 << (bit % 8)
		reader := transport.Checked(damaged)
		got, err := readAll(reader)
		if !errors.Is(err, transport.ErrChecksum) || !bytes.Equal(got, intact[bit/8]) {
			t.Fatalf("bit %d: got %d B and %v, want %d B and ErrChecksum", bit, len(got), err, len(intact[bit/8]))
		}
		if got, err := readAll(reader); len(got) > 0 || err == nil {
			t.Fatalf("bit %d: reading went on after the damage", bit)
		}
	}
}

func TestCheckedSurvivesShortWrites(t *testing.T) {
	c, data := transport.Checked(&loopConn{step: 1000}), testenv.Noise(1, 100_000)
	if n, full, err := c.Write([][]byte{data}); n != len(data) || full || err != nil {
		t.Fatalf("Write = %d, %v, %v", n, full, err)
	}
	if got, err := readAll(c); err != nil || !bytes.Equal(got, data) {
		t.Errorf("read %d of %d B: %v", len(got), len(data), err)
	}
}

// A link takes a short read to mean that it has caught up, and turns to writing.
func TestCheckedReadsAllRecordsThatArrived(t *testing.T) {
	c := transport.Checked(&loopConn{step: 1 << 20})
	for range 100 {
		_, _, err := c.Write([][]byte{{1, 2}})
		testenv.Check(t, err)
	}
	if n, err := c.Read(make([]byte, 4096)); n != 200 || err != nil {
		t.Errorf("Read = %d, %v, want 200 B", n, err)
	}
}
