package transport

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// ErrChecksum means that bytes were corrupted in transit.
var ErrChecksum = errors.New("CRC32C mismatch: the network corrupted data")

// A record is a 16-bit length, its complement, that many bytes, and the CRC32C of all that. Without the complement, a
// damaged length could make the reader wait for bytes that never come.
const (
	recordHeaderBytes  = 4
	recordTrailerBytes = 4
	recordBytes        = 32 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checked returns a Conn that protects c's bytes with CRC32C, and delivers only verified bytes. Both ends must use it.
func Checked(c Conn) Conn {
	return &checked{Conn: c, out: make([]byte, 0, recordBytes), in: make([]byte, 0, recordBytes)}
}

type checked struct {
	Conn
	// out is the record being written, and unsent what is left of it.
	out    []byte
	unsent [1][]byte
	// full is what Conn's last Write reported. If it is set, Conn needs another Write even if it accepted every byte,
	// because it may buffer some, as TLS does.
	full bool
	// in holds the bytes as they arrived. in[:taken] has been verified, and verified is the undelivered payload there.
	in       []byte
	taken    int
	verified []byte
	// readErr is returned once the bytes before it have been delivered.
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

// Read fills p from all the records that have arrived, because callers take a short read to mean that none are left.
func (c *checked) Read(p []byte) (int, error) {
	n, caughtUp := 0, false
	for n < len(p) && c.readErr == nil {
		if len(c.verified) > 0 {
			copied := copy(p[n:], c.verified)
			c.verified, n = c.verified[copied:], n+copied
			continue
		}
		if found := c.verify(); found {
			continue
		}
		if c.readErr != nil || caughtUp && n > 0 {
			break
		}
		c.in, c.taken = c.in[:copy(c.in, c.in[c.taken:])], 0
		var arrived int
		arrived, c.readErr = c.Conn.Read(c.in[len(c.in):cap(c.in)])
		if arrived == 0 {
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

// verify reports whether the next record is complete and intact, and if so moves its payload to verified.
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
