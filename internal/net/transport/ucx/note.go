//go:build cgo

package ucx

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/sluice/sluice/internal/net/transport"
)

// A note is what the two ends of a new connection tell each other on its stream: a kind,
// a 16-bit length, and that many bytes.
const (
	noteHeaderBytes = 3
	maxNoteBytes    = 1<<16 - 1
)

type noteKind uint8

const (
	noteProceed noteKind = iota
	// noteRefusal says why the sender cannot go on.
	noteRefusal
	// noteWaiting says that the sender is running, and has had no message over UCX yet.
	noteWaiting
	// noteNoRoute says that the sender has given up waiting for one.
	noteNoRoute
)

func noPath(reason error) error { return fmt.Errorf("%w: %w", transport.ErrNoPath, reason) }

func writeNote(s io.Writer, kind noteKind, body []byte) error {
	body = body[:min(len(body), maxNoteBytes)]
	_, err := s.Write(append(binary.LittleEndian.AppendUint16([]byte{byte(kind)}, uint16(len(body))), body...))
	return err
}

// writeAnswer tells the peer to proceed, unless there is a refusal.
func writeAnswer(s io.Writer, refusal error) error {
	switch {
	case refusal == nil:
		return writeNote(s, noteProceed, nil)
	case errors.Is(refusal, errNoRoute):
		return writeNote(s, noteNoRoute, nil)
	}
	return writeNote(s, noteRefusal, []byte(refusal.Error()))
}

// A noteReader reads the notes of one peer.
type noteReader struct {
	stream io.Reader
	peer   int
	// waits counts those of kind noteWaiting, which next passes over.
	waits atomic.Int64
}

// next returns the body of a noteProceed, or else the peer's refusal.
func (r *noteReader) next() ([]byte, error) {
	for {
		var header [noteHeaderBytes]byte
		if _, err := io.ReadFull(r.stream, header[:]); err != nil {
			return nil, err
		}
		body := make([]byte, binary.LittleEndian.Uint16(header[1:]))
		if _, err := io.ReadFull(r.stream, body); err != nil {
			return nil, err
		}
		switch noteKind(header[0]) {
		case noteProceed:
			return body, nil
		case noteWaiting:
			r.waits.Add(1)
		case noteNoRoute:
			return nil, noPath(errNoRoute)
		default:
			return nil, noPath(fmt.Errorf("rank %d: %s", r.peer, body))
		}
	}
}
