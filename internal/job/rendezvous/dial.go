package rendezvous

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// crowdedPause is how long either side waits for room in a crowded socket.
const crowdedPause = 5 * time.Millisecond

func newHello(secret []byte, rank, size int) hello {
	h := hello{Version: protocolVersion, Rank: uint32(rank), Size: uint32(size)}
	copy(h.Magic[:], magic)
	rand.Read(h.Nonce[:])
	h.Proof = h.sign(secret, signedByRank)
	return h
}

// dial returns a connection on which both sides have proved the secret.
func dial(ctx context.Context, address string, secret []byte, rank, size int) (net.Conn, error) {
	progressOf(ctx).note(rank, "connecting to the launcher at "+address+": no answer")
	h := newHello(secret, rank, size)
	for {
		conn, err := dialOnce(ctx, address, secret, h)
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, fmt.Errorf("the launcher at %s did not answer: %w", address, context.Cause(ctx))
		case errors.Is(err, syscall.ECONNREFUSED):
			return nil, fmt.Errorf("no launcher listens at %s: the `sluice run` that set %s has ended, "+
				"or is in another network namespace", address, envLauncher)
		case !crowdedOut(err):
			return nil, fmt.Errorf("connecting to the launcher: %w", err)
		}
		select {
		case <-time.After(crowdedPause):
		case <-ctx.Done():
		}
	}
}

// crowdedOut recognizes a full backlog, and a launcher that hung up before our
// hello arrived to make room for other callers.
func crowdedOut(err error) bool {
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, io.EOF) ||
		errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

func dialOnce(ctx context.Context, address string, secret []byte, h hello) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = greet(conn, secret, h)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func greet(conn net.Conn, secret []byte, h hello) error {
	if err := binary.Write(conn, binary.BigEndian, h); err != nil {
		return err
	}
	k, body, err := readFrame(conn)
	switch {
	case err != nil:
		return err
	case k == kindFailure:
		return refusal(body)
	case k != kindWelcome || !h.signed(secret, signedByLauncher, body):
		return fmt.Errorf("what listens at %s does not know this job's %s", conn.RemoteAddr(), envToken)
	}
	return nil
}
