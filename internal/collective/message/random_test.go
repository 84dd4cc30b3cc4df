package message

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/base/fault"
	"github.com/sluice/sluice/internal/core/event"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/internal/testing/testpeer"
)

// A modelCall is a send to rank 0, or a receive on it.
type modelCall struct {
	pattern
	id event.ID
	// fails is set if its precondition fails.
	fails bool
	// number identifies a send. A receive gets it, and status.
	number int
	status Status
}

// A randomProgram has three ranks send to rank 0, while their frames are held up at random.
type randomProgram struct {
	*rand.Rand
	t       *testing.T
	job     *testpeer.Job
	engines []*Engine
	tags    int
	// A program either cancels calls, or gives them preconditions and long values. A canceled call is then certain not to
	// have been matched, so the model can leave it out.
	cancels         bool
	sends, receives []*modelCall
	// triggers holds a function for each precondition, which fires it.
	triggers []func()
}

var errPrecondition = fault.New(fault.Task, "a precondition failed")

func (p *randomProgram) precondition(e *Engine, c *modelCall, mayFail bool) []event.ID {
	switch {
	case p.cancels || p.IntN(4) > 0:
		return nil
	case mayFail && p.IntN(3) == 0:
		c.fails = true
	}
	gate := e.core.NewUserEvent("", 0)
	p.triggers = append(p.triggers, func() {
		var after []event.ID
		if c.fails {
			e.node.Lock()
			after = append(after, e.core.Failed(errPrecondition))
			e.node.FlushAndUnlock()
		}
		e.core.Trigger(bg, gate, after, "")
	})
	return []event.ID{gate}
}

func (p *randomProgram) send() {
	c := &modelCall{pattern: pattern{p.IntN(len(p.engines)), p.IntN(p.tags)}, number: len(p.sends)}
	e, size := p.engines[c.rank], []int{8, 8, 700, maxInlineBytes, maxInlineBytes + 1}[p.IntN(5)]
	if p.cancels {
		size = min(size, maxInlineBytes)
	}
	c.id = e.sendNumber(0, c.tag, c.number, size, p.precondition(e, c, true)...)
	p.sends = append(p.sends, c)
}

func (p *randomProgram) receive() {
	c := &modelCall{pattern: pattern{p.IntN(len(p.engines)), p.IntN(p.tags)}, number: -1}
	if p.IntN(4) == 0 {
		c.rank = AnySource
	}
	if p.IntN(4) == 0 {
		c.tag = AnyTag
	}
	// A receive that fails records no source, so the model needs one that names it.
	e := p.engines[0]
	c.id = e.receiveNumber(c.rank, c.tag, &c.number, &c.status, p.precondition(e, c, c.rank != AnySource)...)
	p.receives = append(p.receives, c)
}

func (p *randomProgram) relay() *testpeer.Relay {
	if other := 1 + p.IntN(2); p.IntN(2) == 0 {
		return p.job.Relay(other, 0)
	}
	return p.job.Relay(0, 1+p.IntN(2))
}

func (p *randomProgram) step(sendShare int) {
	switch n := p.IntN(100); {
	case n < sendShare:
		p.send()
	case n < 70:
		p.receive()
	case n < 78 && p.cancels && len(p.sends)+len(p.receives) > 0:
		calls := slices.Concat(p.sends, p.receives)
		id := calls[p.IntN(len(calls))].id
		p.engines[id.Rank].core.Cancel([]event.ID{id})
	case n < 78 && len(p.triggers) > 0:
		at := p.IntN(len(p.triggers))
		p.triggers[at]()
		p.triggers = slices.Delete(p.triggers, at, at+1)
	case n < 84:
		p.relay().Hold([]wire.Kind{wire.Envelope, wire.Answer, wire.Decision, wire.Want, wire.Withdraw}[p.IntN(5)])
	case n < 92:
		p.relay().Release()
	default:
		p.job.Settle()
	}
}

// finish lets everything happen that can.
func (p *randomProgram) finish() {
	for _, trigger := range p.triggers {
		trigger()
	}
	for other := 1; other < len(p.engines); other++ {
		p.job.Relay(other, 0).Release()
		p.job.Relay(0, other).Release()
	}
	for range 100 {
		p.job.Settle()
	}
}

func (p *randomProgram) want(c *modelCall, want error) {
	if c.fails {
		want = fault.Task
	}
	if err := p.engines[c.id.Rank].result(c.id); !errors.Is(err, want) {
		p.t.Fatalf("%v, for %v, has the result %v; want %v", c.id, c.pattern, err, want)
	}
}

// check replays the receives in order. Each must have got the first message left that it matches. Only the choice
// between sources is free, so the model takes that from the receive.
func (p *randomProgram) check() {
	canceled := func(c *modelCall) bool { return errors.Is(p.engines[c.id.Rank].result(c.id), fault.Canceled) }
	left := slices.DeleteFunc(slices.Clone(p.sends), canceled)
	for _, r := range slices.DeleteFunc(p.receives, canceled) {
		source := r.rank
		if source == AnySource && r.status.Length > 0 {
			source = r.status.Source
		}
		at := slices.IndexFunc(left, func(s *modelCall) bool {
			return (source == AnySource || source == s.rank) && (r.tag == AnyTag || r.tag == s.tag)
		})
		if at < 0 {
			p.want(r, context.DeadlineExceeded)
			continue
		}
		s := left[at]
		left = slices.Delete(left, at, at+1)
		var want error
		if s.fails || r.fails {
			want = fault.Task
		}
		p.want(s, want)
		p.want(r, want)
		if want == nil && (r.number != s.number || r.status.Tag != s.tag) {
			p.t.Fatalf("%v, for %v, got message %d as %+v; want message %d", r.id, r.pattern, r.number, r.status, s.number)
		}
	}
	for _, s := range left {
		p.want(s, context.DeadlineExceeded)
	}
}

// checkNothingIsLeft fails what is unmatched, as Close does, and checks that all state and all credit have gone.
func (p *randomProgram) checkNothingIsLeft() {
	for _, e := range p.engines {
		e.node.Lock()
		e.failUnmatched()
		e.node.FlushAndUnlock()
	}
	p.triggers = nil
	p.finish()
	inFlight := int64(0)
	for _, e := range p.engines {
		e.node.Lock()
		idle := e.core.Drain([]int{0, 1, 2})
		inFlight += idle.FramesInFlight
		left := idle.Open + len(e.sends) + len(e.arrivals) + e.uncounted + e.wildcards
		for _, other := range e.peers {
			if other != nil {
				left += int(other.spent+other.held) + other.length + other.offers
			}
		}
		e.node.FlushAndUnlock()
		if left != 0 {
			p.t.Errorf("rank %d has operations or credit left", e.rank)
		}
	}
	if inFlight != 0 {
		p.t.Errorf("Close would wait for %d frames", inFlight)
	}
}

func TestRandomProgramsMatchAsASerialModelDoes(t *testing.T) {
	for seed := range uint64(120) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			testpeer.Run(t, testpeer.Config{Ranks: 3, Real: []int{0, 1, 2}}, func(t *testing.T, job *testpeer.Job) {
				p := &randomProgram{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, job: job}
				p.tags, p.cancels = []int{1, 3, 8, 100}[p.IntN(4)], p.IntN(3) == 0
				window := []int64{0, 600, 2000, 10_000, maxWindowBytes}[p.IntN(5)]
				for rank := range 3 {
					p.engines = append(p.engines, newTestEngine(t, job, rank, window))
				}
				job.Start()
				// In each phase, either the senders or the receiver may run ahead.
				for range 4 {
					sendShare := 5 + p.IntN(60)
					for range 100 {
						p.step(sendShare)
					}
				}
				p.finish()
				p.check()
				p.checkNothingIsLeft()
			})
		})
	}
}
