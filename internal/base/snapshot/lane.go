package snapshot

import (
	"slices"
	"strconv"
	"time"
)

// A Lane is one end's view of one of the connections that make up a link. A lane outlives its connection: if that is
// lost, the lane gets a new one and goes on from where it was.
type Lane struct {
	Number LaneNumber `json:"number"`
	// Network, Interface, Local and Remote describe the lane's latest connection. Only TCP has the last three. All are
	// empty until the lane has connected.
	Network   string `json:"network,omitzero"`
	Interface string `json:"interface,omitzero"`
	Local     string `json:"local,omitzero"`
	Remote    string `json:"remote,omitzero"`
	// Sent and Received count bytes. When a lane reconnects, Sent goes back to what the peer has received. Received
	// leaves out a connection that was lost before any of its bytes could be used.
	Sent     uint64 `json:"sent,omitzero"`
	Received uint64 `json:"received,omitzero"`
	// Paused is set while this end leaves bytes unread until a GPU catches up.
	Paused bool `json:"paused,omitzero"`
	// Working is set while one of the rank's threads reads or writes the lane without the rank's lock. That thread may
	// hold an output buffer, and may be held up by a page fault in attached memory.
	Working bool `json:"working,omitzero"`

	// These count the payload of the large copies that this end has given the lane. Busy is the time in which some was
	// unacknowledged, up to the latest acknowledgement, so the lane's rate is Acknowledged divided by Busy.
	Unacknowledged int64         `json:"unacknowledged,omitzero"`
	Acknowledged   uint64        `json:"acknowledged,omitzero"`
	Busy           time.Duration `json:"busy_ns,omitzero"`

	// Reconnecting is set from the loss of a connection, or the failure of the main lane's first dial, until there is a
	// new one. Tried has the errors of the latest attempt to make it, or to make the lane's first, by address.
	Reconnecting bool   `json:"reconnecting,omitzero"`
	Tried        string `json:"tried,omitzero"`
	// Outages counts how often Reconnecting has been set. Cause is the latest reason, and names the connection.
	Outages int    `json:"outages,omitzero"`
	Cause   string `json:"cause,omitzero"`
	// Silent is set if that reason is that the connection went silent, and not that it ended.
	Silent bool `json:"silent,omitzero"`
	// Fruitless counts the connections in a row that were lost before they had delivered anything, although there was
	// something to deliver. It changes only when the lane reconnects.
	Fruitless int `json:"fruitless,omitzero"`
	// Detour is set while the lane uses another address or network than its own. The end that has it set tries to go
	// back for as long as there is traffic, except to UCX.
	Detour bool `json:"detour,omitzero"`
}

// LostByPeer is the end of Lane.Cause if this end has learned of the loss only from the peer's new connection.
const LostByPeer = "the peer has lost it"

// Blocking reports whether the lane has no connection, and the link cannot do without it.
func (l Lane) Blocking() bool {
	return l.Reconnecting && (l.Number == MainLane || l.Number.Owned() && l.Unacknowledged > 0)
}

// Lane returns one of the link's lanes, or an empty lane if this end does not have it yet.
func (l Link) Lane(number LaneNumber) Lane {
	for _, lane := range l.AllLanes() {
		if lane.Number == number {
			return lane
		}
	}
	return Lane{Number: number}
}

// AllLanes returns Lanes. A link that lists none, as one that has not been dialed, has only a main lane.
func (l Link) AllLanes() []Lane {
	if len(l.Lanes) > 0 {
		return l.Lanes
	}
	return []Lane{{Number: MainLane, Sent: l.Sent, Received: l.Received, Paused: l.Paused}}
}

// A LaneState is the word with which "sluice status" and the metrics describe a lane.
type LaneState string

// These are the values of LaneState.
const (
	LaneConnecting   LaneState = "connecting"
	LaneUp           LaneState = "up"
	LaneOnDetour     LaneState = "detour"
	LaneReconnecting LaneState = "reconnecting"
	LaneFailed       LaneState = "failed"
)

// StateOf returns the state of one of the link's lanes.
func (l Link) StateOf(lane Lane) LaneState {
	switch {
	case l.Failure != "":
		return LaneFailed
	case lane.Reconnecting:
		return LaneReconnecting
	case lane.Network == "":
		return LaneConnecting
	case lane.Detour:
		return LaneOnDetour
	}
	return LaneUp
}

// Reconnections counts the outages that have ended.
func (l Lane) Reconnections() int {
	if l.Reconnecting {
		return max(l.Outages-1, 0)
	}
	return l.Outages
}

// Down reports whether the link has failed for good, or its main lane is reconnecting.
func (l Link) Down() bool { return l.Failure != "" || l.Lane(MainLane).Reconnecting }

// Working reports whether a thread reads or writes any of the link's lanes without the rank's lock.
func (l Link) Working() bool {
	return slices.ContainsFunc(l.Lanes, func(lane Lane) bool { return lane.Working })
}

// A LaneNumber identifies a lane at one end of a link.
type LaneNumber uint8

const (
	// MainLane carries control frames and small items in both directions. Every other lane is a bulk lane, and carries
	// the large items of one end, its owner.
	MainLane LaneNumber = 0
	// PeersLane is added to the number of a bulk lane at the end that does not own it.
	PeersLane LaneNumber = 128
)

// Owned reports whether this is a bulk lane on which this end sends.
func (n LaneNumber) Owned() bool { return n != MainLane && n < PeersLane }

// AtPeer returns the number that the same lane has at the other end.
func (n LaneNumber) AtPeer() LaneNumber {
	if n == MainLane {
		return n
	}
	return n ^ PeersLane
}

// String returns "main", "out1" for this end's first bulk lane, "in1" for the peer's, and so on.
func (n LaneNumber) String() string {
	switch {
	case n == MainLane:
		return "main"
	case n.Owned():
		return "out" + strconv.Itoa(int(n))
	}
	return "in" + strconv.Itoa(int(n.AtPeer()))
}
