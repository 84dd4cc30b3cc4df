package monitor

import (
	"encoding/base64"
	"encoding/binary"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/core/ledger"
	"github.com/sluice/sluice/internal/net/wire"
	"github.com/sluice/sluice/watchdog"
)

// A message is one line of JSON. The first field that is set gives its kind. Its length needs no
// limit, since the sender has proved that it is a rank of the job, and describes bounded state.
type message struct {
	Ping *ping `json:",omitempty"`
	Pong *pong `json:",omitempty"`
	// Confirmed comes with a Pong, once verdicts have closed any of the sender's links.
	Confirmed ledger.Confirmations `json:",omitempty"`
	// State is sent when the application calls Close.
	State *watchdog.State `json:",omitempty"`
	// Liveness is the first message on a liveness connection.
	Liveness bool `json:",omitempty"`
	// Dead holds proofs of death, by rank. Alive refutes a finding that a rank is stalled.
	Dead  map[int]string `json:",omitempty"`
	Alive *signOfLife    `json:",omitempty"`

	Summary *summary `json:",omitempty"`
	// EdgeLimit asks for the edges that a Summary left out, and Remedy ends a standstill.
	EdgeLimit int             `json:",omitempty"`
	Remedy    snapshot.Remedy `json:",omitempty"`

	ReportRequest *reportRequest `json:",omitempty"`
	Query         *query         `json:",omitempty"`
	Answer        *answer        `json:",omitempty"`
	// Verdict comes with its Sequence number, which the receiver sends back as Acknowledged.
	Verdict                *verdict `json:",omitempty"`
	Sequence, Acknowledged int      `json:",omitempty"`

	// Link goes to the coordinator.
	Link *linkNews `json:",omitempty"`

	Warning *warning `json:",omitempty"`
	// JournalError says why the sender's journal cannot be written.
	JournalError string `json:",omitempty"`
	// CloseNotice says that the job is quiet, and that the sender is about to end.
	CloseNotice bool `json:",omitempty"`

	// slot is set for a verdict and for news of a link. In a queue, those replace only a message with the same slot.
	slot int
}

// handle runs on the main goroutine.
func (m *Monitor) handle(from *conn, msg *message) {
	switch {
	case msg.Ping != nil:
		m.onPing(from, *msg.Ping)
	case msg.Pong != nil:
		m.onPong(from, msg.Pong)
		m.onConfirmations(from.rank, msg.Confirmed)
	case msg.State != nil:
		m.onState(from.rank, msg.State)
	case msg.Dead != nil:
		m.onProofs(msg.Dead)
	case msg.Alive != nil:
		m.onSignOfLife(*msg.Alive)
	case msg.Summary != nil:
		m.onSummary(from.rank, *msg.Summary)
	case msg.EdgeLimit > 0:
		m.onEdgeLimit(msg.EdgeLimit)
	case msg.Remedy != snapshot.KeepWaiting:
		m.spawn(func() { m.config.Remedy(msg.Remedy) })
	case msg.ReportRequest != nil:
		m.onReportRequest(from, *msg.ReportRequest)
	case msg.Query != nil:
		m.onQuery(from, *msg.Query)
	case msg.Answer != nil:
		m.onAnswer(from.rank, *msg.Answer)
	case msg.Verdict != nil:
		m.onVerdict(msg.Verdict, from)
		if !from.liveness {
			from.send(message{Acknowledged: msg.Sequence})
		}
	case msg.Acknowledged > 0:
		m.relay.acknowledged[from.rank] = max(m.relay.acknowledged[from.rank], msg.Acknowledged)
	case msg.Link != nil:
		m.onLinkNews(from.rank, *msg.Link)
	case msg.Warning != nil:
		m.onWarning(*msg.Warning, from)
	case msg.JournalError != "":
		m.onJournalError(msg.JournalError)
	case msg.CloseNotice:
		m.onCloseNotice()
	}
}

// An edgeList is encoded as varints, which take a sixth of the bytes that JSON would.
type edgeList []snapshot.Edge

func (l edgeList) MarshalText() ([]byte, error) {
	var packed []byte
	for _, e := range l {
		for _, field := range [...]uint64{uint64(e.From.Rank), e.From.Number, uint64(e.To.Rank), e.To.Number} {
			packed = binary.AppendUvarint(packed, field)
		}
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

func (l *edgeList) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	for err == nil && len(packed) > 0 {
		var fields [4]uint64
		for i := range fields {
			field, n := binary.Uvarint(packed)
			if n <= 0 {
				return wire.ErrMalformed
			}
			fields[i], packed = field, packed[n:]
		}
		*l = append(*l, snapshot.Edge{From: snapshot.Ref{Rank: int(fields[0]), Number: fields[1]}, To: snapshot.Ref{Rank: int(fields[2]), Number: fields[3]}})
	}
	return err
}
