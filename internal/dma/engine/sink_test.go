package engine

import (
	"bytes"
	"math"
	"testing"

	"github.com/sluice/sluice/internal/net/wire"
)

// FuzzPutPiece sends a piece whose destination is the middle of a region. The patch is written over the head from an offset
// on. The rank must take the piece at its position, reject it, or end the link.
func FuzzPutPiece(f *testing.F) {
	const regionBytes, start, dstBytes = 3000, 1000, 1000
	for _, position := range []int64{0, 900, 901, dstBytes, -1, -start, math.MaxInt64, math.MaxInt64 - 99, math.MinInt64} {
		f.Add(position, uint16(100), uint8(0), []byte{})
		f.Add(position, uint16(0), uint8(0), []byte{})
	}
	for offset := range uint8(48) {
		f.Add(int64(8), uint16(100), offset, []byte{0xff >> (offset % 8)})
		f.Add(int64(offset%9), uint16(96+offset%2), uint8(math.MaxUint8), []byte(wire.Body(nil).Uint8(offset).Uint64(0)))
	}
	f.Fuzz(func(t *testing.T, position int64, size uint16, offset uint8, patch []byte) {
		runScript(t, []int{0}, false, func(t *testing.T, s *script) {
			r, peer := s.ranks[0], s.Peer(1)
			whole, payload := r.zeros(regionBytes), testBytes(int(size))
			dst := *whole
			dst.Offset, dst.Shape[0] = start, dstBytes
			head := append(wire.Body(nil).Int64(position), putHead(&dst, 0)...)
			at := min(8+int(offset), len(head))
			head = append(head, patch[copy(head[at:], patch):]...)
			peer.SendItem(wire.PutPiece, head[:min(len(head), wire.MaxBodyBytes-8)], payload)

			ended, rejected := peer.Closed(), len(peer.TakeFrames()) > 0
			if acknowledged := peer.CreditReturned(wire.Data) == 1; !acknowledged && !ended {
				t.Error("the piece was neither acknowledged nor the end of the link")
			}
			want, fits := make([]byte, regionBytes), position >= 0 && position <= dstBytes-int64(size)
			switch written := regionBytes - bytes.Count(r.contents(whole), []byte{0}); {
			case len(patch) == 0 && (rejected || ended == fits):
				t.Errorf("a piece of %d B at %d was rejected: %v, and ended the link: %v", size, position, rejected, ended)
			case len(patch) == 0 && fits:
				copy(want[start+position:], payload)
				r.expectContents(whole, want)
			case written > int(size) || written > 0 && (rejected || ended):
				t.Errorf("a piece of %d B wrote %d B; it was rejected: %v, and ended the link: %v", size, written, rejected, ended)
			}
		})
	})
}
