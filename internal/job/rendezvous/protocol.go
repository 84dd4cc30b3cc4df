package rendezvous

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// After the preface (see handshake.go), both sides send frames of the form kind:u8 length:u32 body[length], in which
// numbers are big-endian. A change to this protocol needs a new wire.Version.
const (
	magic = "sluiceup"

	// addressPrefix starts with @ for the abstract namespace. A socket there leaves no file to clean up, but
	// has no permissions either, so connections to it must be authenticated.
	addressPrefix = "@sluice-"

	headerBytes  = 5
	maxBodyBytes = 8 * MaxRanks
)

type kind uint8

const (
	// The Server sends these.
	kindFailure kind = 1  // Text. Answers a preface or a join.
	kindAccept  kind = 2  // Empty. The handshake may go on, or has succeeded.
	kindAddrs   kind = 3  // One rank's addresses. One frame for each rank, in order, answers a join.
	kindExit    kind = 4  // rank:u32, then how that rank's process ended, as text.
	kindAbsent  kind = 10 // warns:u8, then the ranks that have not joined, as text. Answers a kindAsk.

	// A rank sends these.
	kindJoin    kind = 5  // outlives:u8, then the rank's addresses.
	kindGiveUp  kind = 6  // Empty. Asks for the answer to the last join now.
	kindVerdict kind = 7  // fatal:u8, then culprit:u32 for each.
	kindStarted kind = 8  // -wd:grace in nanoseconds:u64, then the job's ID. Init has succeeded.
	kindClosed  kind = 9  // Empty. Close has finished, after a kindStarted.
	kindAsk     kind = 11 // Empty. Asks which ranks the last join still waits for.

	kindEvidence kind = 12 // The job's ID, a newline, and its first verdict.
)

func (k kind) maxBytes() uint32 {
	if k == kindEvidence {
		return maxEvidenceBytes
	}
	return maxBodyBytes
}

var errMalformed = errors.New("malformed message")

func appendFrame(b []byte, k kind, body []byte) []byte {
	b = append(b, byte(k))
	b = binary.BigEndian.AppendUint32(b, uint32(len(body)))
	return append(b, body...)
}

// readFrame returns a body that the caller owns.
func readFrame(r io.Reader) (kind, []byte, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	n := binary.BigEndian.Uint32(header[1:])
	if limit := kind(header[0]).maxBytes(); n > limit {
		return 0, nil, fmt.Errorf("%w: %d bytes, and the limit is %d", errMalformed, n, limit)
	}
	body := make([]byte, n)
	if _, err := io.ReadFull(r, body); err != nil {
		return 0, nil, err
	}
	return kind(header[0]), body, nil
}

func flagByte(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func encodeJoin(addrs []byte, outlives bool) []byte {
	return append([]byte{flagByte(outlives)}, addrs...)
}

func decodeJoin(body []byte) (addrs []byte, outlives bool, err error) {
	if len(body) == 0 || len(body) > 1+maxAddrsBytes {
		return nil, false, errMalformed
	}
	return body[1:], body[0] != 0, nil
}

func encodeStarted(job string, grace time.Duration) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(grace)), job...)
}

func decodeStarted(body []byte) (job string, grace time.Duration, err error) {
	if len(body) < 8 {
		return "", 0, errMalformed
	}
	return string(body[8:]), time.Duration(binary.BigEndian.Uint64(body)), nil
}

// encodeVerdict leaves out repeated ranks and ranks outside the job, so that the Server never rejects the verdict.
func encodeVerdict(culprits []int, fatal bool, size int) []byte {
	body := []byte{flagByte(fatal)}
	for _, rank := range slices.Compact(slices.Sorted(slices.Values(culprits))) {
		if rank >= 0 && rank < size {
			body = binary.BigEndian.AppendUint32(body, uint32(rank))
		}
	}
	return body
}

func decodeVerdict(body []byte, size int) (culprits []int, fatal bool, err error) {
	if len(body)%4 != 1 {
		return nil, false, errMalformed
	}
	for rest := body[1:]; len(rest) > 0; rest = rest[4:] {
		rank := int(binary.BigEndian.Uint32(rest))
		if rank >= size {
			return nil, false, errMalformed
		}
		culprits = append(culprits, rank)
	}
	return culprits, body[0] != 0, nil
}

func encodeExit(rank int, reason string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(rank)), reason...)
}

func decodeExit(body []byte, size int) (rank int, reason string, err error) {
	if len(body) < 4 || int(binary.BigEndian.Uint32(body)) >= size {
		return 0, "", errMalformed
	}
	return int(binary.BigEndian.Uint32(body)), string(body[4:]), nil
}
