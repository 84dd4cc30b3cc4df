package monitor

import (
	"bufio"
	"context"
	"encoding/json"
	"time"

	"github.com/sluice/sluice/internal/detect"
	"github.com/sluice/sluice/internal/handshake"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/watchdog"
)

const (
	maxMessageBytes = 4 << 20
	// outboxMessages is far more than a peer that reads ever leaves waiting. One
	// that does not read loses the rest, and is found by its silence.
	outboxMessages = 16
)

// A message is one line of JSON, on one subject.
type message struct {
	// Ping asks for a Pong, the other end's view of the link between the two, and for
	// its State. That also comes unasked, when it calls Close.
	Ping  *ping           `json:",omitempty"`
	Pong  *detect.Link    `json:",omitempty"`
	State *watchdog.State `json:",omitempty"`
	// Confirmed comes with a Pong, once verdicts have closed any of the other end's links.
	Confirmed ledger.Confirmations `json:",omitempty"`

	Summons   *summons   `json:",omitempty"`
	Testimony *testimony `json:",omitempty"`
	Dossier   *dossier   `json:",omitempty"`
	// Referral asks the other end to report on a finding.
	Referral *referral `json:",omitempty"`
	Verdict  *verdict  `json:",omitempty"`
	Alarm    *alarm    `json:",omitempty"`
	// Unrecorded says why a journal cannot be written.
	Unrecorded string `json:",omitempty"`
	// Farewell says that the job is quiet, and that this end is leaving it.
	Farewell bool `json:",omitempty"`

	// written, if set, is closed once the message has left.
	written chan struct{}
}

// A line is a connection to another rank's monitor, maybe not yet made.
type line struct {
	rank   int
	outbox chan message
	// done is closed when hangUp is called or the connection ends.
	done   <-chan struct{}
	hangUp context.CancelFunc
	reach  reach
}

func (m *Monitor) newLine(rank int) (*line, context.Context) {
	ctx, cancel := context.WithCancel(m.ctx)
	return &line{rank: rank, outbox: make(chan message, outboxMessages), done: ctx.Done(), hangUp: cancel}, ctx
}

func (l *line) send(msg message) {
	select {
	case l.outbox <- msg:
	default:
	}
}

// dial returns a line that connects after a delay. When it ends, ended is posted.
func (m *Monitor) dial(rank int, delay time.Duration, ended func(*line, error)) *line {
	l, ctx := m.newLine(rank)
	m.lines[l] = struct{}{}
	addr := m.config.Contacts[rank].Addr
	l.reach.calling = time.Now().Add(delay)
	m.spawn(func() {
		select {
		case <-time.After(delay):
		case <-l.done:
		}
		s, proved, err := m.config.Identity.Find(ctx, m.config.Endpoint, addr, rank, handshake.Watchdog, l.reach.noteTry)
		if err == nil {
			// From now on a refusal there proves that the rank has gone, whatever its other addresses do.
			m.post(func() { m.config.Contacts[rank].Addr = proved })
			l.reach.noteProved(s)
			m.converse(l, s)
		}
		l.hangUp()
		m.post(func() {
			delete(m.lines, l)
			ended(l, err)
		})
	})
	return l
}

// serve runs a line that another rank dialed.
func (m *Monitor) serve(s transport.Stream, rank int) {
	l, _ := m.newLine(rank)
	m.post(func() {
		m.lines[l] = struct{}{}
		// A rank that dials this late may have missed the verdict, and would
		// take our exit for a loss.
		if v := m.court.final; v != nil {
			l.send(message{Verdict: v})
		}
	})
	m.converse(l, s)
	m.post(func() { delete(m.lines, l) })
}

// converse returns when the connection has ended.
func (m *Monitor) converse(l *line, s transport.Stream) {
	defer l.hangUp()
	m.spawn(func() {
		<-l.done
		_ = s.Close()
	})
	m.spawn(func() { l.write(s) })
	scanner := bufio.NewScanner(s)
	scanner.Buffer(make([]byte, 512), maxMessageBytes)
	for scanner.Scan() {
		var msg message
		if json.Unmarshal(scanner.Bytes(), &msg) != nil {
			return
		}
		m.post(func() { m.receive(l, msg) })
	}
}

// write leaves a failure for the reader to find, after what the peer last sent.
func (l *line) write(s transport.Stream) {
	encoder := json.NewEncoder(s)
	for {
		select {
		case msg := <-l.outbox:
			if encoder.Encode(msg) != nil {
				return
			}
			if msg.written != nil {
				close(msg.written)
			}
		case <-l.done:
			return
		}
	}
}

func (m *Monitor) receive(from *line, msg message) {
	switch {
	case msg.Ping != nil:
		m.onPing(from, *msg.Ping)
	case msg.State != nil:
		m.onPong(from, msg.State, msg.Pong)
		m.onConfirmations(from.rank, msg.Confirmed)
	case msg.Summons != nil:
		m.testify(*msg.Summons, func(t testimony) { from.send(message{Testimony: &t}) })
	case msg.Testimony != nil:
		m.onTestimony(from.rank, *msg.Testimony)
	case msg.Dossier != nil:
		m.onDossier(from.rank, *msg.Dossier)
	case msg.Referral != nil:
		m.onReferral(*msg.Referral)
	case msg.Verdict != nil:
		m.onVerdict(msg.Verdict, from)
	case msg.Alarm != nil:
		m.onAlarm(*msg.Alarm, from)
	case msg.Unrecorded != "":
		m.onUnrecorded(msg.Unrecorded)
	case msg.Farewell:
		m.onFarewell()
	}
}
