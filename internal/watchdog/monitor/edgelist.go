package monitor

import (
	"encoding/base64"
	"encoding/binary"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/net/wire"
)

// An edgeList travels as varints, which take a sixth of the room that JSON would.
type edgeList []snapshot.Edge

func (l edgeList) MarshalText() ([]byte, error) {
	var packed []byte
	for _, e := range l {
		for _, field := range [...]uint64{uint64(e.From.Rank), e.From.Number, uint64(e.To.Rank), e.To.Number} {
			packed = binary.AppendUvarint(packed, field)
		}
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

func (l *edgeList) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	for err == nil && len(packed) > 0 {
		var fields [4]uint64
		for i := range fields {
			field, n := binary.Uvarint(packed)
			if n <= 0 {
				return wire.ErrMalformed
			}
			fields[i], packed = field, packed[n:]
		}
		*l = append(*l, snapshot.Edge{From: snapshot.Ref{Rank: int(fields[0]), Number: fields[1]}, To: snapshot.Ref{Rank: int(fields[2]), Number: fields[3]}})
	}
	return err
}
