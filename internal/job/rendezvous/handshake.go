package rendezvous

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/sluice/sluice/internal/base/proc"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/internal/net/wire"
)

// A connection to a Server opens in four steps. Over TCP they all run inside TLS.
//
//	rank:   a preface, with its version and its place in the job
//	server: kindAccept, or kindFailure with the reason
//	both:   the handshake of package auth, which proves that each end has the job's secret
//	server: kindAccept, once the connection is safe from eviction (see Server.accept)

// A preface has a fixed size, so that an unauthenticated process cannot make the Server allocate. The preface and
// the kindFailure frame have the same layout in every version, so that a mismatch of versions can be explained.
type preface struct {
	Magic               [len(magic)]byte
	Version, Rank, Size uint32
	_                   [48]byte
}

func newPreface(rank, size int) preface {
	return preface{Magic: [len(magic)]byte([]byte(magic)), Version: wire.Version, Rank: uint32(rank), Size: uint32(size)}
}

func (p preface) encode() []byte {
	b, _ := binary.Append(nil, binary.BigEndian, p) // It never fails for a type of fixed size.
	return b
}

// A refusal is a Server's reason for rejecting this rank.
type refusal string

func (r refusal) Error() string { return string(r) }

// dialLauncher returns an authenticated connection to the Server of `sluice run`.
func dialLauncher(ctx context.Context, address string, secret []byte, rank, size int) (net.Conn, error) {
	progressOf(ctx).enterText(rank, "connecting to the launcher at "+address+": no answer")
	conn, _, errs := transport.Search{
		Connect: func(ctx context.Context, address string) (transport.Stream, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
			if err == nil {
				proc.CloseSocketOnFork(conn)
			}
			return conn, err
		},
		Prove: func(s transport.Stream) (transport.Stream, error) {
			return s, clientHandshake(s, secret, newPreface(rank, size))
		},
		Retry: isServerBusy,
	}.Run(ctx, []string{address})
	switch {
	case errs == nil:
		return conn.(net.Conn), nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("the launcher at %s did not answer: %w", address, context.Cause(ctx))
	case errors.Is(errs[0], syscall.ECONNREFUSED):
		return nil, fmt.Errorf("no launcher listens at %s: the `sluice run` that set %s has ended, "+
			"or is in another network namespace", address, envLauncher)
	case errors.Is(errs[0], auth.ErrWrongPeer):
		return nil, fmt.Errorf("connecting to the launcher: %s is not this job's; leave it as `sluice run` set it", envToken)
	}
	if reason, refused := errors.AsType[refusal](errs[0]); refused {
		return nil, fmt.Errorf("connecting to the launcher: %w", reason) // The socket's random name would not help.
	}
	return nil, fmt.Errorf("connecting to the launcher: %w", errs[0])
}

// isServerBusy reports whether err means that the Server's backlog was full, or that the Server
// evicted this connection to make room for newer ones. The rank then dials again.
func isServerBusy(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || transport.HungUp(err)
}

func clientHandshake(conn io.ReadWriter, secret []byte, p preface) error {
	if _, err := conn.Write(p.encode()); err != nil {
		return err
	}
	if err := awaitAccept(conn); err != nil {
		return err
	}
	if err := auth.Authenticate(conn, secret, p.encode(), true); err != nil {
		return err
	}
	return awaitAccept(conn)
}

func awaitAccept(conn io.Reader) error {
	k, body, err := readFrame(conn)
	switch {
	case err != nil:
		return err
	case k == kindFailure:
		return refusal(body)
	case k != kindAccept:
		return errMalformed
	}
	return nil
}

// handshake is the Server's side of clientHandshake. It returns the rank that has connected.
func (c *serverConn) handshake() (rank int, ok bool) {
	s := c.server
	var p preface
	if err := binary.Read(c.conn, binary.BigEndian, &p); err != nil || string(p.Magic[:]) != magic {
		return 0, false
	}
	if err := s.checkPreface(p); err != nil {
		_, _ = c.conn.Write(appendFrame(nil, kindFailure, []byte(err.Error()))) // The connection closes either way.
		if s.key != nil {
			// TLS has proved that the refused rank belongs to this job, so the job cannot start.
			s.round.abandon(err)
		}
		return 0, false
	}
	accept := appendFrame(nil, kindAccept, nil)
	_, _ = c.conn.Write(accept) // If this fails, so does Authenticate.
	if err := auth.Authenticate(c.conn, s.secret, p.encode(), false); err != nil {
		return 0, false
	}
	admitted := s.admit(c)
	if !admitted {
		return 0, false
	}
	_, err := c.conn.Write(accept)
	return int(p.Rank), err == nil
}

func (s *Server) checkPreface(p preface) error {
	switch atRankZero := s.key != nil; {
	case atRankZero && p.Version != wire.Version:
		return fmt.Errorf("rank %d speaks version %d of the start-up protocol and rank 0 speaks version %d; "+
			"build every rank with the same Sluice", p.Rank, p.Version, wire.Version)
	case atRankZero && int(p.Size) != s.size:
		return fmt.Errorf("rank %d was started in a job of %d ranks and rank 0 in one of %d; give every rank the same size", p.Rank, p.Size, s.size)
	case p.Version != wire.Version:
		return fmt.Errorf("rank %d speaks version %d of the start-up protocol and `sluice run` speaks version %d; "+
			"build both from one release of Sluice", p.Rank, p.Version, wire.Version)
	case int(p.Size) != s.size || int(p.Rank) >= s.size:
		return fmt.Errorf("rank %d has %s=%d but the job has %d ranks; leave it as `sluice run` set it", p.Rank, envSize, p.Size, s.size)
	}
	return nil
}
