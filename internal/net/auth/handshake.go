// Package auth makes both ends of a new connection prove that they belong
// to the job, without sending its secret.
//
//	dialer:   hello
//	acceptor: hello
//	dialer:   proof
//	acceptor: proof
//
// A hello holds a fresh nonce, and a proof is an HMAC-SHA256 of the prover's
// role and both hellos. An acceptor answers a wrong proof with zeros, so that the
// dialer can name the cause and yet learns nothing that follows from the secret.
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

// ErrStranger means that the other end is not the rank it should be.
var ErrStranger = errors.New("wrong peer")

// A Purpose says what a connection is for.
type Purpose uint8

// The purposes.
const (
	Data Purpose = iota + 1
	Watchdog
	rendezvous
)

// An Identity is a rank's place in its job.
type Identity struct {
	Rank int
	// Incarnations tell each rank from any other process that has had its
	// number or its address.
	Incarnations []uint32
	Secret       []byte
	// Key, if it is set, encrypts connections over TCP once they are proved.
	Key *Key
	// Short, if it is set, hears of each call that fails for want of a descriptor. The
	// call is tried again. Short must not block.
	Short func(error)
}

// Authenticate runs the handshake on a connection of the rendezvous, where the ranks do not know each other's
// incarnations yet. The proofs also cover preface, which is what the dialer has sent beforehand.
func Authenticate(s io.ReadWriter, secret, preface []byte, dialed bool) error {
	// The acceptor takes part as rank 0 of a job of two, and the dialer as rank 1.
	id := Identity{Incarnations: make([]uint32, 2), Secret: slices.Concat(preface, secret)}
	if dialed {
		id.Rank = 1
		return id.greet(s, 0, rendezvous)
	}
	_, err := id.answer(s, rendezvous)
	return err
}

// The magic and the version keep their places in every version.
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
	// Another program or version may send less than a hello of ours, and wait.
	n, err := io.ReadAtLeast(s, raw, prefixBytes)
	if err != nil {
		return hello{}, err
	}
	if !bytes.HasPrefix(raw, []byte(magic)) {
		return hello{}, fmt.Errorf("%w: it is not a Sluice rank", ErrStranger)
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
			ErrStranger, h.version, id.Rank, wire.Version)
	case h.ranks != len(id.Incarnations):
		return fmt.Errorf("%w: it is in a job of %d ranks, not %d", ErrStranger, h.ranks, len(id.Incarnations))
	case h.rank < 0 || h.rank >= h.ranks || h.rank == id.Rank || h.incarnation != id.Incarnations[h.rank]:
		return fmt.Errorf("%w: it is rank %d of another job", ErrStranger, h.rank)
	case h.purpose != purpose:
		return fmt.Errorf("%w: it is another service of rank %d", ErrStranger, h.rank)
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
		return fmt.Errorf("%w: it does not know the job's secret", ErrStranger)
	}
	return nil
}

func (id *Identity) greet(s io.ReadWriter, peer int, purpose Purpose) error {
	own := id.hello(purpose)
	if _, err := s.Write(own); err != nil {
		return err
	}
	far, err := readHello(s)
	if err != nil {
		return err
	}
	if err := id.check(far, purpose); err != nil {
		return err
	}
	if far.rank != peer {
		return fmt.Errorf("%w: it is rank %d, not %d", ErrStranger, far.rank, peer)
	}
	if _, err := s.Write(id.proof("dialer", own, far.raw)); err != nil {
		return err
	}
	return verify(s, id.proof("acceptor", own, far.raw))
}

// answer is the acceptor's side of greet. It returns the dialer's rank.
func (id *Identity) answer(s io.ReadWriter, purpose Purpose) (int, error) {
	far, err := readHello(s)
	if err != nil {
		return 0, err
	}
	// A dialer that is about to be refused gets a hello too, so that it can say why.
	own := id.hello(purpose)
	if _, err := s.Write(own); err != nil {
		return 0, err
	}
	if err := id.check(far, purpose); err != nil {
		return 0, err
	}
	if err := verify(s, id.proof("dialer", far.raw, own)); err != nil {
		if errors.Is(err, ErrStranger) {
			_, _ = s.Write(make([]byte, sha256.Size))
		}
		return 0, err
	}
	_, err = s.Write(id.proof("acceptor", far.raw, own))
	return far.rank, err
}
