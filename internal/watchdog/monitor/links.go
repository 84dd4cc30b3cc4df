package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/base/snapshot"
	"github.com/sluice/sluice/internal/watchdog/detect"
)

// silentOutageTime is how long the loss of a connection to a silent rank goes unmentioned. If the rank has died, the
// proof comes sooner.
const silentOutageTime = 3 * time.Second

// linkNews is one end's account of all that has happened to a link. It replaces that end's earlier ones.
type linkNews struct {
	Peer int
	// Serial puts an end's accounts in order.
	Serial int
	// Losses counts the connections that have been lost. Down is set until they are back, and Detour while any uses
	// another address than its own.
	Losses       int  `json:",omitempty"`
	Down, Detour bool `json:",omitempty"`
	// Cause is Lane.Cause for the first connection that the latest outage lost, and Silent is Lane.Silent. Unconnected is
	// set if the link had never connected.
	Cause               string `json:",omitempty"`
	Silent, Unconnected bool   `json:",omitempty"`
	// BackOn is the interface or network that the same lane uses now, or else that of a lane on a detour.
	BackOn string `json:",omitempty"`
	// DownFor is how long the latest outage lasted, to the nearest sample.
	DownFor time.Duration `json:",omitempty"`
	// Slow is the warning about an interface that is far slower than another.
	Slow string `json:",omitempty"`
}

// A linkWatch follows this rank's end of a link.
type linkWatch struct {
	// last is the previous sample. current is the account so far, and sent the latest that the coordinator was sent.
	last          snapshot.Link
	current, sent linkNews
	// The latest outage began at downSince, with the loss of lostLane.
	downSince time.Duration
	lostLane  snapshot.LaneNumber
	// firstNetwork is the main lane's, in the first sample that showed one.
	firstNetwork string
	// unansweredDials counts the outages that get no notice.
	unansweredDials int
	rates           detect.RateComparison
}

// reconnectStuckLanes asks for new connections. The kernel cannot see that a middlebox swallows bytes, but the two
// ends' counts show it.
func (m *Monitor) reconnectStuckLanes() {
	for _, stuck := range m.detector.StuckLanes() {
		if m.linkHasNoVerdict(stuck.Peer) {
			// This takes the rank's lock, so Close must not wait for it.
			go func() { m.config.Reconnect(stuck.Peer, stuck.Lane, stuck.Reason) }()
		}
	}
}

// watchLinks tells the coordinator what has changed.
func (m *Monitor) watchLinks(links []snapshot.Link) {
	for _, link := range links {
		w := m.links[link.Peer]
		if w == nil {
			w = &linkWatch{current: linkNews{Peer: link.Peer}, sent: linkNews{Peer: link.Peer}}
			m.links[link.Peer] = w
		}
		w.observe(m.now, link, m.detector.Recovering(link.Peer))
		if w.current.Slow == "" {
			w.current.Slow = w.rates.Observe(m.rank, link)
		}
		if w.current != w.sent && link.Failure == "" && m.isWorthTelling(w) {
			w.current.Serial++
			w.sent = w.current
			m.sendTo(m.coordinatorRank(), message{Link: new(w.sent), slot: link.Peer})
		}
	}
}

func (w *linkWatch) observe(now time.Duration, link snapshot.Link, recovering bool) {
	news, last := &w.current, w.last
	wasDown := news.Down
	w.last, w.firstNetwork = link, cmp.Or(w.firstNetwork, link.Lane(snapshot.MainLane).Network)
	if main := link.Lane(snapshot.MainLane); main.Network == "" && main.Silent {
		// A first dial gets no answer from a rank that is stopped. That has its own warning, as has a stalled link.
		w.unansweredDials = main.Outages
		return
	}
	losses, reconnecting := -w.unansweredDials, false
	for _, lane := range link.Lanes {
		losses += lane.Outages
		reconnecting = reconnecting || lane.Reconnecting
	}
	if losses == 0 {
		return
	}
	lost := slices.IndexFunc(link.Lanes, func(lane snapshot.Lane) bool { return lane.Outages > last.Lane(lane.Number).Outages })
	if lost >= 0 && !wasDown {
		lane := link.Lanes[lost]
		w.downSince, w.lostLane = now, lane.Number
		news.Cause, news.Silent, news.Unconnected, news.DownFor = lane.Cause, lane.Silent, lane.Network == "", 0
	}
	news.Down = (wasDown || lost >= 0) && (reconnecting || recovering)
	if wasDown && news.Down {
		return // The rest can wait until the link is back, so that a burst of resets causes few messages.
	}
	if wasDown {
		news.DownFor = now - w.downSince
	}
	back := link.Lane(w.lostLane)
	if at := slices.IndexFunc(link.Lanes, func(lane snapshot.Lane) bool { return lane.Detour }); at >= 0 && !back.Detour {
		back = link.Lanes[at]
	}
	news.Losses, news.Detour, news.BackOn = losses, back.Detour, cmp.Or(back.Interface, back.Network)
	if back.Detour && back.Remote != "" {
		news.BackOn += " (" + back.Local + " to " + back.Remote + ")"
	}
	if back.Network != "" && back.Network != w.firstNetwork {
		news.BackOn = fmt.Sprintf("%s in place of %s for the rest of the job, through %s", back.Network, w.firstNetwork, news.BackOn)
	}
}

// isWorthTelling reports whether news of a link would not mislead. A rank that has died, has left in Close or has been
// cut off by a verdict takes its connections with it, and that is no fault of the network.
func (m *Monitor) isWorthTelling(w *linkWatch) bool {
	peer := w.current.Peer
	switch p := m.probes[peer]; {
	case m.verdicts.ending || !m.linkHasNoVerdict(peer) || p != nil && p.proof != "":
		return false
	case !w.current.Down:
		return true
	case m.jobIsQuiet.Load():
		return false
	case p != nil && p.result.AnsweredPingAt >= w.downSince:
		return true
	}
	return m.now-w.downSince >= silentOutageTime && !m.deadOrRefusing(peer)
}

// carriesLinkNews reports whether a dialed conn has news of a link that may not have arrived yet.
func (c *conn) carriesLinkNews() bool {
	return slices.ContainsFunc(c.inFlight, func(msg message) bool { return msg.Link != nil })
}
