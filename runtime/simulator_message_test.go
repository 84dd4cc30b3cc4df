package runtime

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/watchdog"
)

const (
	// These are the kinds of joint operation.
	simRegionMessages simKind = "messages of regions"
	simValueMessages  simKind = "messages of values"
	// These are the kinds of their calls.
	simSend    simKind = "send"
	simReceive simKind = "receive"

	// simInlineBytes is about the most data that travels with an envelope. A sender has credit for fewer than
	// simFloodMessages of that size.
	simInlineBytes   = 3700
	simFloodMessages = 480
)

func (j *simJointOp) isMessages() bool { return j.kind.isOneOf(simRegionMessages, simValueMessages) }

// drawMessage draws one message.
func drawMessage(d chooser, to, from int) *simJointOp {
	j := newJointOp(oneOf(d, simRegionMessages, simValueMessages), to, from)
	j.size, j.large = 8+d.IntN(oneOf(d, 64, simInlineBytes)), d.oneIn(2)
	if j.large {
		j.size += 4096 + d.IntN(oneOf(d, 1, 20_000, 70_000))
	}
	return j
}

// drawMessages draws messages to one rank, which all have the same tag.
func (s *scenario) drawMessages(d chooser) *simJointOp {
	j := drawMessage(d, d.IntN(s.ranks), d.IntN(s.ranks))
	if s.inflight > simFloodMessages && d.oneIn(30) {
		j.size, j.large = simInlineBytes, false
		j.members = append(j.members, slices.Repeat(j.members[1:], simFloodMessages)...)
		return j
	}
	for range d.IntN(4) {
		j.members = append(j.members, oneOf(d, j.members[1], d.IntN(s.ranks)))
	}
	// A receive from any source fails once all other ranks are lost, and would leave a send to its own rank unmatched.
	j.anySource = d.oneIn(2) && !slices.Contains(j.members[1:], j.members[0])
	return j
}

// keepMessagesMatched simplifies messages that may be canceled, so that every call still ends and has one right result.
func (j *simJointOp) keepMessagesMatched() {
	if j.interruption == simCancel {
		// The next receive would take the message of a canceled one.
		j.members, j.interrupted = j.members[:2], j.members[0]
	}
	// A call whose precondition fails waits for a match, and cannot be canceled any more.
	j.ordered = j.ordered && j.interruption != simCancel && !j.anySource
}

// A simMessage is the state of one message, and of the receive that has the same place in the order.
type simMessage struct {
	from int
	data []byte
	// sendEnded is set once the send has any result, and sent if that is a success.
	sendEnded, sent atomic.Bool
	// received is the message that the receive has got.
	received *simMessage
}

func (m *simulation) prepareMessages(j *simJointOp) (calls []preparedOp) {
	m.lastTag++
	var messages []*simMessage
	for i, from := range j.members[1:] {
		messages = append(messages, &simMessage{from: from, data: simNoise[m.lastTag+8*i:][:j.size]})
	}
	// The receives come first, since a send to the same rank may block at -ll:inflight until it has been received.
	for _, message := range messages {
		calls = append(calls, m.prepareReceive(j, m.lastTag, message, messages))
	}
	for _, message := range messages {
		calls = append(calls, m.prepareSend(j, m.lastTag, message))
	}
	m.lastChecks = append(m.lastChecks, func() { m.checkMessages(j, messages) })
	return calls
}

func (m *simulation) prepareSend(j *simJointOp, tag int, message *simMessage) preparedOp {
	rt, to := m.ranks[message.from].Runtime, j.members[0]
	p := j.newCall(simSend, message.from, to)
	if j.kind == simRegionMessages {
		p.src = m.attach(message.from, bytes.Clone(message.data), j.size)
	}
	src := p.src
	p.submit = func(label string, after OpOption) submitted {
		var e Event
		if src != nil {
			e = rt.Send(bg, to, tag, src.Region, Label(label), after)
		} else {
			e = SendValue(bg, rt, to, tag, message.data, Label(label), after)
		}
		return submitted{event: e, parts: []Event{e}, finish: func() error {
			err := rt.Wait(bg, e)
			message.sent.Store(err == nil)
			message.sendEnded.Store(true)
			return err
		}}
	}
	return p
}

func (m *simulation) prepareReceive(j *simJointOp, tag int, own *simMessage, all []*simMessage) preparedOp {
	r, from, candidates := m.ranks[j.members[0]], own.from, []*simMessage{own}
	p := j.newCall(simReceive, r.Rank(), from)
	p.features = []string{j.name()}
	if j.anySource {
		from, candidates, p = AnySource, all, j.newCall(simReceive, r.Rank(), j.members[1:]...)
		p.features = []string{j.name(), "receive from any source"}
		p.allowed.listeners = []int{r.Rank()}
		p.allowed.canceled = slices.ContainsFunc(m.faults, func(f *simFault) bool { return f.evicts() || f.breaksLink() })
	}
	// A region has room to spare, which must be left alone.
	var spare []byte
	if j.kind == simRegionMessages {
		spare = make([]byte, j.size%3)
		p.dst = m.attach(r.Rank(), make([]byte, j.size+len(spare)), j.size+len(spare))
	}
	dst := p.dst
	p.submit = func(label string, after OpOption) submitted {
		var (
			e      Event
			got    []byte
			status Message
			ended  atomic.Bool
		)
		if options := []OpOption{Label(label), after, RecordMessage(&status)}; dst != nil {
			e, got = r.Receive(bg, from, tag, dst.Region, options...), dst.bytes
		} else {
			e = ReceiveValue(bg, r.Runtime, from, tag, &got, options...)
		}
		if j.anySource {
			m.background.Go(func() { m.giveUpOnLostSenders(r, e, &ended, all) })
		}
		return submitted{event: e, parts: []Event{e}, finish: func() error {
			defer ended.Store(true)
			if err := r.Wait(bg, e); err != nil {
				return err
			}
			for _, message := range candidates {
				if status.Source == message.from && status.Tag == tag && bytes.Equal(got, slices.Concat(message.data, spare)) {
					own.received = message
					return nil
				}
			}
			return errWrongData
		}}
	}
	return p
}

// giveUpOnLostSenders cancels a receive from any source once only ranks that are cut off could still match it. No verdict
// fails such a receive while any rank is left, so a real application has to do the same.
func (m *simulation) giveUpOnLostSenders(r *simRank, receive Event, ended *atomic.Bool, messages []*simMessage) {
	isLost := func(x *simMessage) bool { return r.core.RankError(x.from) != nil }
	mayCome := func(x *simMessage) bool { return !isLost(x) && !x.sendEnded.Load() }
	m.until(func() bool {
		return ended.Load() || slices.ContainsFunc(messages, isLost) && !slices.ContainsFunc(messages, mayCome)
	})
	if !ended.Load() {
		r.Cancel(receive)
	}
}

// checkMessages checks that no message was received twice or out of order, and that both its ends had the same result.
// Only a verdict may hide a receive's success from the sender.
func (m *simulation) checkMessages(j *simJointOp, messages []*simMessage) {
	received, last := map[*simMessage]bool{}, map[int]int{}
	for _, receive := range messages {
		if got := receive.received; got != nil {
			place := 1 + slices.Index(messages, got)
			if place <= last[got.from] {
				m.trace.failf("message %d of %v was received twice, or after a later one", place, j)
			}
			received[got], last[got.from] = true, place
		}
	}
	noVerdict := !m.anyOccurred(func(f *simFault) bool { return f.cause != "" })
	for i, message := range messages {
		if sent := message.sent.Load(); sent != received[message] && (sent && !m.isOut(j.members[0]) && !m.exits || noVerdict) {
			m.trace.failf("the two ends of message %d of %v disagree: the send succeeded is %v", i+1, j, sent)
		}
	}
}

// showsUnmatched reports whether a report lists first the send or the receive that a fault's victim has not matched.
func showsUnmatched(f *simFault, report *watchdog.Report) bool {
	if len(report.Stuck) == 0 || report.Stuck[0].Message == nil {
		return false
	}
	op := report.Stuck[0]
	return op.Rank == f.other && op.Message.To == f.target.members[0] && op.Message.From == f.target.members[1]
}
