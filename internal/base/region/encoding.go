package region

import (
	"encoding/binary"

	"github.com/sluice/sluice/internal/base/arith"
)

// EncodedBytes is the size of a Region in an encoded value, which has its fields in order and without padding.
const EncodedBytes = 106

// Encode writes r as package codec would, but faster.
func (r *Region) Encode(b *[EncodedBytes]byte) {
	le := binary.LittleEndian
	le.PutUint32(b[0:], uint32(r.Place.Rank))
	le.PutUint32(b[4:], uint32(r.Place.GPU))
	le.PutUint32(b[8:], r.Handle.Incarnation)
	le.PutUint32(b[12:], r.Handle.Slot)
	le.PutUint32(b[16:], r.Handle.Generation)
	b[20], b[21] = byte(r.Dims), byte(r.Domain)
	le.PutUint32(b[22:], uint32(r.Class))
	le.PutUint64(b[26:], uint64(r.Offset))
	le.PutUint64(b[34:], uint64(r.ElementBytes))
	for d := range MaxDims {
		le.PutUint64(b[42+8*d:], uint64(r.Shape[d]))
		le.PutUint64(b[74+8*d:], uint64(r.Strides[d]))
	}
}

// Decode reads what Encode wrote, and reports whether that is a region which is safe to use: one that is well formed,
// or one that CheckUsable refuses.
func (r *Region) Decode(b *[EncodedBytes]byte) bool {
	le := binary.LittleEndian
	r.Place = Place{Rank: int32(le.Uint32(b[0:])), GPU: int32(le.Uint32(b[4:]))}
	r.Handle = Handle{Incarnation: le.Uint32(b[8:]), Slot: le.Uint32(b[12:]), Generation: le.Uint32(b[16:])}
	r.Dims, r.Domain, r.Class = int8(b[20]), arith.Domain(b[21]), arith.Class(le.Uint32(b[22:]))
	r.Offset, r.ElementBytes = int64(le.Uint64(b[26:])), int64(le.Uint64(b[34:]))
	for d := range MaxDims {
		r.Shape[d], r.Strides[d] = int64(le.Uint64(b[42+8*d:])), int64(le.Uint64(b[74+8*d:]))
	}
	if r.Handle.Generation == 0 {
		return *r == Region{} || r.hasBadRange() && r.Dims >= 1 && r.Dims <= MaxDims
	}
	return r.WellFormed()
}
