package transport

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// ErrChecksum means that bytes changed on their way.
var ErrChecksum = errors.New("CRC32C mismatch: the network corrupted data")

// A record is a 16-bit length, its complement, that many bytes, and the CRC32C
// of all that. The complement keeps a damaged length from stalling the reader.
const (
	recordHeaderBytes  = 4
	recordTrailerBytes = 4
	recordBytes        = 32 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checked returns a Conn that guards c's bytes with CRC32C, and hands over none
// before it has verified them. Both ends must use it.
func Checked(c Conn) Conn {
	return &checked{Conn: c, out: make([]byte, 0, recordBytes), in: make([]byte, 0, recordBytes)}
}

type checked struct {
	Conn
	// out is the record being written, and unsent what is left of it.
	out    []byte
	unsent [1][]byte
	// full is what Conn's last Write reported. Conn then needs another even if it took every
	// byte, since it may hold some in a buffer of its own, as TLS does.
	full bool
	// in holds bytes as they arrived. The first taken of them are verified
	// records, and verified is what is left of the last one's payload.
	in       []byte
	taken    int
	verified []byte
	// readErr waits until the bytes before it have been handed over.
	readErr error
}

func (c *checked) Write(parts [][]byte) (n int, full bool, err error) {
	var part []byte
	for {
		for c.full || len(c.unsent[0]) > 0 {
			var sent int
			sent, c.full, err = c.Conn.Write(c.unsent[:])
			c.unsent[0] = c.unsent[0][sent:]
			if c.full || err != nil {
				return n, c.full, err
			}
		}
		c.out, part, parts = Gather(c.out[:recordHeaderBytes], recordBytes-recordTrailerBytes, part, parts)
		length := len(c.out) - recordHeaderBytes
		if length == 0 {
			return n, false, nil
		}
		n += length
		binary.LittleEndian.PutUint16(c.out, uint16(length))
		binary.LittleEndian.PutUint16(c.out[2:], ^uint16(length))
		c.unsent[0] = binary.LittleEndian.AppendUint32(c.out, crc32.Checksum(c.out, castagnoli))
	}
}

// Read fills p from as many records as have arrived, since a caller may take a
// short read to mean that it has caught up.
func (c *checked) Read(p []byte) (int, error) {
	n, caughtUp := 0, false
	for n < len(p) && c.readErr == nil {
		if len(c.verified) > 0 || c.verify() {
			copied := copy(p[n:], c.verified)
			c.verified, n = c.verified[copied:], n+copied
			continue
		}
		if c.readErr != nil || caughtUp && n > 0 {
			break
		}
		c.in, c.taken = c.in[:copy(c.in, c.in[c.taken:])], 0
		var arrived int
		if arrived, c.readErr = c.Conn.Read(c.in[len(c.in):cap(c.in)]); arrived == 0 {
			break
		}
		c.in = c.in[:len(c.in)+arrived]
		caughtUp = len(c.in) < cap(c.in)
	}
	if n > 0 {
		return n, nil
	}
	return 0, c.readErr
}

// verify takes the next record of in, if it is all there and intact.
func (c *checked) verify() bool {
	record := c.in[c.taken:]
	if len(record) < recordHeaderBytes {
		return false
	}
	length := binary.LittleEndian.Uint16(record)
	end := recordHeaderBytes + int(length)
	switch {
	case length != ^binary.LittleEndian.Uint16(record[2:]) || end+recordTrailerBytes > recordBytes:
		c.readErr = ErrChecksum
	case len(record) < end+recordTrailerBytes:
	case crc32.Checksum(record[:end], castagnoli) != binary.LittleEndian.Uint32(record[end:]):
		c.readErr = ErrChecksum
	default:
		c.verified, c.taken = record[recordHeaderBytes:end], c.taken+end+recordTrailerBytes
		return true
	}
	return false
}
