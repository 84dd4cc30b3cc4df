package link

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/net/wire"
)

const (
	mib = wire.FragmentBytes
	// The payload of an item with a head of 2 B starts here, and each later fragment a stride further on.
	payloadStart = wire.HeaderBytes + 8 + 2 + wire.HeaderBytes
	stride       = wire.HeaderBytes + mib
)

func prepared(size int64) *Item {
	it := &Item{Size: size}
	it.prepare(wire.Put, []byte{0xaa, 0xbb})
	return it
}

// encodingFrom gives the framing in hexadecimal, and each run of the payload as [offset+length].
func encodingFrom(it *Item, position int64) string {
	var parts []string
	for position < it.encodedBytes {
		framing, offset, length := it.at(position, new([wire.HeaderBytes]byte))
		if framing != nil {
			parts = append(parts, fmt.Sprintf("%x", framing))
		} else {
			parts = append(parts, fmt.Sprintf("[%d+%d]", offset, length))
		}
		position += int64(len(framing)) + length
	}
	return strings.Join(parts, " ")
}

func TestAnItemsEncoding(t *testing.T) {
	for _, c := range []struct {
		size, from int64
		want       string
	}{
		{0, 0, "050a0000" + "0000000000000000" + "aabb"},
		{3, 0, "050a0000" + "0300000000000000" + "aabb" + "02030000 [0+3]"},
		{3, payloadStart - 5, "bb02030000 [0+3]"},
		{3, payloadStart + 2, "[2+1]"},
		{mib, payloadStart - 4, "02000010 [0+1048576]"},
		{mib + 1, payloadStart, "[0+1048576] 02010000 [1048576+1]"},
		{2*mib + 5, payloadStart + mib + 1, "000010 [1048576+1048576] 02050000 [2097152+5]"},
		{1<<33 + 1, payloadStart + 8192*stride - 5, "[8589934591+1] 02010000 [8589934592+1]"},
	} {
		if got := encodingFrom(prepared(c.size), c.from); got != c.want {
			t.Errorf("%d B from position %d:\n got %s\nwant %s", c.size, c.from, got, c.want)
		}
	}
}

func TestPositionsInAnItem(t *testing.T) {
	for _, c := range []struct {
		position, toBoundary, payloadBefore int64
		// cut is the rest of the encoding if the item is cut short there.
		cut string
	}{
		{payloadStart - 1, mib + 1, 0, "10 [0+1048576] 03000000"},
		{payloadStart + 7, mib - 7, 7, "[7+1048569] 03000000"},
		{payloadStart + mib, 0, mib, "03000000"},
		// The last fragment has begun, so there is nothing left to abort.
		{payloadStart + mib + 1, 3 + 5, mib, "050000 [1048576+5]"},
		{payloadStart + stride + 4, 1, mib + 4, "[1048580+1]"},
	} {
		it := prepared(mib + 5)
		if to, before := it.toBoundary(c.position), it.payloadBefore(c.position); to != c.toBoundary || before != c.payloadBefore {
			t.Errorf("position %d is %d B from a boundary, after %d B of payload; want %d and %d", c.position, to, before, c.toBoundary, c.payloadBefore)
		}
		it.cutShort(c.position)
		if got := encodingFrom(it, c.position); got != c.cut {
			t.Errorf("cut at %d:\n got %s\nwant %s", c.position, got, c.cut)
		}
	}
}
