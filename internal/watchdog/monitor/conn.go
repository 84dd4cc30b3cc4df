package monitor

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/auth"
	"github.com/sluice/sluice/internal/net/transport"
	"github.com/sluice/sluice/watchdog"
)

// errClosedInOrder means that the other end closed a connection, and nothing reset it.
var errClosedInOrder = errors.New("closed in order")

// A message is one line of JSON, on one subject. Its length has no limit of its own: it comes
// from a rank that has proved itself, and describes state that is bounded there.
type message struct {
	// Ping asks for a Pong, the other end's view of the link between the two, and for
	// its State. That also comes unasked, when it calls Close.
	Ping  *ping           `json:",omitempty"`
	Pong  *snapshot.Link  `json:",omitempty"`
	State *watchdog.State `json:",omitempty"`
	// Confirmed comes with a Pong, once verdicts have closed any of the other end's links.
	Confirmed ledger.Confirmations `json:",omitempty"`

	Summons   *summons   `json:",omitempty"`
	Testimony *testimony `json:",omitempty"`
	Dossier   *dossier   `json:",omitempty"`
	// EdgeRoom asks for the edges that a Dossier left out, and Remedy ends a standstill.
	EdgeRoom int             `json:",omitempty"`
	Remedy   snapshot.Remedy `json:",omitempty"`
	// Referral asks the other end to report on a finding.
	Referral *referral `json:",omitempty"`
	Alarm    *alarm    `json:",omitempty"`
	// Verdict comes with its Sequence number, which the other end sends back as Acknowledged.
	Verdict                *verdict `json:",omitempty"`
	Sequence, Acknowledged int      `json:",omitempty"`
	// Dead holds proofs of death, by rank.
	Dead map[int]string `json:",omitempty"`
	// Alive refutes a finding that a rank is stalled.
	Alive *sighting `json:",omitempty"`
	// Lifeline is the first message on a connection that is to be one.
	Lifeline bool `json:",omitempty"`
	// Unrecorded says why a journal cannot be written.
	Unrecorded string `json:",omitempty"`
	// Farewell says that the job is quiet, and that this end is leaving it.
	Farewell bool `json:",omitempty"`

	// slot tells apart the verdicts in a queue.
	slot int
}

// A line is a connection to another rank's monitor, maybe not yet made.
type line struct {
	rank int
	// number counts the lines that this rank has dialed, and is 0 for one that it accepted.
	number int
	outbox outbox
	// done is closed when hangUp is called or the connection ends.
	done   <-chan struct{}
	hangUp context.CancelFunc
	reach  reach

	// The rest belongs to the monitor's goroutine. An accepted line is admitted by its first message.
	connected, admitted, lifeline bool
	// answered is set once a ping on a dialed line has been.
	answered bool
	// inFlight holds what has been sent on a dialed line since the last ping that was
	// answered, for the line that may have to replace it. The relay sees to verdicts.
	inFlight queue
}

func (m *Monitor) newLine(rank int) (*line, context.Context) {
	ctx, cancel := context.WithCancel(m.ctx)
	return &line{rank: rank, outbox: outbox{changed: transport.NewBell()}, done: ctx.Done(), hangUp: cancel}, ctx
}

// send never blocks. On an accepted line, any goroutine may call it.
func (l *line) send(msg message) {
	if l.number > 0 && msg.Verdict == nil {
		l.inFlight.put(msg)
	}
	l.outbox.put(msg)
}

// dial returns a line that connects after a delay. It posts connected if it does, and ended
// with the reason why it has failed to or has ended since.
func (m *Monitor) dial(rank int, delay time.Duration, connected func(*line), ended func(*line, error)) *line {
	l, ctx := m.newLine(rank)
	m.peers.dials++
	l.number, l.reach.calling = m.peers.dials, time.Now().Add(delay)
	addr := m.config.Contacts[rank].Addr
	m.spawn(func() {
		select {
		case <-time.After(delay):
		case <-l.done:
		}
		s, proved, err := m.config.Identity.Find(ctx, m.config.Endpoint, addr, rank, auth.Watchdog, l.reach.noteTry)
		if err == nil {
			l.reach.noteProved(s)
			m.post(func() {
				// Its other addresses may lead nowhere, and would only delay a refusal.
				m.config.Contacts[rank].Addr, l.connected = proved, true
				connected(l)
			})
			err = m.converse(l, s)
		}
		l.hangUp()
		m.post(func() {
			m.forget(l)
			ended(l, err)
		})
	})
	return l
}

// serve runs a line that another rank dialed.
func (m *Monitor) serve(s transport.Stream, rank int) {
	l, _ := m.newLine(rank)
	l.connected = true
	err := m.converse(l, s)
	m.post(func() {
		m.forget(l)
		// A rank closes its other lines whenever it has no more use for them.
		if l.lifeline && errors.Is(err, errClosedInOrder) {
			m.noteClosed(rank)
		}
	})
}

// converse returns why the connection has ended.
func (m *Monitor) converse(l *line, s transport.Stream) error {
	m.spawn(func() {
		<-l.done
		_ = s.Close()
	})
	wrote := make(chan error, 1)
	m.spawn(func() { wrote <- l.write(s) })
	err := m.read(l, s)
	l.hangUp()
	writeErr := <-wrote
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	// The kernel reports a reset only once. If a write was told, the reader saw a plain end.
	if writeErr != nil && !errors.Is(writeErr, syscall.EPIPE) && !errors.Is(writeErr, net.ErrClosed) {
		return writeErr
	}
	return errClosedInOrder
}

func (m *Monitor) read(l *line, s transport.Stream) error {
	reader := bufio.NewReaderSize(s, 512)
	for {
		text, err := reader.ReadBytes('\n')
		if err != nil {
			return err
		}
		var msg message
		if err := json.Unmarshal(text, &msg); err != nil {
			return err
		}
		m.post(func() { m.receive(l, msg) })
	}
}

// write leaves it to the reader to end the line, after what the peer last sent.
func (l *line) write(s transport.Stream) error {
	encoder := json.NewEncoder(s)
	for {
		select {
		case <-l.outbox.changed:
		case <-l.done:
			return nil
		}
		batch, written := l.outbox.take()
		for i := range batch {
			if err := encoder.Encode(&batch[i]); err != nil {
				return err
			}
		}
		if written != nil {
			close(written)
		}
	}
}

func (m *Monitor) receive(from *line, msg message) {
	m.peers.heard[from.rank] = m.now
	if from.number == 0 && !from.admitted {
		m.admit(from, msg.Lifeline)
	}
	switch {
	case msg.Ping != nil:
		m.onPing(from, *msg.Ping)
	case msg.State != nil:
		m.onPong(from, msg.State, msg.Pong)
		m.onConfirmations(from.rank, msg.Confirmed)
	case msg.Summons != nil:
		m.shareProofs(from)
		m.vouch(from, msg.Summons.Finding)
		m.deferTo(from.rank, msg.Summons.Finding)
		m.testify(*msg.Summons, func(t testimony) { from.send(message{Testimony: &t}) })
	case msg.Testimony != nil:
		m.onTestimony(from.rank, *msg.Testimony)
	case msg.Dossier != nil:
		m.onDossier(from.rank, *msg.Dossier)
	case msg.EdgeRoom > 0:
		m.onEdgeRoom(msg.EdgeRoom)
	case msg.Remedy != snapshot.KeepWaiting:
		m.onRemedy(msg.Remedy)
	case msg.Referral != nil:
		refuted := m.vouch(from, &msg.Referral.Finding)
		if !refuted {
			m.onReferral(*msg.Referral)
		}
	case msg.Alive != nil:
		m.onSighting(*msg.Alive)
	case msg.Verdict != nil:
		m.receiveVerdict(from, msg)
	case msg.Acknowledged > 0:
		m.peers.relay.acknowledged[from.rank] = max(m.peers.relay.acknowledged[from.rank], msg.Acknowledged)
	case msg.Dead != nil:
		m.onProofs(msg.Dead)
	case msg.Alarm != nil:
		m.onAlarm(*msg.Alarm, from)
	case msg.Unrecorded != "":
		m.onUnrecorded(msg.Unrecorded)
	case msg.Farewell:
		m.onFarewell()
	}
}
