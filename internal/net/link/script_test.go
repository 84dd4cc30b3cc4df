package link_test

import (
	"bytes"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/net/link"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testenv"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// smallLink fills up inside the first buffer of any large item.
var smallLink = testpeer.Config{LinkBytes: 1000}

var errTest = fault.New(fault.Canceled, "the test has failed this item")

// A script has one real rank, which records the frames of kind Done and the items of kind Put that it gets.
type script struct {
	*testing.T
	*testpeer.Job
	rank *testpeer.Rank

	frames []string
	sinks  []*sink
	// onOpen may change a sink before it gets any bytes.
	onOpen func(*link.Lane, *sink)
}

func run(t *testing.T, config testpeer.Config, steps func(s *script)) {
	t.Helper()
	testpeer.Run(t, config, func(t *testing.T, job *testpeer.Job) {
		s := &script{T: t, Job: job, rank: job.Rank(append(config.Real, 0)[0]), onOpen: func(*link.Lane, *sink) {}}
		s.rank.Node.Handle(wire.Done, func(_ *link.Peer, body []byte) error {
			s.frames = append(s.frames, string(body))
			return nil
		})
		s.rank.Node.Handle(wire.Request, func(*link.Peer, []byte) error { return nil })
		s.rank.Node.HandleItems(wire.Put, func(from *link.Lane, size int64, head []byte) (link.Sink, error) {
			k := &sink{head: string(head), room: int(size)}
			s.sinks = append(s.sinks, k)
			s.onOpen(from, k)
			return k, nil
		})
		job.Start()
		steps(s)
	})
}

// with calls f with the rank's link to a peer.
func (s *script) with(peer int, f func(*link.Peer)) { s.rank.Do(func() { f(s.rank.Node.Peer(peer)) }) }

func (s *script) post(peer int, kind wire.Kind, body string) {
	s.with(peer, func(p *link.Peer) { p.Post(kind, []byte(body)) })
}

func (s *script) send(peer int, sources ...*source) {
	s.with(peer, func(p *link.Peer) {
		for _, src := range sources {
			p.Send(wire.Put, []byte("head"), &src.item)
		}
	})
}

func (s *script) withdraw(peer int, src *source) {
	s.with(peer, func(p *link.Peer) { p.Withdraw(&src.item, errTest) })
}

func (s *script) expectFrame(peer int, kind wire.Kind, want string) {
	s.Helper()
	if got := string(s.Peer(peer).Expect(kind)); got != want {
		s.Fatalf("peer %d got the frame %q, want %q", peer, got, want)
	}
}

// expectWhole checks that the peer's next item is all of src.
func (s *script) expectWhole(peer int, src *source) {
	s.Helper()
	if got := s.Peer(peer).ExpectItem(wire.Put); string(got.Head) != "head" || got.Aborted || !bytes.Equal(got.Payload, src.payload) {
		s.Fatalf("peer %d got %d B under the head %q, aborted %v, which are not the %d B that were sent",
			peer, len(got.Payload), got.Head, got.Aborted, len(src.payload))
	}
}

func (s *script) expectUnfinished(src *source) {
	s.Helper()
	if len(src.results) > 0 {
		s.Fatalf("the item has finished too early, with %v", src.results)
	}
}

func (s *script) expectFinished(src *source, want *fault.Error) {
	s.Helper()
	if len(src.results) != 1 || src.results[0] != want {
		s.Fatalf("the item has finished with %v, want once with %v", src.results, want)
	}
}

// failure returns why the link to a peer broke, or "".
func (s *script) failure(peer int) string { return s.rank.Ledger.View(peer).Failure }

// noise returns bytes that are never zero, so that padding shows.
func noise(n int) []byte { return bytes.ReplaceAll(testenv.Noise(n, n), []byte{0}, []byte{1}) }

// A source is an outgoing item, and its entry.
type source struct {
	item    link.Item
	payload []byte

	number      uint64
	packedBytes int
	results     []*fault.Error
	traced      bool
	trace       []string
}

func newSource(size int) *source {
	s := &source{payload: noise(size)}
	s.item = link.Item{Source: s, Size: int64(size), Entry: s}
	return s
}

func (s *source) Pack(dst []byte, offset int64) {
	s.packedBytes += len(dst)
	fill := func() { copy(dst, s.payload[offset:]) }
	if p, async := s.item.Packer.(*packer); async {
		p.open = append(p.open, fill)
	} else {
		fill()
	}
}

func (s *source) Span(offset int64) []byte  { return s.payload[offset:] }
func (s *source) Finished(err *fault.Error) { s.results = append(s.results, err) }
func (s *source) SetUnwritten(int64)        {}
func (s *source) TracePack()                { s.trace = append(s.trace, "pack") }
func (s *source) TraceWrite()               { s.trace = append(s.trace, "write") }

func (s *source) SetItem(_ int, number uint64) bool {
	s.number = number
	return s.traced
}

// A packer fills its buffers only when the script says so.
type packer struct {
	open      []func()
	submitted []func(*fault.Error)
}

func (p *packer) newSource(size int) *source {
	s := newSource(size)
	s.item.Packer = p
	return s
}

func (p *packer) Submit(done func(*fault.Error)) {
	fills := p.open
	p.open = nil
	p.submitted = append(p.submitted, func(err *fault.Error) {
		for i := 0; err == nil && i < len(fills); i++ {
			fills[i]()
		}
		done(err)
	})
}

// fill ends the packing of the oldest buffer.
func (s *script) fill(p *packer, err *fault.Error) {
	s.rank.Do(func() {
		finish := p.submitted[0]
		p.submitted = p.submitted[1:]
		finish(err)
	})
}

func (s *script) fillAll(p *packer) {
	for len(p.submitted) > 0 {
		s.fill(p, nil)
	}
}

// A sink is an incoming item. It is full once it has taken room bytes.
type sink struct {
	head    string
	room    int
	payload []byte
	ends    int
	// window is where the link may read to. direct counts the bytes that came that way.
	window []byte
	direct int
}

func (k *sink) Write(p []byte) int {
	n := min(len(p), k.room-len(k.payload))
	k.payload = append(k.payload, p[:n]...)
	return n
}

func (k *sink) Window(limit int) []byte { return k.window[:min(limit, len(k.window))] }
func (k *sink) Wrote(n int)             { k.direct += k.Write(k.window[:n]) }

func (k *sink) End() error {
	k.ends++
	return nil
}
