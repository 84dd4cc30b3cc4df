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

// The two ends of a new connection exchange setup messages on its stream. Each is a kind, a 16-bit length and a body.
const (
	setupHeaderBytes = 3
	maxSetupBytes    = 1<<16 - 1
)

type setupKind uint8

const (
	setupProceed setupKind = iota
	// setupRefusal says why the sender cannot continue.
	setupRefusal
	// setupWaiting says that the sender is running, and has received no message over UCX yet.
	setupWaiting
	// setupNoRoute says that the sender has given up waiting for one.
	setupNoRoute
)

func noPath(reason error) error { return fmt.Errorf("%w: %w", transport.ErrNoPath, reason) }

func writeSetup(s io.Writer, kind setupKind, body []byte) error {
	body = body[:min(len(body), maxSetupBytes)]
	_, err := s.Write(append(binary.LittleEndian.AppendUint16([]byte{byte(kind)}, uint16(len(body))), body...))
	return err
}

// writeAnswer sends the refusal, or setupProceed if it is nil.
func writeAnswer(s io.Writer, refusal error) error {
	switch {
	case refusal == nil:
		return writeSetup(s, setupProceed, nil)
	case errors.Is(refusal, errNoRoute):
		return writeSetup(s, setupNoRoute, nil)
	}
	return writeSetup(s, setupRefusal, []byte(refusal.Error()))
}

// refuse sends a refusal in place of the first setup message, and returns the error for Open.
func refuse(s io.Writer, setup *setupReader, refusal error) error {
	_ = writeAnswer(s, refusal)
	// Closing with an unread message would reset the stream, and the peer would lose the refusal.
	_, _ = setup.next()
	return noPath(refusal)
}

// A setupReader reads the setup messages of one peer.
type setupReader struct {
	stream io.Reader
	peer   int
	// waits counts the setupWaiting messages, which next skips.
	waits atomic.Int64
}

// next returns the body of the next setupProceed, or the peer's refusal as an error.
func (r *setupReader) next() ([]byte, error) {
	for {
		var header [setupHeaderBytes]byte
		if _, err := io.ReadFull(r.stream, header[:]); err != nil {
			return nil, err
		}
		body := make([]byte, binary.LittleEndian.Uint16(header[1:]))
		if _, err := io.ReadFull(r.stream, body); err != nil {
			return nil, err
		}
		switch setupKind(header[0]) {
		case setupProceed:
			return body, nil
		case setupWaiting:
			r.waits.Add(1)
		case setupNoRoute:
			return nil, noPath(errNoRoute)
		default:
			return nil, noPath(fmt.Errorf("rank %d: %s", r.peer, body))
		}
	}
}
