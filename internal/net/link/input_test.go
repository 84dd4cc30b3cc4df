package link_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

func frame(kind wire.Kind, body string) []byte {
	return testpeer.Frame{Kind: kind, Body: []byte(body)}.Bytes()
}

func opening(size int) []byte { return testpeer.Opening(wire.Put, []byte("head"), size).Bytes() }

func (s *script) expectAcknowledged(peer int, want uint64) {
	s.Helper()
	if got := s.Peer(peer).CreditReturned(wire.Data); got != want {
		s.Fatalf("the rank has acknowledged %d items of peer %d, want %d", got, peer, want)
	}
}

func TestInputMayBeSplitAtAnyByte(t *testing.T) {
	stream := slices.Concat(frame(wire.Done, "before"),
		opening(6), frame(wire.Fragment, "abc"), frame(wire.Done, "between"), frame(wire.Fragment, "def"),
		opening(0),
		opening(9), frame(wire.Fragment, "gh"), frame(wire.Abort, ""), frame(wire.Done, ""))
	splits := [][][]byte{slices.Collect(slices.Chunk(stream, 1))}
	for at := range stream {
		splits = append(splits, [][]byte{stream[:at], stream[at:]})
	}
	run(t, testpeer.Config{}, func(s *script) {
		for i, pieces := range splits {
			s.frames, s.sinks = nil, nil
			for _, piece := range pieces {
				s.Peer(1).Write(piece)
			}
			got := s.frames
			for _, k := range s.sinks {
				got = append(got, k.head+":"+string(k.payload)+strings.Repeat(".", k.ends))
			}
			if !slices.Equal(got, []string{"before", "between", "", "head:abcdef.", "head:.", "head:gh."}) {
				s.Fatalf("in %d pieces, of which the first has %d B, the rank got %q", len(pieces), len(pieces[0]), got)
			}
			s.expectAcknowledged(1, uint64(3*(i+1)))
		}
	})
}

func TestMalformedInputEndsTheConnection(t *testing.T) {
	credit := func(class wire.Class, total uint64) []byte {
		return frame(wire.Credit, string(wire.Body(nil).Uint8(uint8(class)).Uint64(total)))
	}
	reject := func(number uint64, err *fault.Error) []byte {
		return frame(wire.Reject, string(wire.AppendError(wire.Body(nil).Uint64(number), err)))
	}
	for name, raw := range map[string][]byte{
		"an unknown kind":                frame(wire.Kinds, ""),
		"a kind with no handler":         frame(wire.Result, ""),
		"a body that is too long":        wire.AppendHeader(nil, wire.Done, wire.MaxBodyBytes+1),
		"a fragment of no item":          frame(wire.Fragment, "x"),
		"an empty fragment":              slices.Concat(opening(1), frame(wire.Fragment, "")),
		"a fragment beyond its item":     slices.Concat(opening(1), frame(wire.Fragment, "xy")),
		"an item inside another":         slices.Concat(opening(1), opening(1)),
		"an item with no size":           frame(wire.Put, "short"),
		"an item of negative size":       opening(-1),
		"an abort of no item":            frame(wire.Abort, ""),
		"an abort with a body":           slices.Concat(opening(1), frame(wire.Abort, "x")),
		"credit of an unknown class":     credit(wire.Classes, 0),
		"credit that was never spent":    credit(wire.Data, 3),
		"credit that is cut short":       frame(wire.Credit, "x"),
		"a reject of an unsent item":     reject(2, errTest),
		"a reject of a finished item":    slices.Concat(credit(wire.Data, 1), reject(0, errTest)),
		"a reject that carries no error": reject(0, nil),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, testpeer.Config{}, func(s *script) {
				s.Peer(1).HoldCredit()
				s.send(1, newSource(1), newSource(1))
				s.Peer(1).Write(slices.Concat(frame(wire.Done, "before"), raw, frame(wire.Done, "after")))
				if !s.Peer(1).Closed() || s.rank.BrokenLinks() != 1 || !strings.Contains(s.failure(1), "rank 1 broke the protocol") {
					s.Errorf("the link's failure is %q", s.failure(1))
				}
				if !slices.Equal(s.frames, []string{"before"}) || slices.ContainsFunc(s.sinks, func(k *sink) bool { return k.ends != 1 }) {
					s.Errorf("the rank got the frames %q, or a sink did not end once", s.frames)
				}
			})
		})
	}
}

func TestALongRunIsReadStraightIntoItsSink(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		s.onOpen = func(_ *link.Lane, k *sink) { k.window = make([]byte, 1<<20) }
		payload := noise(2 * wire.FragmentBytes)
		s.Peer(1).SendItem(wire.Put, nil, payload)
		if k := s.sinks[0]; !bytes.Equal(k.payload, payload) || k.direct < len(payload)*3/4 {
			s.Errorf("%d B arrived, %d of them directly", len(k.payload), k.direct)
		}
	})
}

// There are more paused peers than shared read buffers.
func TestAFullSinkPausesOnlyItsOwnPeer(t *testing.T) {
	const ranks = 8
	run(t, testpeer.Config{Ranks: ranks}, func(s *script) {
		payload := noise(50_000)
		s.onOpen = func(_ *link.Lane, k *sink) { k.room = 10 }
		for peer := 1; peer < ranks; peer++ {
			s.Peer(peer).SendItem(wire.Put, nil, payload)
			s.Peer(peer).Send(wire.Done, nil)
			s.expectAcknowledged(peer, 0)
		}
		if len(s.frames) > 0 || !s.rank.Ledger.View(1).Paused {
			s.Fatal("the rank has read past a full sink, or its counters do not show the pause")
		}

		for peer := ranks - 1; peer > 0; peer-- {
			k := s.sinks[peer-1]
			s.with(peer, func(p *link.Peer) {
				k.room = len(payload)
				p.Resume()
			})
			s.expectAcknowledged(peer, 1)
			if !bytes.Equal(k.payload, payload) || len(s.frames) != ranks-peer {
				s.Fatalf("peer %d: %d B and %d frames have arrived", peer, len(k.payload), len(s.frames))
			}
		}
	})
}

type trace []string

func (t *trace) Held()                 { *t = append(*t, "held") }
func (t *trace) Rejected(*fault.Error) { *t = append(*t, "rejected") }
func (t *trace) Acknowledged()         { *t = append(*t, "acknowledged") }

func TestAHeldItemDelaysTheAcknowledgementOfLaterOnes(t *testing.T) {
	run(t, testpeer.Config{}, func(s *script) {
		var stages trace
		s.onOpen = func(from *link.Lane, _ *sink) {
			if from.Incoming() == 1 {
				from.DelayAck()
				from.Follow(&stages)
			}
		}
		for range 3 {
			s.Peer(1).SendItem(wire.Put, nil, []byte("x"))
		}
		s.expectAcknowledged(1, 1)

		s.with(1, func(p *link.Peer) {
			p.Reject(1, errTest)
			p.ResumeAck(1)
		})
		r := wire.NewReader(s.Peer(1).Expect(wire.Reject))
		if number, err := r.Uint64(), wire.ReadError(&r); number != 1 || !errors.Is(err, errTest.Code) {
			s.Errorf("the rank rejected item %d with %v", number, err)
		}
		s.expectAcknowledged(1, 3)
		if !slices.Equal(slices.Compact(stages), trace{"held", "rejected", "acknowledged"}) {
			s.Errorf("the trace is %q", stages)
		}
	})
}

func TestOnlyAWholeMessageWithinTheLimitIsHandled(t *testing.T) {
	testpeer.Run(t, testpeer.Config{}, func(t *testing.T, job *testpeer.Job) {
		var got []string
		job.Rank(0).Node.HandleMessages(wire.LongResult, 5, func(_ *link.Peer, body []byte) error {
			got = append(got, string(body))
			return nil
		})
		job.Start()

		peer := job.Peer(1)
		peer.Write(slices.Concat(testpeer.Opening(wire.LongResult, nil, 5).Bytes(), frame(wire.Fragment, "cut"), frame(wire.Abort, "")))
		peer.SendItem(wire.LongResult, nil, []byte("whole"))
		peer.SendItem(wire.LongResult, nil, []byte("too long"))
		if !slices.Equal(got, []string{"whole"}) || !peer.Closed() {
			t.Errorf("the handler got %q, or the connection is still open", got)
		}
	})
}
