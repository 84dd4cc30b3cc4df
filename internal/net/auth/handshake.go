// Package auth authenticates connections between the ranks of a job, and encrypts them if the job asks for that.
// Both ends prove that they know the job's secret, without sending it (handshake.go):
//
//	dialer:   hello
//	acceptor: hello
//	dialer:   proof
//	acceptor: proof
//
// A hello holds a fresh nonce, and a proof is an HMAC-SHA256 of the sender's role and both hellos. An acceptor
// replies to a wrong proof with zeros, so that the dialer can name the cause but learns nothing about the secret.
//
// connect.go dials and accepts connections, key.go derives a TLS key from the secret, and tls.go runs TLS over a
// polled socket.
package auth

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/net/wire"
)

// ErrWrongPeer means that the other end of a connection is not the expected rank of this job.
var ErrWrongPeer = errors.New("wrong peer")

// A Purpose says what a connection is for: a link's data, the watchdog or the rendezvous.
type Purpose uint8

// The purposes.
const (
	Data Purpose = iota + 1
	Watchdog
	rendezvous
)

// An Identity holds what a rank needs to authenticate itself and its peers.
type Identity struct {
	Rank int
	// Incarnations has a number for each rank, which distinguishes that rank's process from any other process that has
	// had the same rank or address.
	Incarnations []uint32
	Secret       []byte
	// Key, if it is set, encrypts TCP connections after the handshake.
	Key *Key
	// OnFDShortage, if it is set, is called when a dial or an accept has run out of file descriptors and will be
	// retried. It must not block.
	OnFDShortage func(error)
}

// Authenticate runs the handshake on a connection of the rendezvous, where the ranks do not know each other's
// incarnations yet. The proofs also cover preface, which is what the dialer has sent beforehand.
func Authenticate(s io.ReadWriter, secret, preface []byte, dialed bool) error {
	// The acceptor takes part as rank 0 of a job of two, and the dialer as rank 1.
	id := Identity{Incarnations: make([]uint32, 2), Secret: slices.Concat(preface, secret)}
	if dialed {
		id.Rank = 1
		return id.dialHandshake(s, 0, rendezvous)
	}
	_, err := id.acceptHandshake(s, rendezvous)
	return err
}

// The magic string and the version have the same offsets in every version of the protocol.
const (
	magic       = "SLUICE"
	prefixBytes = len(magic) + 4
	nonceBytes  = 16
	helloBytes  = prefixBytes + 1 + 4 + 4 + 4 + nonceBytes
)

type hello struct {
	version     uint32
	purpose     Purpose
	ranks, rank int
	incarnation uint32
	raw         []byte
}

func (id *Identity) hello(purpose Purpose) []byte {
	nonce := make([]byte, nonceBytes)
	_, _ = rand.Read(nonce) // It never fails.
	b := wire.Body(magic).Uint32(wire.Version).Uint8(uint8(purpose)).
		Int32(int32(len(id.Incarnations))).Int32(int32(id.Rank)).Uint32(id.Incarnations[id.Rank])
	return append(b, nonce...)
}

func readHello(s io.Reader) (hello, error) {
	raw := make([]byte, helloBytes)
	// Another program or version may send less than a whole hello and then wait, so check the prefix first.
	n, err := io.ReadAtLeast(s, raw, prefixBytes)
	if err != nil {
		return hello{}, err
	}
	if !bytes.HasPrefix(raw, []byte(magic)) {
		return hello{}, fmt.Errorf("%w: it is not a Sluice rank", ErrWrongPeer)
	}
	r := wire.NewReader(raw[len(magic):])
	version := r.Uint32()
	if version != wire.Version {
		return hello{version: version}, nil
	}
	if _, err := io.ReadFull(s, raw[n:]); err != nil {
		return hello{}, err
	}
	return hello{
		version: version, purpose: Purpose(r.Uint8()), ranks: int(r.Int32()), rank: int(r.Int32()),
		incarnation: r.Uint32(), raw: raw,
	}, nil
}

func (id *Identity) check(h hello, purpose Purpose) error {
	switch {
	case h.version != wire.Version:
		return fmt.Errorf("%w: it speaks protocol %d and rank %d speaks %d; build every rank with the same Sluice",
			ErrWrongPeer, h.version, id.Rank, wire.Version)
	case h.ranks != len(id.Incarnations):
		return fmt.Errorf("%w: it is in a job of %d ranks, not %d", ErrWrongPeer, h.ranks, len(id.Incarnations))
	case h.rank < 0 || h.rank >= h.ranks || h.rank == id.Rank || h.incarnation != id.Incarnations[h.rank]:
		return fmt.Errorf("%w: it is rank %d of another job", ErrWrongPeer, h.rank)
	case h.purpose != purpose:
		return fmt.Errorf("%w: it is another service of rank %d", ErrWrongPeer, h.rank)
	}
	return nil
}

func (id *Identity) proof(role string, dialer, acceptor []byte) []byte {
	mac := hmac.New(sha256.New, id.Secret)
	mac.Write([]byte(role))
	mac.Write(dialer)
	mac.Write(acceptor)
	return mac.Sum(nil)
}

func verify(s io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(s, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return fmt.Errorf("%w: it does not know the job's secret", ErrWrongPeer)
	}
	return nil
}

func (id *Identity) dialHandshake(s io.ReadWriter, peer int, purpose Purpose) error {
	own := id.hello(purpose)
	if _, err := s.Write(own); err != nil {
		return err
	}
	remote, err := readHello(s)
	if err != nil {
		return err
	}
	if err := id.check(remote, purpose); err != nil {
		return err
	}
	if remote.rank != peer {
		return fmt.Errorf("%w: it is rank %d, not %d", ErrWrongPeer, remote.rank, peer)
	}
	if _, err := s.Write(id.proof("dialer", own, remote.raw)); err != nil {
		return err
	}
	return verify(s, id.proof("acceptor", own, remote.raw))
}

// acceptHandshake is the acceptor's side of dialHandshake. It returns the dialer's rank.
func (id *Identity) acceptHandshake(s io.ReadWriter, purpose Purpose) (int, error) {
	remote, err := readHello(s)
	if err != nil {
		return 0, err
	}
	// Reply even to a dialer that is about to be refused, so that it can report the reason.
	own := id.hello(purpose)
	if _, err := s.Write(own); err != nil {
		return 0, err
	}
	if err := id.check(remote, purpose); err != nil {
		return 0, err
	}
	if err := verify(s, id.proof("dialer", remote.raw, own)); err != nil {
		if errors.Is(err, ErrWrongPeer) {
			_, _ = s.Write(make([]byte, sha256.Size))
		}
		return 0, err
	}
	_, err = s.Write(id.proof("acceptor", remote.raw, own))
	return remote.rank, err
}
