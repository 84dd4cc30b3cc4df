package link_test

import (
	"bytes"
	"slices"
	"strconv"
	"testing"

	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// expectTails makes the body of each Pull the size of its tail, and returns where the tails are collected.
func (s *script) expectTails() *[][]byte {
	var tails [][]byte
	s.rank.Do(func() {
		s.rank.Node.Handle(wire.Pull, func(from *link.Peer, body []byte) error {
			size, err := strconv.Atoi(string(body))
			tail := make([]byte, size)
			from.ExpectTail(tail, func(*link.Peer) { tails = append(tails, tail) })
			return err
		})
	})
	return &tails
}

func TestATailIsSentWholeThoughItsSourceChangesAfterTheCall(t *testing.T) {
	// The first tail waits for the connection, and the last does not fit it.
	run(t, testpeer.Config{LinkBytes: 20_000}, func(s *script) {
		for _, size := range []int{5000, 5000, 100_000} {
			source := noise(size)
			s.with(1, func(p *link.Peer) {
				p.PostWithTail(wire.Done, []byte("head"), [][]byte{source[:7], nil, source[7:]})
				clear(source)
				p.Post(wire.Done, []byte("next"))
			})
			s.expectFrame(1, wire.Done, "head")
			s.expectFrame(1, wire.Tail, string(noise(size)))
			s.expectFrame(1, wire.Done, "next")
		}
	})
}

func TestTailsArriveWhereverTheReadsEnd(t *testing.T) {
	want := [][]byte{noise(1), noise(40_000), noise(20_000), noise(300)}
	var raw []byte
	for _, tail := range want {
		raw = slices.Concat(raw, testpeer.Frame{Kind: wire.Pull, Body: []byte(strconv.Itoa(len(tail)))}.Bytes(), testpeer.Frame{Kind: wire.Tail, Body: tail}.Bytes())
	}
	for _, step := range []int{len(raw), 40_020, 4099, 251} {
		run(t, testpeer.Config{}, func(s *script) {
			tails := s.expectTails()
			for part := range slices.Chunk(raw, step) {
				s.Peer(1).Write(part)
			}
			if !slices.EqualFunc(*tails, want, bytes.Equal) || s.failure(1) != "" {
				s.Errorf("in steps of %d B, got %d tails or other bytes, and the failure %q", step, len(*tails), s.failure(1))
			}
		})
	}
}

func TestATailOfAnotherSizeThanExpectedBreaksTheLink(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		tails := s.expectTails()
		s.Peer(1).Send(wire.Pull, []byte("10"))
		s.Peer(1).Send(wire.Tail, noise(11))
		if len(*tails) > 0 || s.failure(1) == "" {
			s.Errorf("got %d tails, and the link has not failed", len(*tails))
		}
	})
}
